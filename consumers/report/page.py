"""Collects the engine's results, and renders them as one HTML page."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import compress
from typing import TYPE_CHECKING, BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from eddywatch.consumers.report import charts, text
from eddywatch.consumers.report.cases import TopCases, payment_of
from eddywatch.consumers.report.drawing import draw
from eddywatch.consumers.report.precision import LabelCounts, ScoresByLabel
from eddywatch.consumers.report.time_histogram import TimeHistogram

if TYPE_CHECKING:
    from eddywatch.consumers.engine.result import Result

_TEMPLATES = Environment(
    loader=PackageLoader("eddywatch.consumers.report"),
    autoescape=True,
    finalize=text.finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(text.FILTERS)
_TEMPLATES.globals.update(charts=charts, draw=draw, payment_of=payment_of)

_PAGE = re.compile(
    rb'\s*<!doctype html>\n.*<header>\n *<p class="brand">eddywatch report</p>\n.*</html>\s*',
    re.DOTALL,
)
_MAX_PAGE_BYTES = 64 << 20  # a page of twelve cases is well under a megabyte


class Report:
    """An HTML report of a run, built by adding each window's result in order.

    Its memory does not grow with the stream.
    """

    def __init__(self, title: str, window_us: int) -> None:
        self._title = title
        self._histogram = TimeHistogram(window_us)
        self._scores = ScoresByLabel()
        self._top_cases = TopCases()
        self._alerted = LabelCounts()
        self._alerted_unseen = LabelCounts()  # on transactions that the model was not trained on
        self._trained_on = 0

    def add(self, result: "Result") -> None:
        labels = result.alerted["label"].tolist()
        alerted = LabelCounts.of(labels)
        self._alerted += alerted
        is_unseen = (not alert["warm_up"] for alert in result.alerts)
        self._alerted_unseen += LabelCounts.of([*compress(labels, is_unseen)])
        self._trained_on += result.trained_on
        self._histogram.add(result.index, len(result.transactions), alerted, result.withheld)
        self._scores.add(result.score, result.transactions["label"])
        for alert, label in zip(result.alerts, labels, strict=True):
            self._top_cases.add(alert, label)

    def html(self, table: Sequence[Mapping[str, str | float]] = ()) -> str:
        """Renders the page. `table` has a row of metrics for each detector, with its name first."""
        style = _TEMPLATES.get_template("style.css").render()
        return _TEMPLATES.get_template("page.html").render(
            title=self._title,
            style=style,
            style_hash=b64encode(sha256(style.encode()).digest()).decode(),
            histogram=self._histogram,
            scores=self._scores,
            alerted=self._alerted,
            unseen=self._alerted_unseen,
            trained_on=self._trained_on,
            top_cases=self._top_cases,
            table=table,
            columns=list(dict.fromkeys(column for row in table for column in row)),
        )


def is_report(file: BinaryIO) -> bool:
    """Whether the file is a page that `Report.html` made."""
    return bool(_PAGE.fullmatch(file.read(_MAX_PAGE_BYTES)))
