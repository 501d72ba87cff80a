"""Keeps transactions on disk, to be read in time order any number of times."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from eddywatch.stream.reading import external_sort
from eddywatch.stream.transactions import SCHEMA, Transactions, schema_of

BATCH_ROWS = 32_768


class SortedFile:
    """A temporary Arrow file of transactions in time order.

    It is written once, as the parts come, and sorted afterwards only if they were out of order.
    All its batches have the same columns: each one that any part had.
    """

    def __init__(self, parts: Iterable[Transactions], scratch: Path) -> None:
        self._path, self._schema = scratch / "transactions.arrow", SCHEMA
        runs: list[Path] = []  # a part with a new column, such as a first currency, begins another
        in_order = False
        batches = (batch for part in parts for batch in part.table.to_batches())
        for schema, run in groupby(batches, self._schema_with):
            in_order = self._write(run, schema)
            runs.append(self._path.replace(scratch / f"run-{len(runs)}.arrow"))
        if in_order and len(runs) == 1:
            runs.pop().replace(self._path)
            return
        batches = (_widened(batch, self._schema) for path in runs for batch in _read(path))
        rows = pa.RecordBatchReader.from_batches(self._schema, batches)
        self._write(external_sort.sort(rows, scratch, BATCH_ROWS) if runs else (), self._schema)
        for path in runs:
            path.unlink()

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

    def _schema_with(self, batch: pa.RecordBatch) -> pa.Schema:
        """The columns of this batch and all before it."""
        self._schema = schema_of([*self._schema.names, *batch.schema.names])
        return self._schema

    def _write(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> bool:
        """Writes the batches, and returns whether they were in time order."""
        self._starts, in_order, last_us = [0], True, 0
        with self._path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
            for batch in filter(len, batches):
                writer.write_batch(_widened(batch, schema))
                self._starts.append(self._starts[-1] + len(batch))
                times_us = batch["ts_us"].to_numpy()
                in_order &= bool((np.diff(times_us, prepend=last_us) >= 0).all())
                last_us = times_us[-1]
        return in_order


def _widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """With nulls in the columns that it lacks."""
    own = batch.schema.names
    columns = [batch[it.name] if it.name in own else pa.nulls(len(batch), it.type) for it in schema]
    return pa.record_batch(columns, schema=schema)


def _read(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(bytes(path)) as file:  # not mapped, or the whole file would become resident
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
