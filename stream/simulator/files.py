"""Writes simulated days as a history file, and recognises such a file."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import CSVWriter
from pyarrow.parquet import ParquetFile, ParquetWriter

from eddywatch.stream.io.lines import bounded_lines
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

# Each column's values. Ids of this form identify a simulated file: no real one has them.
_CODE = "[0-9A-DF-HJ-NP-TV-Z]"
_VALUES = {
    "id": f"T-{_CODE}{{12}}",
    "src": f"A-{_CODE}{{8}}",
    "dst": f"A-{_CODE}{{8}}",
    "amount": "[0-9.e+]+",
    "ts": "[0-9T:-]+Z",
    "label": "[01]",
    "scheme": "(?:[a-z-]+-[0-9]+)?",
}
_QUOTED = {
    name: f'"{value}"' if _SCHEMA.field(name).type == pa.string() else value
    for name, value in _VALUES.items()
}
_CSV_HEADER = ",".join(f'"{name}"' for name in _VALUES).encode() + b"\n"
_CSV_ROW = re.compile(",".join(_QUOTED.values()).encode() + b"\n")
_JSON_ROW = re.compile(
    b"{%b}\n" % ",".join(f'"{name}":{value}' for name, value in _QUOTED.items()).encode()
)

Writer: TypeAlias = Callable[[Iterable[Day], BinaryIO], None]


def is_simulated(file: BinaryIO) -> bool:
    """Whether every row is the simulator's, as one of `WRITERS` writes it."""
    lines = bounded_lines(file)
    first = next(lines, b"")
    if first.startswith(b"PAR1"):
        return _is_simulated_parquet(file)
    if first == _CSV_HEADER:
        return all(map(_CSV_ROW.fullmatch, lines))
    return bool(_JSON_ROW.fullmatch(first)) and all(map(_JSON_ROW.fullmatch, lines))


def _is_simulated_parquet(file: BinaryIO) -> bool:
    try:
        parquet = ParquetFile(file)
        return parquet.schema_arrow == _SCHEMA and all(
            pc.match_substring_regex(batch[name].cast(pa.string()), f"^{value}$").true_count
            == len(batch)
            for batch in parquet.iter_batches()
            for name, value in _VALUES.items()
        )
    except (pa.ArrowException, OSError):  # Arrow reports a damaged file as either
        return False


def _table(day: Day) -> pa.Table:
    table = day.transactions.table
    ts = np.datetime_as_string(day.transactions["ts_us"].view("datetime64[us]"), "s", "UTC")
    columns = {name: table[name] for name in ("id", "src", "dst", "amount", "label")}
    return pa.table(columns | {"ts": ts, "scheme": day.scheme}, schema=_SCHEMA)


def _write_with(writer_type: Any, days: Iterable[Day], file: BinaryIO) -> None:
    with writer_type(file, _SCHEMA) as writer:
        for day in days:
            writer.write_table(_table(day))


def _write_json_lines(days: Iterable[Day], file: BinaryIO) -> None:
    for day in days:
        file.write(b"".join(orjson.dumps(row) + b"\n" for row in _table(day).to_pylist()))


WRITERS: dict[str, Writer] = {
    ".csv": partial(_write_with, CSVWriter),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": partial(_write_with, ParquetWriter),
}
"""The writer for each file extension."""
