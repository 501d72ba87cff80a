"""Simulated days as a history file."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson
import pyarrow as pa
from pyarrow.csv import CSVWriter
from pyarrow.parquet import ParquetWriter

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.simulator.simulation import Day

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "src": pa.string(),
        "dst": pa.string(),
        "amount": pa.float64(),
        "ts": pa.string(),
        "label": pa.int8(),
        "scheme": pa.string(),
    }
)


def write(days: Iterable[Day], path: Path) -> None:
    """Write the days in the format that the suffix names. The file appears only once complete."""
    write_tables = _FORMATS.get(path.suffix.lower())
    if write_tables is None:
        raise EddywatchError(
            f"cannot write {path}: expected a name ending in {', '.join(_FORMATS)}"
        )
    if path.is_dir():
        raise EddywatchError(f"cannot write {path}: expected a file, but it is a folder")
    unfinished = path.with_name(f"{path.name}.part")
    try:
        with unfinished.open("wb") as file:
            write_tables(map(_table, days), file)
        unfinished.replace(path)
    except OSError as error:
        raise EddywatchError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


def _table(day: Day) -> pa.Table:
    table = day.transactions.table
    ts = np.datetime_as_string(day.transactions["ts_us"].view("datetime64[us]"), "s", "UTC")
    columns = [*table.select(["id", "src", "dst", "amount"]), ts, table["label"], day.scheme]
    return pa.table(columns, schema=_SCHEMA)


def _write_with(writer_type: Any, tables: Iterable[pa.Table], file: BinaryIO) -> None:
    with writer_type(file, _SCHEMA) as writer:
        for table in tables:
            writer.write_table(table)


def _write_json_lines(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    for table in tables:
        file.writelines(orjson.dumps(row) + b"\n" for row in table.to_pylist())


_FORMATS: dict[str, Callable[[Iterable[pa.Table], BinaryIO], None]] = {
    ".csv": partial(_write_with, CSVWriter),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": partial(_write_with, ParquetWriter),
}
