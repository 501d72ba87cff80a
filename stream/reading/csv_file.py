"""A CSV file. DuckDB sniffs the separator; the csv module splits the rows and knows their lines."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import REQUIRED, Fields
from eddywatch.stream.reading.columns import Columns, fold, is_number
from eddywatch.stream.reading.duck import sniff_separator
from eddywatch.stream.reading.files import BATCH_ROWS, lines_of
from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES, Unusable, too_large, unexpected
from eddywatch.stream.reading.rules import Raw

HEAD_ROWS = 100
"""The header is looked for in this many rows."""

Row = list[str]


class CsvFile:
    unit = "line"

    def __init__(self, path: Path, fields: Fields, scratch: Path) -> None:
        self._path = path
        self._encoding = fields.encoding
        sample = list(islice(lines_of(path, fields.encoding), HEAD_ROWS))
        self.separator = fields.separator or sniff_separator(sample, scratch)
        head = {line: row for line, row in islice(self._rows(), HEAD_ROWS) if type(row) is list}
        if not head:
            raise EddywatchError("it has no rows that can be read as CSV")
        self._header_line = _header_line(head, fields)
        self._header = head.get(self._header_line)
        below = [row for line, row in head.items() if line > self._header_line]
        self._width = mode(map(len, below or head.values()))
        names = self._header or next(row for row in below if len(row) == self._width)
        if not self._header and re.search("[\0\udc80-\udcff].*\0", "".join(sample)[:100], re.S):
            raise EddywatchError(
                f"it is not {fields.encoding} text; "
                "set --encoding (such as utf-16) or --file-format, or save it as CSV"
            )
        self._columns = Columns(fields, names, has_header=bool(self._header))

    def advice(self) -> str:
        return self._columns.advice()

    def batches(self) -> Iterator[tuple[Raw, Sequence[int]]]:
        used = {at for columns in self._columns.of_part.values() for at in columns}
        width = len(self._header) if self._header else self._width
        rows = (each for each in self._rows() if each[0] > self._header_line)
        while True:
            raw, lines, kept = Raw(), [], []
            for index, (line, row) in enumerate(islice(rows, BATCH_ROWS)):
                lines.append(line)
                if isinstance(row, Unusable):
                    raw.unusable[index] = row
                elif len(row) == width or self._ends_differently(row, width, max(used)):
                    raw.found.append(index)
                    kept.append(row)
                else:
                    raw.unusable[index] = unexpected("bad_row", f"{width} columns", len(row))
            if not lines:
                return
            raw.columns = self._columns.gather(partial(_column, kept))
            yield raw, lines

    def _ends_differently(self, row: Row, width: int, last_used: int) -> bool:
        """Whether the rows as a rule differ from the header only by separators at the end."""
        surplus = row[width:] + (self._header or [])[len(row) :]
        return last_used < len(row) == self._width and not any(surplus)

    def _rows(self) -> Iterator[tuple[int, Row | Unusable]]:
        """Each row that is not blank, with its first line. A stray quote costs only that line."""
        lines = _Lines(lines_of(self._path, self._encoding))
        reader = csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.separator != " ", strict=True
        )
        line = 1
        while True:
            try:
                row = next(reader)
            except StopIteration:
                return
            except (csv.Error, Unusable) as error:
                lines.keep_only_first()
                yield line, _bad_row(error)
            else:
                if row and (row[0].strip() or "".join(row).strip()):
                    yield line, row
            line += len(lines.taken)
            lines.taken.clear()


class _Lines:
    """Lines that can be put back, after an open quote has swallowed them."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._put_back: deque[str] = deque()
        self.taken: list[str] = []

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        line = self._put_back.popleft() if self._put_back else next(self._lines)
        self.taken.append(line)
        if len(line) > MAX_RECORD_BYTES or len(self.taken) > HEAD_ROWS:
            raise too_large() if len(self.taken) == 1 else csv.Error("a quote is not closed")
        return line

    def keep_only_first(self) -> None:
        self._put_back.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _column(rows: list[Row], at: int) -> list[str]:
    return [row[at] for row in rows]


def _bad_row(error: Exception) -> Unusable:
    if isinstance(error, Unusable):
        return error
    return Unusable("bad_row", f"expected a row of CSV; check its quotes and length ({error})")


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
