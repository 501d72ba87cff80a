"""Transactions in a private temporary folder, as windows in time order."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.io.scratch import ScratchFolder
from eddywatch.stream.reading.sorted_file import SortedFile
from eddywatch.stream.times import format_instant, parse_duration
from eddywatch.stream.transactions import Transactions, Window

_ROUND_LENGTHS = (
    "1s 2s 3s 5s 10s 15s 20s 30s 1m 2m 3m 5m 10m 15m 20m 30m 1h 2h 3h 4h 6h 8h 12h "
    "1d 2d 3d 5d 7d 10d 14d 21d 30d 60d 90d 180d 365d"
)
MAX_WINDOW_TRANSACTIONS = 5_000_000
_WANTED_WINDOWS = 141  # as many times over 100 as under 200


class Spooled:
    """A subclass fills it. Leaving removes the folder."""

    def __init__(self, step_us: int | None) -> None:
        self._step_us = step_us
        self._folder = ScratchFolder("eddywatch-")
        self._scratch = Path(self._folder.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._folder.cleanup()

    def batches(self) -> Iterator[Transactions]:
        """In time order. Equal times keep the order of the file."""
        return iter(self._sorted)

    def windows(self, window_us: int) -> Iterator[Window]:
        """The windows that are not empty, in order."""
        pieces = (piece for batch in self.batches() for piece in _cut(batch, window_us))
        for index, group in groupby(pieces, key=itemgetter(0)):
            tables, rows = [], 0
            for _, table in group:
                tables.append(table)
                if (rows := rows + len(table)) > MAX_WINDOW_TRANSACTIONS:
                    raise EddywatchError(
                        f"The window from {format_instant(index * window_us)} has more than"
                        f" {MAX_WINDOW_TRANSACTIONS:,} transactions. Use a shorter --window."
                    )
            yield Window(index, Transactions(pa.concat_tables(tables).combine_chunks()))

    def quantile_us(self, share: float) -> int:
        """The time of the transaction that has this share of the others before it."""
        return self._sorted.ts_us(min(max(int(share * self.usable), 0), self.usable - 1))

    def suggest_window_us(self) -> int:
        """A round length that gives one or two hundred windows, or a whole number of steps."""
        outliers = max(1, self.usable // 50) if self.usable >= 10 else 0
        low_us, high_us = (
            self._sorted.ts_us(outliers),
            self._sorted.ts_us(self.usable - 1 - outliers),
        )
        span_us = min(self.last_us - self.first_us, 1.1 * (high_us - low_us) or math.inf)
        ideal_us = max(span_us / _WANTED_WINDOWS, 1)
        if self._step_us:
            return self._step_us * max(1, round(ideal_us / self._step_us))
        lengths_us = map(parse_duration, _ROUND_LENGTHS.split())
        return min(lengths_us, key=lambda length_us: abs(math.log(length_us / ideal_us)))

    def _fill(self, parts: Iterable[Transactions]) -> None:
        self._sorted = SortedFile(parts, self._scratch)
        self.usable = len(self._sorted)
        if self.usable:
            self.first_us, self.last_us = self.quantile_us(0), self.quantile_us(1)


def _cut(batch: Transactions, window_us: int) -> Iterator[tuple[int, pa.Table]]:
    indexes = batch["ts_us"] // window_us
    bounds = [0, *(np.flatnonzero(np.diff(indexes)) + 1), len(batch)]
    for start, end in pairwise(bounds):
        yield int(indexes[start]), batch.table.slice(start, end - start)
