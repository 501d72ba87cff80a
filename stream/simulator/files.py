"""Writes simulated days as a history file, and recognises such a file."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, Self, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import CSVWriter
from pyarrow.parquet import ParquetFile, ParquetWriter

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY
from eddywatch.stream.io.lines import bounded_lines
from eddywatch.stream.simulator.record.recorder import ATTRIBUTES, DECLINED, ENTITIES
from eddywatch.stream.simulator.simulation import Day

FLAGS = (
    f"--status status --failed {DECLINED} --attributes {','.join(ATTRIBUTES)}"
    f" --entities {','.join(ENTITIES)}"
)
"""Those that read a file with the whole record."""

# Each column's values. Ids of this form identify a simulated file: no real one has them.
_CODE = "[0-9A-DF-HJ-NP-TV-Z]"
_NUMBER = "[0-9.e+]+"
_VALUES = {
    "id": f"T-{_CODE}{{12}}",
    "src": f"A-{_CODE}{{8}}",
    "dst": f"A-{_CODE}{{8}}",
    "amount": _NUMBER,
    "ts": "[0-9T:-]+Z",
    "label": "[01]",
    "scheme": "(?:[a-z-]+-[0-9]+)?",
}
_OPTIONAL_VALUES = {  # each of which may be missing
    "currency": "[A-Z]{3}",
    "status": "[a-z]+",
    "channel": "[a-z]+",
    "country": "[A-Z]{2}",
    "category": "[a-z]+",
    "balance": _NUMBER,
    "device": f"D-{_CODE}{{8}}",
    "ip": "2001:db8:[0-9a-f:]+",
}
_TYPES = {"amount": pa.float64(), "label": pa.int8(), "balance": pa.float64()}

Writer: TypeAlias = Callable[[Iterable[Day], BinaryIO], None]


class _Layout(NamedTuple):
    """A simulated file's columns, and what its rows look like."""

    values: dict[str, str]
    schema: pa.Schema
    csv_header: bytes
    csv_row: re.Pattern[bytes]
    json_row: re.Pattern[bytes]

    @classmethod
    def of(cls, values: dict[str, str]) -> Self:
        def cell(name: str, missing: str) -> str:
            quoted = values[name] if name in _TYPES else f'"{values[name]}"'
            return f"(?:{quoted}|{missing})" if name in _OPTIONAL_VALUES else quoted

        return cls(
            values,
            pa.schema({name: _TYPES.get(name, pa.string()) for name in values}),
            ",".join(f'"{name}"' for name in values).encode() + b"\n",
            re.compile(",".join(cell(name, "") for name in values).encode() + b"\n"),
            re.compile(
                b"{%b}\n" % ",".join(f'"{name}":' + cell(name, "null") for name in values).encode()
            ),
        )


_LAYOUTS = _PLAIN, _WHOLE = _Layout.of(_VALUES), _Layout.of(_VALUES | _OPTIONAL_VALUES)


def is_simulated(file: BinaryIO) -> bool:
    """Whether every row is the simulator's, as one of `WRITERS` writes it."""
    lines = bounded_lines(file)
    first = next(lines, b"")
    if first.startswith(b"PAR1"):
        return any(_is_simulated_parquet(file, layout) for layout in _LAYOUTS)
    for layout in _LAYOUTS:
        if first == layout.csv_header:
            return all(map(layout.csv_row.fullmatch, lines))
        if layout.json_row.fullmatch(first):
            return all(map(layout.json_row.fullmatch, lines))
    return False


def _is_simulated_parquet(file: BinaryIO, layout: _Layout) -> bool:
    try:
        parquet = ParquetFile(file)
        return parquet.schema_arrow == layout.schema and all(
            pc.match_substring_regex(batch[name].cast(pa.string()), f"^{value}$").true_count
            == len(batch) - (batch[name].null_count if name in _OPTIONAL_VALUES else 0)
            for batch in parquet.iter_batches()
            for name, value in layout.values.items()
        )
    except (pa.ArrowException, OSError):  # Arrow reports a damaged file as either
        return False


def _table(day: Day) -> pa.Table:
    table = day.transactions.table
    schema = (_WHOLE if day.transactions.fields else _PLAIN).schema
    ts = np.datetime_as_string(day.transactions["ts_us"].view("datetime64[us]"), "s", "UTC")
    columns = {
        name.removeprefix(ATTRIBUTE).removeprefix(ENTITY): table[name]
        for name in table.column_names
    } | {"ts": ts, "scheme": day.scheme}
    return pa.table({name: columns[name] for name in schema.names}).cast(schema)


def _write_with(writer_type: Any, days: Iterable[Day], file: BinaryIO) -> None:
    tables = map(_table, days)
    first = next(tables, _PLAIN.schema.empty_table())
    with writer_type(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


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
