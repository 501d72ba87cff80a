"""What the commands write, and how each is known again by its content."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from eddywatch.consumers.cli.outputs import Output, OutputKind
from eddywatch.consumers.kafka.alert_messages import WithheldMessage, parse_as
from eddywatch.consumers.report import Report
from eddywatch.consumers.report.page import is_report
from eddywatch.consumers.report.spreadsheet import is_case_list
from eddywatch.models import registry
from eddywatch.stream.io.lines import bounded_lines
from eddywatch.stream.io.printable import CONTROLS, to_json, without_controls
from eddywatch.stream.reading import Reject

if TYPE_CHECKING:
    from eddywatch.consumers.engine.result import Result

_FORMULA = r"^\s*([=@]|[-+].*[^0-9.])"
_SCORES_COLUMNS = "|".join(map(re.escape, [*registry.available(), "arrival_score"]))
_SCORES_HEADER = re.compile(f"id,window,score(,({_SCORES_COLUMNS}))*\n".encode())
_SCORES_ROW = re.compile(rb'(?:"[^"]*")+,-?\d+(?:,(?:[-+.e\d]+|nan))+\n')
_MAX_MODEL_HEADER_BYTES = 4096  # a model's has about 130
_LINES_A_WRITE = 1000


def write_scores(result: "Result", file: BinaryIO, *, header: bool) -> None:
    ids = _as_plain_text(result.transactions.table["id"])
    columns = {"id": ids, "window": pa.repeat(result.index, len(ids)), "score": result.score}
    columns |= {**result.detectors, "arrival_score": result.arrival_score}
    if header:
        file.write(",".join(columns).encode() + b"\n")
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.table(columns), file, options)


def write_json_lines(records: Iterable[object], file: BinaryIO) -> None:
    lines = (to_json(record) + b"\n" for record in records)
    while chunk := b"".join(islice(lines, _LINES_A_WRITE)):
        file.write(chunk)


def write_report(
    report: Report,
    outputs: Mapping[OutputKind, Output],
    table: Sequence[Mapping[str, str | float]] = (),
) -> None:
    """The page and the list of cases, whichever are wanted. `table` is as in `Report.html`."""
    if REPORT in outputs:
        outputs[REPORT].write(report.html(table).encode())
    if CASES in outputs:
        outputs[CASES].write(report.cases_csv())


def _as_plain_text(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.match_substring_regex(ids, CONTROLS)).as_py():
        ids = pa.chunked_array([map(without_controls, ids.to_pylist())], ids.type)
    # A spreadsheet would run an id such as =cmd() as a formula. After an apostrophe it is text.
    is_formula = pc.match_substring_regex(ids, _FORMULA)
    return pc.if_else(is_formula, pc.utf8_replace_slice(ids, 0, 0, "'"), ids)


def _is_scores(file: BinaryIO) -> bool:
    lines = bounded_lines(file)
    return bool(_SCORES_HEADER.fullmatch(next(lines))) and all(map(_SCORES_ROW.fullmatch, lines))


def _is_rejects(file: BinaryIO) -> bool:
    try:
        for line in bounded_lines(file):
            Reject(**orjson.loads(line))
    except (TypeError, ValueError):
        return False
    return True


def _is_withheld(file: BinaryIO) -> bool:
    return all(parse_as(WithheldMessage, line) for line in bounded_lines(file))


def _is_model(file: BinaryIO) -> bool:
    """By the names in its safetensors header, so that a damaged model can be trained again."""
    size = int.from_bytes(file.read(8), "little")
    try:
        return set(orjson.loads(file.read(min(size, _MAX_MODEL_HEADER_BYTES)))) == {"outline", "0"}
    except (TypeError, ValueError):
        return False


SCORES = OutputKind("a file of scores", _is_scores)
REJECTS = OutputKind("a file of rejected rows", _is_rejects)
WITHHELD = OutputKind("a file of withheld records", _is_withheld)
REPORT = OutputKind("a report", is_report)
CASES = OutputKind("an unedited list of cases", is_case_list)  # or verdicts would be lost
# A model names no account, and the service often reads it as another user. A link in its folder
# points at a model that is kept elsewhere.
MODEL = OutputKind("a model", _is_model, private=False, follows_links=False)
