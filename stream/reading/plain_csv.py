"""Finds the lines of a CSV file that need no closer look, and lets Arrow split those.

A line is *plain* if it is one whole row, and each of its quotes opens a cell, closes it or is
doubled. Arrow's reader and the csv module then give the same cells.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from eddywatch.stream.reading import files
from eddywatch.stream.reading.cells import TEXT, Column, as_array, matching, replaced

_MOST_CELLS = 1000  # RE2 repeats nothing more often
# These are bytes of UTF-8. ED begins a surrogate, which stands for a byte that was not text.
_NEVER = r'\x00\n\xed"'
_NOT_FIRST = r"\x00-\x20#%\xc2\xe1-\xe3\xef"  # may begin a blank row, a comment, or a BOM


class PlainRun(NamedTuple):
    """Plain lines that follow each other."""

    data: memoryview
    rows: int


class PlainFormat:
    """The form of a file's plain lines.

    Args:
        separator: One character. Spaces after it are skipped.
        width: The number of cells.
        padding: The number of separators after the last cell.
    """

    def __init__(self, separator: str, width: int, padding: int) -> None:
        self._separator, self._names = separator, [*map(str, range(width + padding))]
        is_usual = separator.isascii() and separator not in '\0\r\n"'
        is_usual &= width > 1 and width + padding <= _MOST_CELLS
        self._pattern = _line_pattern(separator, width, padding) if is_usual else None

    def untidy_among(self, lines: pa.Array) -> list[int]:
        """The positions of the lines that are not plain."""
        if not self._pattern:
            return [*range(len(lines))]
        is_plain = matching(lines, self._pattern, csv.field_size_limit())
        return [*np.flatnonzero(~is_plain).tolist()]

    def columns(
        self, parts: Sequence[PlainRun | list[str]], used: Collection[int]
    ) -> dict[int, Column]:
        """These columns of some runs, and of the rows among them that have been split already."""
        runs = [each for each in parts if isinstance(each, PlainRun)]
        rows = [each for each in parts if isinstance(each, list)]
        if not (runs and used):
            cells = {at: [row[at] for row in rows] for at in used}
            return {at: as_array(column) or column for at, column in cells.items()}
        columns = self._split(b"".join(each.data for each in runs), used)
        if not rows:
            return columns
        sizes = [each.rows if isinstance(each, PlainRun) else 1 for each in parts]
        is_row = np.repeat([isinstance(each, list) for each in parts], sizes)
        spread = pa.array((~is_row).cumsum() - 1, mask=is_row)
        return {
            at: replaced(column.take(spread), is_row, [row[at] for row in rows])
            for at, column in columns.items()
        }

    def _split(self, data: bytes, used: Collection[int]) -> dict[int, pa.Array]:
        names = [self._names[at] for at in used]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self._names
            ),
            pyarrow.csv.ParseOptions(delimiter=self._separator),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, TEXT), include_columns=names
            ),
        )
        columns = (each.chunk(0) for each in table.combine_chunks().columns)
        if b" " in data:
            columns = (pc.ascii_ltrim(each, " ") for each in columns)
        return dict(zip(used, columns, strict=True))


def _line_pattern(separator: str, width: int, padding: int) -> re.Pattern[str]:
    """A plain line has a value in its first cell or, if that is empty, in its second.

    None of its quoted cells begins with a space, which would have to be kept.
    """
    between = rf"\x{ord(separator):02x}"
    if separator == " ":  # several may count as one, and a tab as a space
        cell = "[!#-~]+"
        two = f"[!$&-~][!#-~]* {cell}"
    else:
        bare, quoted = f"[^{_NEVER}{between}]*", f'(?:[^{_NEVER}]|"")*'
        start = f"[^{_NEVER}{_NOT_FIRST}{between}]"
        value = f'(?:{start}{bare}|"{start}{quoted}")'
        cell = f'(?:{bare}|"(?:(?:[^ {_NEVER}]|""){quoted})?")'
        two = f'(?:{value}{between}{cell}|(?:"")?{between}{value})'
    return re.compile(rf"{two}(?:{between}{cell}){{{width - 2}}}{between}{{{padding}}}\n")


class CsvLines:
    """An iterator of a file's lines, from which plain ones can be taken many at a time.

    Args:
        blocks: From `files.blocks_of`.
        form: That of the plain lines.
    """

    def __init__(self, blocks: Iterable[str], form: PlainFormat) -> None:
        self._blocks, self._form = iter(blocks), form
        self._at = self._count = 0

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        if self._at == self._count and not self._read_block():
            raise StopIteration
        return files.without_mark(str(self._take(1), "utf-8", "surrogatepass"))

    def plain_run(self) -> PlainRun | None:
        """The next lines, as far as they are plain, up to a batch of them."""
        if self._at == self._count and not self._read_block():
            return None
        while (end := self._untidy[-1]) < self._at:
            self._untidy.pop()
        if end == self._at:
            return None
        rows = min(end - self._at, files.BATCH_ROWS)
        return PlainRun(self._take(rows), rows)

    def _take(self, count: int) -> memoryview:
        start, self._at = self._starts[self._at], self._at + count
        return self._data[start : self._starts[self._at]]

    def _read_block(self) -> bool:
        if block := next(self._blocks, ""):
            self._data = data = memoryview(block.encode(errors="surrogatepass"))
            ends = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
            self._starts = np.concatenate([[0], ends, [len(data)]], dtype=np.int64).data
            self._at, self._count = 0, len(ends) + 1
            buffers = [None, pa.py_buffer(self._starts), pa.py_buffer(data)]
            lines = pa.Array.from_buffers(pa.large_binary(), self._count, buffers)
            self._untidy = [self._count, *reversed(self._form.untidy_among(lines))]
        return bool(block)
