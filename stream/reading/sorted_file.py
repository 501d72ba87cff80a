"""Keeps transactions on disk, to be read in time order any number of times."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from eddywatch.stream.reading import external_sort
from eddywatch.stream.transactions import SCHEMA, Transactions

BATCH_ROWS = 32_768


class SortedFile:
    """A temporary Arrow file of transactions in time order.

    It is written once, as the parts come, and sorted afterwards only if they were out of order.
    """

    def __init__(self, parts: Iterable[Transactions], scratch: Path) -> None:
        self._path = scratch / "transactions.arrow"
        if not self._write(batch for part in parts for batch in part.table.to_batches()):
            unsorted = self._path.replace(scratch / "unsorted.arrow")
            rows = pa.RecordBatchReader.from_batches(SCHEMA, _read(unsorted))
            self._write(external_sort.sort(rows, scratch, BATCH_ROWS))
            unsorted.unlink()

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Transactions]:
        return (Transactions(pa.Table.from_batches([batch])) for batch in _read(self._path))

    def ts_us(self, row: int) -> int:
        """The time of the transaction with this rank."""
        number = bisect_right(self._starts, row) - 1
        with pa.OSFile(bytes(self._path)) as file:
            times = pa.ipc.open_file(file).get_batch(number)["ts_us"]
        return int(times[row - self._starts[number]].as_py())

    def _write(self, batches: Iterable[pa.RecordBatch]) -> bool:
        """Writes the batches, and returns whether they were in time order."""
        self._starts, in_order, last_us = [0], True, 0
        with self._path.open("wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
            for batch in filter(len, batches):
                writer.write_batch(batch)
                self._starts.append(self._starts[-1] + len(batch))
                times_us = batch["ts_us"].to_numpy()
                in_order &= bool((np.diff(times_us, prepend=last_us) >= 0).all())
                last_us = times_us[-1]
        return in_order


def _read(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(bytes(path)) as file:  # not mapped, or the whole file would become resident
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
