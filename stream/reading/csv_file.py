"""Reads a CSV file, after detecting its separator and its header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

import pyarrow as pa

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.field_lists import fold
from eddywatch.stream.fields import REQUIRED, Fields
from eddywatch.stream.io.read_ahead import read_ahead
from eddywatch.stream.reading.cells import Column, among, joined, replaced
from eddywatch.stream.reading.columns import PARTS, ColumnExtractor
from eddywatch.stream.reading.csv_rows import (
    BLANKS,
    MARKERS,
    Row,
    is_comment,
    rows_and_runs_of,
    rows_of,
)
from eddywatch.stream.reading.files import batched, blocks_of, lines_of
from eddywatch.stream.reading.listing import partition_of
from eddywatch.stream.reading.nested import is_number
from eddywatch.stream.reading.plain_csv import CsvLines, PlainFormat, PlainRun
from eddywatch.stream.reading.raw_batch import RawBatch
from eddywatch.stream.reading.rejects import UnusableRecord, unexpected
from eddywatch.stream.reading.texts import NULLS

HEAD_ROWS = 100
"""The header is looked for in this many rows."""

_NULL_AMOUNTS = NULLS - {"NaN", "nan"}  # there they may be a failed calculation

Head = dict[int, Row]
"""The first rows, by their lines."""


class CsvFile:
    """A `HistoryFile` in CSV, which may have titles and comments, and need not have a header."""

    unit = "line"

    def __init__(self, path: Path, fields: Fields) -> None:
        self._blocks = partial(blocks_of, path, fields.encoding)
        sample = list(islice(lines_of(path, fields.encoding), HEAD_ROWS))
        self.separator = fields.separator or _separator(sample, fields)
        head = _head(lines_of(path, fields.encoding), self.separator)
        if not head:
            raise EddywatchError(
                "it has no rows that can be read as CSV; "
                "set --file-format jsonl, --encoding or --separator, or save it as CSV"
            )
        self._header_line = _header_line(head, fields)
        self._header = _names(head.get(self._header_line, []), fields)
        if self._header and not _wanted(fields) and is_comment(head[self._header_line]):
            self._header = []  # columns that are mapped by number need no names
        below = _table(row for line, row in head.items() if line > self._header_line)
        below = below or list(head.values())
        self._usual_width = mode(map(len, below))
        names = self._header or next(row for row in below if len(row) == self._usual_width)
        self._width = len(names)
        hint = _hint(sample[0], names, fields)
        self._columns = ColumnExtractor(fields, names, partition_of(path), bool(self._header), hint)
        self._may_be_null = self._columns.of(*set(PARTS) - {"currency", "status"})

    def names(self) -> Sequence[str]:
        return self._header

    def advice(self) -> str:
        return self._columns.advice()

    def batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        return read_ahead(self._batches())  # since Arrow works without Python's lock

    def _batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        form, used = self._plain_format(), self._columns.used
        text, widths = CsvLines(self._blocks(), form), {self._width, self._usual_width}

        def run_from(line: int) -> PlainRun | None:
            return text.plain_run() if line > self._header_line else None

        every_row = rows_and_runs_of(text, self.separator, widths, used, run_from)
        below = (row for row in every_row if type(row[0]) is not int or row[0] > self._header_line)
        for lines, rows in batched(below):
            raw, kept = self._sorted_out(rows)
            yield self._columns.gather(raw, partial(self._column, form.columns(kept, used))), lines

    def _plain_format(self) -> PlainFormat:
        usual = self._usual_width
        width = usual if self._only_ends_differently([""] * usual) else self._width
        separator = " " if self.separator == BLANKS else self.separator
        return PlainFormat(separator, min(width, self._width), max(width - self._width, 0))

    def _sorted_out(
        self, rows: Iterable[Row | PlainRun | UnusableRecord]
    ) -> tuple[RawBatch, list[Row | PlainRun]]:
        """A batch that says what became of each row, and the rows that it has `found`."""
        raw, kept, end = RawBatch(), list[Row | PlainRun](), 0
        for row in rows:
            index, end = end, end + (row.rows if isinstance(row, PlainRun) else 1)
            if isinstance(row, UnusableRecord):
                raw.unusable[index] = row
                continue
            if not isinstance(row, PlainRun):
                is_whole = len(row) == self._width or self._only_ends_differently(row)
                if row[0][:1] in MARKERS and self._is_comment(row, is_whole):
                    if is_whole:  # it may have been a row, so it is accounted for
                        raw.skipped.append(index)
                    continue
                if not is_whole:
                    raw.unusable[index] = unexpected("bad_row", f"{self._width} columns", len(row))
                    continue
            raw.found += range(index, end)
            kept.append(row)
        return raw, kept

    def _column(self, columns: dict[int, Column], at: int) -> Column:
        column = columns[at]
        if at not in self._may_be_null:  # a `TextParser` knows its own nulls
            return column
        if isinstance(column, pa.Array) and not any(map(joined(column)[0].__contains__, b"Nn")):
            return column  # every word for null has an N
        is_null = among(column, _NULL_AMOUNTS if at in self._columns.of("amount") else NULLS)
        return replaced(column, is_null, [""] * int(is_null.sum()))

    def _is_comment(self, row: Row, is_whole: bool) -> bool:
        """Whether a row that starts with `#` or `%` is a comment.

        It need not be: `#7` and `#shop` are accounts, and a memo may start with anything.
        """
        if not is_whole:
            return not row[0][1:2].isdigit()
        if not any(re.search(r"\d", row[at]) for at in self._columns.of("ts")):
            return bool(self._columns.of("ts"))
        return is_comment(row) and (0 in self._columns.used or self.separator == BLANKS)

    def _only_ends_differently(self, row: Row) -> bool:
        """Whether this usual row differs from the header only by separators at the end."""
        surplus = row[self._width :] + self._header[len(row) :]
        return self._columns.last < len(row) == self._usual_width and not any(surplus)


def _head(lines: Iterable[str], separator: str) -> Head:
    rows = islice(rows_of(lines, separator), HEAD_ROWS)
    return {line: row for line, row, _ in rows if type(row) is list}


def _table(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if not is_comment(row)]


def _separator(sample: list[str], fields: Fields) -> str:
    """Detects the separator: the one that reveals the mapped names, or else gives even rows.

    DuckDB's sniffer is not used, since a row of totals, a stray quote or decimal commas mislead it.
    """

    def merit(separator: str) -> tuple[int, bool, bool, int, int]:
        rows = _head(sample, separator).values()
        widths = Counter(len(row) for row in _table(rows) if len(row) >= len(REQUIRED))
        [(width, count)] = widths.most_common(1) or [(0, 0)]
        names = max(_count_names(rows, fields), default=0)
        # Spaces are within cells too, so they separate only where nothing else does.
        return names, 2 * count > len(_table(rows)), separator != BLANKS, count, width

    return max((",", ";", "\t", "|", BLANKS), key=merit)


def _names(row: Row, fields: Fields) -> Row:
    """A header without the marker that makes it a comment, as in `# src dst ts`."""
    if not row or not row[0].startswith(MARKERS) or fold(row[0]) in _wanted(fields, PARTS):
        return row
    return [row[0].lstrip("".join(MARKERS)).strip(), *row[1:]]


def _wanted(fields: Fields, parts: Sequence[str] = REQUIRED) -> set[str]:
    sources = [source for part in parts for source in fields.sources(part)]
    names = [source for source in sources if not is_number(source)]
    return {fold(each) for name in names for each in (name, name.partition(".")[0])}


def _count_names(rows: Iterable[Row], fields: Fields) -> list[int]:
    """How many of the required names each row has."""
    wanted = _wanted(fields)
    return [len(wanted.intersection(map(fold, _names(row, fields)))) for row in rows]


def _header_line(head: Head, fields: Fields) -> int:
    """The line of the row that names the mapped columns, or 0. Rows above it are titles."""
    if _wanted(fields):
        counts = zip(head, _count_names(head.values(), fields), strict=True)
        named = {line: (count, not is_comment(head[line])) for line, count in counts}
        line = max(named, key=named.__getitem__)
        return line if named[line][0] else 0
    at = int(fields.sources("ts")[0]) - 1
    times = {line: "".join(row[at : at + 1]).strip() for line, row in head.items()}
    above = takewhile(lambda line: not re.search(r"\d", times[line]), times)
    return max((n for n in above if times[n] and not any(map(is_number, head[n]))), default=0)


def _hint(first_line: str, names: Row, fields: Fields) -> str:
    """Advice for when the mapped columns are missing, since the file may not be CSV at all."""
    if first_line.startswith("PK\x03\x04"):
        return "It is a workbook or a zip archive: save it as CSV, or unpack it"
    if first_line.startswith("PAR1"):  # Hive gives its files no extension
        return "For Parquet, set --file-format parquet"
    if re.search("[\0\udc80-\udcff]", first_line + "".join(names)):
        return (
            f"It is not {fields.encoding} text: set --encoding (such as utf-16 or cp1252) "
            "or --file-format, or save it as CSV"
        )
    if first_line.startswith("{"):
        return "For JSON lines, set --file-format jsonl"
    return "If the row is split wrongly, set --separator"
