"""The base of the histories, which keep their transactions on disk and give them as windows."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.io.scratch import ScratchFolder
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading.contents import Contents
from eddywatch.stream.reading.sorted_file import SortedFile
from eddywatch.stream.times import format_instant, parse_duration
from eddywatch.stream.transactions import Transactions, Window

_ROUND_LENGTHS = (
    "1s 2s 3s 5s 10s 15s 20s 30s 1m 2m 3m 5m 10m 15m 20m 30m 1h 2h 3h 4h 6h 8h 12h "
    "1d 2d 3d 5d 7d 10d 14d 21d 30d 60d 90d 180d 365d"
)
MAX_WINDOW_TRANSACTIONS = 5_000_000
_WANTED_WINDOWS = 141  # the geometric mean of 100 and 200


class SpooledHistory:
    """A history whose transactions are spooled to a private temporary folder, in time order.

    A subclass reads them from files or from a topic, and passes them to `_fill`. Leaving a `with`
    block, or calling `close`, removes the folder.
    """

    def __init__(self, fields: Fields, rates: Rates | None = None) -> None:
        self._fields, self._step_us, self.rates = fields, fields.step, rates or Rates()
        self._folder = ScratchFolder("eddywatch-")
        self._scratch = Path(self._folder.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._folder.cleanup()

    def batches(self) -> Iterator[Transactions]:
        """The transactions in time order. Those with equal times keep the order of the input."""
        return map(self.rates.convert, self._sorted)

    def windows(self, window_us: int) -> Iterator[Window]:
        r"""Cuts the history into tumbling windows, reading one at a time. It can be called again.

        Args:
            window_us: The length of a window, in microseconds. Windows are aligned to 1970 in UTC.

        Yields:
            Each window that has a transaction, in time order.

        Raises:
            EddywatchError: On reaching a window of over `MAX_WINDOW_TRANSACTIONS` transactions.

        Example:
            >>> from pathlib import Path
            >>> from eddywatch.stream.reading import Fields, History
            >>> from eddywatch.stream.times import DAY_US
            >>> rows = ["src,dst,ts", "A,B,2026-03-04", "B,C,2026-03-01", "C,A,2026-03-01"]
            >>> _ = Path("history.csv").write_text("\n".join(rows))
            >>> with History("history.csv", Fields()) as history:
            ...     [(each.index, len(each.transactions)) for each in history.windows(DAY_US)]
            [(20513, 2), (20516, 1)]
        """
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
        r"""Suggests a window length that cuts the history into one or two hundred windows.

        A few times far from the rest do not stretch it.

        Returns:
            A round length in microseconds, or a whole number of steps if times are step numbers.

        Example:
            >>> from pathlib import Path
            >>> from eddywatch.stream.reading import Fields, History
            >>> from eddywatch.stream.times import HOUR_US
            >>> _ = Path("week.csv").write_text("src,dst,ts\nA,B,2026-03-01\nB,C,2026-03-07\n")
            >>> with History("week.csv", Fields()) as history:
            ...     history.suggest_window_us() / HOUR_US
            1.0
        """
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
        self.contents = Contents(self._fields)
        self._sorted = SortedFile(map(self.contents.add, parts), self._scratch)
        self.usable = len(self._sorted)
        if self.usable:
            self.first_us, self.last_us = self.quantile_us(0), self.quantile_us(1)


def _cut(batch: Transactions, window_us: int) -> Iterator[tuple[int, pa.Table]]:
    indexes = batch["ts_us"] // window_us
    bounds = [0, *(np.flatnonzero(np.diff(indexes)) + 1), len(batch)]
    for start, end in pairwise(bounds):
        yield int(indexes[start]), batch.table.slice(start, end - start)
