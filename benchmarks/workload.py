"""The speed workload: senders and receivers drawn from skewed distributions, a minute a window."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from eddywatch.stream.times import MINUTE_US
from eddywatch.stream.transactions import Transactions, Window

WINDOW_US = MINUTE_US
FIRST_WINDOW = 29_000_000  # in February 2025


class Size(NamedTuple):
    accounts: int
    per_window: int


SIZES = {
    "tiny": Size(2_000, 100),
    "small": Size(200_000, 10_000),
    "medium": Size(2_000_000, 100_000),
    "large": Size(10_000_000, 1_000_000),
}


def windows(size: Size | str, count: int, start: int = 0, drift: int = 0) -> Iterator[Window]:
    """Windows `start` onwards. With `drift`, that many accounts are replaced in each."""
    accounts, per_window = SIZES[size] if isinstance(size, str) else size
    for number in range(start, start + count):
        random, index = np.random.default_rng(number), FIRST_WINDOW + number
        src, dst = (
            (accounts * random.random(per_window) ** power).astype(np.int64) + number * drift
            for power in (1.5, 3)
        )
        ids = np.arange(per_window) + number * per_window
        ts_us = index * WINDOW_US + np.sort(random.integers(WINDOW_US, size=per_window))
        amount = random.lognormal(4, 1, per_window).round(2)
        names = _named("t", ids), _named("a", src), _named("a", dst)
        yield Window(index, Transactions.of(*names, ts_us, amount))


def table(size: Size | str, count: int, start: int = 0) -> pa.Table:
    """The same as a file has them."""
    whole = pa.concat_tables(each.transactions.table for each in windows(size, count, start))
    return whole.select(["id", "src", "dst", "amount", "ts_us"]).rename_columns({"ts_us": "ts"})


def _named(prefix: str, numbers: np.ndarray) -> list[str]:
    digits = pa.array(numbers).cast(pa.string())
    return pyarrow.compute.binary_join_element_wise(prefix, digits, "").to_pylist()
