"""A CSV file. DuckDB sniffs the separator; the csv module splits the rows and knows their lines."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import REQUIRED, Fields
from eddywatch.stream.reading.columns import Columns, fold, is_number
from eddywatch.stream.reading.duck import sniff_separator
from eddywatch.stream.reading.files import batched, lines_of
from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES, Unusable, too_large, unexpected
from eddywatch.stream.reading.rules import Raw

HEAD_ROWS = 100
"""The header is looked for in this many rows."""

MAX_ROW_LINES = 100

NULLS = frozenset({"NULL", "null", "\\N", "#N/A", "N/A", "NA", "<NA>", "None", "NaT", "NaN", "nan"})
"""What databases, spreadsheets, R and pandas write for an empty cell."""

_NULL_AMOUNTS = NULLS - {"NaN", "nan"}  # there they may be a failed calculation

Row = list[str]


class CsvFile:
    unit = "line"

    def __init__(self, path: Path, fields: Fields, scratch: Path) -> None:
        self._path = path
        self._encoding = fields.encoding
        sample = list(islice(lines_of(path, fields.encoding), HEAD_ROWS))
        self.separator = fields.separator or sniff_separator(sample, scratch)
        head = {line: row for line, row, _ in islice(self._rows(), HEAD_ROWS) if type(row) is list}
        if not head:
            raise EddywatchError(
                "it has no rows that can be read as CSV; "
                "set --file-format jsonl, --encoding or --separator, or save it as CSV"
            )
        self._header_line = _header_line(head, fields)
        self._header = head.get(self._header_line, [])
        below = [row for line, row in head.items() if line > self._header_line]
        self._usual_width = mode(map(len, below or head.values()))
        names = self._header or next(row for row in below if len(row) == self._usual_width)
        self._width = len(names)
        self._columns = Columns(fields, names, bool(self._header), _hint(names, fields))

    def advice(self) -> str:
        return self._columns.advice()

    def batches(self) -> Iterator[tuple[Raw, Sequence[int]]]:
        every_row = self._rows(widths={self._width, self._usual_width})
        for lines, rows in batched(each for each in every_row if each[0] > self._header_line):
            raw, kept = Raw(), []
            for index, row in enumerate(rows):
                if isinstance(row, Unusable):
                    raw.unusable[index] = row
                elif len(row) == self._width or self._only_ends_differently(row):
                    raw.found.append(index)
                    kept.append(row)
                else:
                    raw.unusable[index] = unexpected("bad_row", f"{self._width} columns", len(row))
            raw.columns = self._columns.gather(partial(self._column, kept))
            yield raw, lines

    def _column(self, rows: list[Row], at: int) -> list[str]:
        nulls = _NULL_AMOUNTS if at in self._columns.of_part.get("amount", ()) else NULLS
        return ["" if row[at] in nulls else row[at] for row in rows]

    def _only_ends_differently(self, row: Row) -> bool:
        """Whether this usual row differs from the header only by separators at the end."""
        surplus = row[self._width :] + self._header[len(row) :]
        return self._columns.last < len(row) == self._usual_width and not any(surplus)

    def _are_rows(self, lines: list[str], widths: Collection[int]) -> bool:
        """Whether each line is a whole row, so that only two stray quotes have joined them."""
        bare = (re.sub('"[^"]*"', "", line) for line in lines if not line.isspace())
        return all(line.count(self.separator) + 1 in widths for line in bare)

    def _rows(self, widths: Collection[int] = ()) -> Iterator[tuple[int, Row | Unusable, int]]:
        """The first line, cells and size of each row that is not blank."""
        lines = _Lines(lines_of(self._path, self._encoding))
        reader = csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.separator != " ", strict=True
        )
        line = 1
        while True:
            try:
                row = next(reader)
                if len(lines.taken) > 1 and self._are_rows(lines.taken, widths):
                    raise csv.Error("a quote is not closed")
            except StopIteration:
                return
            except csv.Error as error:
                lines.keep_only_first()
                yield line, _bad_row(lines.taken[0], error), 0
            else:
                if row and (row[0].strip() or "".join(row).strip()):
                    yield line, row, lines.chars
            line += len(lines.taken)
            lines.start_row()


class _Lines:
    """Lines that can be put back, so that a stray quote costs one row and not all it swallows."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._put_back: deque[str] = deque()
        self.start_row()

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        line = self._put_back.popleft() if self._put_back else next(self._lines)
        self.taken.append(line)
        self.chars += len(line)
        if self.chars > MAX_RECORD_BYTES or len(self.taken) > MAX_ROW_LINES:
            raise csv.Error("a quote is not closed")
        return line

    def start_row(self) -> None:
        self.taken: list[str] = []
        self.chars: int = 0

    def keep_only_first(self) -> None:
        self._put_back.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _bad_row(line: str, error: csv.Error) -> Unusable:
    if len(line) > MAX_RECORD_BYTES:
        return too_large()
    return unexpected("bad_row", "a row of CSV", line.rstrip(), str(error))


def _hint(names: Row, fields: Fields) -> str:
    """The way out when what was taken for columns is something else."""
    if re.search("[\0\udc80-\udcff]", "".join(names)):
        return (
            f"It is not {fields.encoding} text: set --encoding (such as utf-16 or cp1252) "
            "or --file-format, or save it as CSV"
        )
    if names[0].startswith("{"):
        return "For JSON lines, set --file-format jsonl"
    return "If the row is split wrongly, set --separator"


def _header_line(head: dict[int, Row], fields: Fields) -> int:
    """The line of the row that names the mapped columns, or 0. Above it there are only titles."""
    sources = [source for part in REQUIRED for source in fields.sources(part)]
    if names := {fold(source) for source in sources if not is_number(source)}:
        named = {line: len(names.intersection(map(fold, row))) for line, row in head.items()}
        return max(named, key=named.__getitem__) if any(named.values()) else 0
    at = int(fields.sources("ts")[0]) - 1
    times = {line: "".join(row[at : at + 1]).strip() for line, row in head.items()}
    above = takewhile(lambda line: not re.search(r"\d", times[line]), times)
    return max((n for n in above if times[n] and not any(map(is_number, head[n]))), default=0)
