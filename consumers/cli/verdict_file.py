"""Reads the verdicts that an analyst has entered in an exported list of cases."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product
from pathlib import Path

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.field_lists import fold
from eddywatch.stream.reading.csv_file import HEAD_ROWS
from eddywatch.stream.reading.csv_rows import Row, rows_of
from eddywatch.stream.reading.files import lines_of, open_bytes
from eddywatch.stream.reading.rejects import UnusableRecord, show
from eddywatch.stream.reading.transaction_parser import read_label

_COLUMNS = "verdict", "case_id", "alert_id", "alert_ids", "known_verdict"
_WORDS = dict.fromkeys(map(fold, ["fraud", "fraudulent", "confirmed", "true positive"]), True)
_WORDS |= dict.fromkeys(map(fold, ["clean", "not fraud", "no fraud", "false positive"]), False)
_WORDS |= dict.fromkeys(["legitimate", "legit", "genuine"], False)
_UNCLEAR = "", "f"  # as a label, F is false, but an analyst may well mean fraud
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how .xlsx, .ods and .numbers start, and .xls

_PADDING = " \t\r\n'\xa0\udca0"
"""An apostrophe marks a cell as text. The last is a no-break space in cp1252."""


@dataclass(frozen=True)
class Judgement:
    """An analyst's verdict on one alert or case."""

    subject: str
    """Its id."""

    fraud: bool
    place: str = ""
    """Where it was read, to begin a message, such as "line 7: "."""

    alert_ids: tuple[str, ...] = ()
    """Of a case, the alerts that the analyst was shown. If none are listed, it covers them all."""

    overrules: bool = True
    """Whether it stands against an opposite verdict, even one that has overturned it before."""


def read_verdict(text: str) -> bool:
    """Whether it says fraud.

    >>> [read_verdict(each) for each in ("Fraud", "yes", "1", "Not fraud", "FALSE")]
    [True, True, True, False, False]
    """
    if (word := fold(text)) in _WORDS:
        return _WORDS[word]
    with suppress(UnusableRecord):
        if word not in _UNCLEAR:
            return read_label(word) == 1
    raise ValueError(f"expected the verdict fraud or clean, got {show(text)}")


def read_judgements(path: Path) -> tuple[list[Judgement], list[str]]:
    """Those of the rows whose verdict is new, and the fault of each row that is bad."""
    try:
        return _read(path)
    except UnicodeError:
        raise EddywatchError(f"{path} is not text. Save it as CSV.") from None


def _read(path: Path) -> tuple[list[Judgement], list[str]]:
    with open_bytes(path) as file:
        start = file.read(4)
    if start in _WORKBOOKS:
        raise EddywatchError(f"{path} is a workbook. Save it as CSV, and give that.")
    encoding = json.detect_encoding(start)  # UTF-8 or 16. Ids and verdicts are ASCII in any other
    separator, header_line, header = _header(path, encoding)
    judgements, faults = list[Judgement](), []
    for line, row, _ in rows_of(lines_of(path, encoding), separator, {len(header)}):
        if line <= header_line or row == header:
            continue
        try:
            judgements += _judgement_in(row, header, f"line {line}: ")
        except ValueError as fault:
            faults.append(f"line {line}: {fault}")
    return judgements, faults


def _header(path: Path, encoding: str) -> tuple[str, int, Row]:
    """The separator, and the line and the cells of the header. Above it may be titles."""
    head = [*islice(lines_of(path, encoding), HEAD_ROWS)]
    for separator, (line, text) in product(",;\t|", enumerate(head, 1)):
        for _, row, _ in rows_of([text], separator):
            names = [*map(_column, row)] if isinstance(row, list) else []
            if "verdict" in names and {"case_id", "alert_id"} & {*names}:
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise EddywatchError(f"{path} has two columns named {twice[0]}. Keep one.")
                assert isinstance(row, list)
                return separator, line, row
    raise EddywatchError(
        f"{path} has no row with the headings case_id (or alert_id) and verdict. Export the cases"
        " with `eddywatch report --cases`, fill in the column verdict, and save it as CSV."
    )


@lru_cache
def _column(heading: str) -> str | None:
    return {fold(name): name for name in _COLUMNS}.get(fold(heading.strip(_PADDING)))


def _judgement_in(row: Row | UnusableRecord, header: Row, place: str) -> Iterator[Judgement]:
    if isinstance(row, UnusableRecord):
        raise ValueError(row.message)
    if any(each.strip(_PADDING) for each in row[len(header) :]):
        raise ValueError(f"expected {len(header)} columns, got {len(row)}")
    cells = dict.fromkeys(_COLUMNS, "")
    for heading, cell in zip(header, row, strict=False):
        if name := _column(heading):
            cells[name] = cell.strip(_PADDING)
    if not cells["verdict"]:
        return
    fraud = read_verdict(cells["verdict"])
    if not (subject := cells["alert_id"] or cells["case_id"]):
        raise ValueError("it has a verdict, and no case_id or alert_id")
    if _WORDS.get(known := fold(cells["known_verdict"])) is not fraud:  # else it was exported so
        alert_ids = tuple(cells["alert_ids"].split())
        yield Judgement(subject, fraud, place, alert_ids, overrules=bool(known))
