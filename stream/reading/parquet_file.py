"""Reads a Parquet file."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eddywatch.stream.fields import Fields
from eddywatch.stream.io.read_ahead import read_ahead
from eddywatch.stream.reading.cells import TEXT, Column, as_list
from eddywatch.stream.reading.columns import ColumnExtractor
from eddywatch.stream.reading.files import BATCH_ROWS, is_packed, open_bytes
from eddywatch.stream.reading.listing import partition_of
from eddywatch.stream.reading.raw_batch import RawBatch

_UTC = pa.timestamp("us", "UTC")
_AS_ARRAYS = [pa.types.is_integer, pa.types.is_float64, pa.types.is_decimal128]
_AS_ARRAYS += pa.types.is_timestamp, pa.types.is_boolean


class ParquetFile:
    """A `HistoryFile` in Parquet. A struct's members are columns with dotted names."""

    unit = "row"

    def __init__(self, path: Path, fields: Fields, scratch: Path) -> None:
        self._path = path
        if is_packed(path):  # Parquet is read from its end
            self._path = scratch / "unpacked.parquet"
            with open_bytes(path) as packed, self._path.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        with self._path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            schema = parquet.schema_arrow
            # Spark, Hive and Impala write UTC in this type, which has no place for a zone.
            self._in_utc = {each.path for each in parquet.schema if each.physical_type == "INT96"}
        self._names = _flat(pa.Table.from_batches([], schema)).column_names
        self._columns = ColumnExtractor(fields, self._names, partition_of(path))
        self._described = self._columns.of(*fields.columns)

    def names(self) -> Sequence[str]:
        return self._names

    def advice(self) -> str:
        return self._columns.advice()

    def batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        return read_ahead(self._batches())  # since Arrow works without Python's lock

    def _batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        wanted = {self._names[at] for at in self._columns.used}
        first = 1
        with self._path.open("rb") as file:
            parquet = pq.ParquetFile(
                file, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            for batch in parquet.iter_batches(BATCH_ROWS, columns=sorted(wanted)):
                yield self._raw(batch), range(first, first + len(batch))
                first += len(batch)

    def _raw(self, batch: pa.RecordBatch) -> RawBatch:
        table = _flat(pa.Table.from_batches([batch]))

        def column(at: int) -> Column:
            name = self._names[at]
            namesakes = table.schema.get_all_field_indices(name)
            values = table.column(namesakes[self._names[:at].count(name)])
            if at in self._described and pa.types.is_float32(values.type):
                values = values.cast(pa.string()).cast(pa.float64())  # 0.1, and not 0.10000000149
            return _as_column(values.cast(_UTC) if name in self._in_utc else values)

        return self._columns.gather(RawBatch(found=list(range(len(batch)))), column)


def _flat(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _as_column(values: pa.ChunkedArray) -> Column:
    """An array if the parsers have a quick way with its type, and otherwise a list."""
    array = values.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.type in (pa.string(), TEXT) or pa.types.is_date(array.type):
        return array.cast(TEXT)
    return array if any(is_kind(array.type) for is_kind in _AS_ARRAYS) else as_list(array)
