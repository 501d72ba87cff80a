"""Renders the report as one HTML page, and recognises such a page."""

import io
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from eddywatch.consumers.report import charts, schemes, summary, text
from eddywatch.consumers.report.cases import OUTCOMES, Cases
from eddywatch.consumers.report.drawing import draw
from eddywatch.consumers.report.records import payment_of
from eddywatch.consumers.report.traffic import Traffic
from eddywatch.consumers.report.withheld import Withheld

MOST_DRAWN = 250
"""The cases with the most money have a drawing. Each takes a few milliseconds and kilobytes."""

MOST_DETAILED = 25_000
"""Any further cases have only their row, or a browser would take many seconds over the page."""

MOST_WITHHELD = 100
"""The largest withheld payments are listed."""

_TEMPLATES = Environment(
    loader=PackageLoader("eddywatch.consumers.report"),
    autoescape=True,
    finalize=text.finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(text.FILTERS)
_TEMPLATES.globals.update(charts=charts, draw=draw, payment_of=payment_of, summary=summary)
_TEMPLATES.globals.update(schemes=schemes, OUTCOMES=OUTCOMES)

_START = re.compile(
    rb'\s*<!doctype html>\n.*<header>\n *<p class="brand">eddywatch report</p>\n', re.DOTALL
)
_START_BYTES, _END_BYTES = 1 << 17, 32  # the style and the script come before the header


def render(
    title: str,
    period_us: tuple[int | None, int | None],
    cases: Cases,
    withheld: Withheld,
    traffic: Traffic | None,
    table: Sequence[Mapping[str, str | float]],
) -> str:
    """The arguments are as in `Report`. `traffic` is None for a report from the topics."""
    style, script = (_TEMPLATES.get_template(name).render() for name in ("style.css", "list.js"))
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        timeline=charts.timeline([*cases.stubs.values()], withheld, traffic, period_us),
        cases=cases.by_money(),
        stubs=cases.stubs,
        withheld=withheld,
        traffic=traffic,
        caught=traffic and traffic.schemes.figures(traffic.raised_us, withheld.payment_keys),
        table=table,
        columns=list(dict.fromkeys(column for row in table for column in row)),
        most_drawn=MOST_DRAWN,
        most_detailed=MOST_DETAILED,
        most_withheld=MOST_WITHHELD,
    )


def is_report(file: BinaryIO) -> bool:
    """Whether the file is a page that `render` made, in this version or an earlier one."""
    if not _START.match(file.read(_START_BYTES)):
        return False
    file.seek(-_END_BYTES, io.SEEK_END)
    return file.read().rstrip().endswith(b"</html>")


def _hash(source: str) -> str:
    return b64encode(sha256(source.encode()).digest()).decode()
