"""Splits a CSV file's lines into rows.

It uses the csv module for all but the lines that `plain_csv` vouches for. The readers of DuckDB and
Arrow give no line number for a row, and silently let a stray quote swallow the rows after it.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias, cast

from eddywatch.stream.reading.plain_csv import PlainRun
from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES, UnusableRecord, too_large, unexpected

MAX_ROW_LINES = 100

BLANKS = "blanks"
"""The separator of aligned columns and edge lists: any run of spaces and tabs."""

MARKERS = ("#", "%")
"""What a comment starts with."""

Row: TypeAlias = list[str]


def rows_of(
    text: Iterable[str], separator: str, widths: Collection[int] = (), used: Collection[int] = ()
) -> Iterator[tuple[int, Row | UnusableRecord, int]]:
    """The first line, cells and size of each row that is not blank.

    `widths` are those of a whole row, and `used` are the columns that will be read.
    """
    rows = rows_and_runs_of(text, separator, widths, used, lambda _: None)
    return cast(Iterator[tuple[int, Row | UnusableRecord, int]], rows)


def rows_and_runs_of(
    text: Iterable[str],
    separator: str,
    widths: Collection[int],
    used: Collection[int],
    run_from: Callable[[int], PlainRun | None],
) -> Iterator[tuple[int | range, Row | PlainRun | UnusableRecord, int]]:
    """The same, but `run_from` may take plain lines out of `text`, given the next line's number.

    They come as one item, with the range of their numbers.
    """
    skip_spaces = separator != " "
    if separator == BLANKS:
        text, separator = map(_with_spaces, text), " "
    lines = _PushbackLines(iter(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces, strict=True)
    line = 1
    while True:
        if not lines.put_back and (run := run_from(line)):
            yield range(line, line + run.rows), run, len(run.data)
            line += run.rows
            continue
        try:
            row = next(reader)
            first = lines.taken[0]
            if len(lines.taken) > 1 and (
                is_comment([first]) or _are_rows(lines.taken, separator, widths)
            ):
                raise csv.Error("a quote is not closed")
            if '"' in first and '"' in "".join(row) and _has_lost_a_quote(row, lines.taken, used):
                raise csv.Error("a quote is not opened")
        except StopIteration:
            return
        except csv.Error as error:
            lines.keep_only_first()
            first = lines.taken[0]
            yield line, [first[:2]] if is_comment([first]) else _bad_row(first, error), 0
        else:
            if row and (row[0].strip() or "".join(row).strip()):
                yield line, row, lines.chars
        line += len(lines.taken)
        lines.start_row()


def is_comment(row: Row) -> bool:
    """Whether it starts as `# note` or `%%` does, and not as the account `#7`."""
    after = row[0][1:2]
    return row[0].startswith(MARKERS) and (after.isspace() or after in ("", *MARKERS))


def _with_spaces(line: str) -> str:
    """Turns tabs into spaces, and joins a comment's marker to the next word, as one column."""
    return re.sub(r"^([#%]+) *", "\\1\N{NO-BREAK SPACE}", line.replace("\t", " ").strip()) + "\n"


class _PushbackLines:
    """An iterator of lines that can be put back, so that a stray quote rejects only one row."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self.put_back: deque[str] = deque()
        self.start_row()

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        line = self.put_back.popleft() if self.put_back else next(self._lines)
        self.taken.append(line)
        self.chars += len(line)
        if self.chars > MAX_RECORD_BYTES or len(self.taken) > MAX_ROW_LINES:
            raise csv.Error("a quote is not closed")
        return line

    def start_row(self) -> None:
        self.taken: list[str] = []
        self.chars: int = 0

    def keep_only_first(self) -> None:
        self.put_back.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _are_rows(lines: list[str], separator: str, widths: Collection[int]) -> bool:
    """Whether each line is a whole row, so that only two stray quotes have joined them."""
    bare = (re.sub('"[^"]*"', "", line) for line in lines if not line.isspace())
    return all(line.count(separator) + 1 in widths for line in bare)


def _has_lost_a_quote(row: Row, lines: list[str], used: Collection[int]) -> bool:
    """Whether a cell ends with a quote that nothing opened, which the csv module takes for text."""
    cells = (row[at].rstrip() for at in used if at < len(row))
    return any(
        cell.endswith('"') and cell.count('"') % 2 and cell.replace('"', '""') not in "".join(lines)
        for cell in cells
    )


def _bad_row(line: str, error: csv.Error) -> UnusableRecord:
    if len(line) > MAX_RECORD_BYTES:
        return too_large()
    return unexpected("bad_row", "a row of CSV", line.rstrip(), str(error))
