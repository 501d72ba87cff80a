"""Users' text and figures, as the page shows them. Escaping for HTML is the templates' job."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from eddywatch.consumers.report.money import Money
from eddywatch.models.explain.wording import (
    about,
    count,
    likelihood,
    money,
    receivers,
    span,
    whereabouts,
)
from eddywatch.stream.field_lists import GROUPS
from eddywatch.stream.io.printable import printable
from eddywatch.stream.times import format_duration, format_instant

_HYPHENATED = {
    "fan_in",
    "fan_out",
    "gather_scatter",
    "scatter_gather",
    "pass_through",
    "watch_list",
}
_CAUSES = {
    "budget": "The budget was spent",
    "case_limit": "Its case had alerts enough",
    "rank": "Too many others scored higher",
    "rescored": "It scored lower at its window\u2019s close",
    "flood": "Too many came at once",
    "low_score": "It was a cash-out with a low score",
    "rule_limit": "Its rule was past its limit",
    "verdicts": "Verdicts favoured another",
    "repeat": "It may have alerted before",
    "capacity": "The store was full",
}
_NAMED = '<span class="whole"><bdi>{}</bdi>{}</span>'
_BEFORE_NAME = re.compile(r"(?<!\S)")
_AFTER_NAME = re.compile(r"(?![,.]?\w)[,.;]?")  # with any punctuation that stays on its line


def finalize(value: object) -> object:
    """Escapes unprintable characters. Jinja calls it on every value that a template prints."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def isolate(sentence: str, names: Iterable[str]) -> Markup:
    """Marks up the names in a sentence, so that none is wrapped or reorders right-to-left text."""
    present = (*sorted((name for name in names if name in sentence), key=len, reverse=True),)
    parts, done = list[str](), 0
    for start in (word.start() for word in _BEFORE_NAME.finditer(sentence)):
        if start < done or not sentence.startswith(present, start):
            continue
        for name in (each for each in present if sentence.startswith(each, start)):
            if after := _AFTER_NAME.match(sentence, start + len(name)):
                named = _NAMED.format(escape(printable(name)), after[0])
                parts += escape(printable(sentence[done:start])), named
                done = after.end()
                break
    return Markup("".join([*parts, escape(printable(sentence[done:]))]))


def cells(text: str) -> int:
    """The text's width in a monospaced font, in characters."""
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def shorten(name: str, most_cells: int) -> str:
    """Cuts the middle out of a long name, since account numbers tend to differ at the end."""
    name = printable(name)
    if cells(name) <= most_cells:
        return name
    cuts = (f"{name[:kept]}…{name[-kept:]}" for kept in range(most_cells // 2, 0, -1))
    return next(cut for cut in cuts if cells(cut) <= most_cells)


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return f"{share:.1%}" if share >= 0.01 else f"{_significant(100 * share, 2)}%"


def heading(code: str) -> str:
    """A typology's name for people.

    >>> heading("slow_layering"), heading("fan_in")
    ('Slow layering', 'Fan-in')
    """
    return code.replace("_", "-" if code in _HYPHENATED else " ").capitalize()


def cause(code: str) -> str:
    """Why a transaction was withheld."""
    return _CAUSES.get(code) or heading(code)


def amounts(sums: Money) -> list[str]:
    """A text for each currency that has money."""
    return [about(amount, currency) for currency, amount in sums.items() if amount]


def funds(where: dict[str, Any]) -> str:
    """`CaseDetails.funds` in a sentence."""
    return f"At {moment(where['as_of'])}, {whereabouts(where, where['currency'], has='had')}"


def lapse(duration_us: int) -> str:
    """A duration to the nearest unit."""
    return span(duration_us, round) if duration_us else "At once"


def metric(value: str | float) -> str:
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "n/a"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"


def moment(instant: datetime | str | int) -> str:
    """Formats a time in UTC to the second. It may be in ISO 8601, or in microseconds since 1970."""
    iso = format_instant(instant) if isinstance(instant, int) else str(instant)
    return f"{iso[:10]} {iso[11:19]}"


def details(record: dict[str, Any]) -> list[tuple[str, str]]:
    """A transaction's attributes and entities."""
    return [each for group in GROUPS for each in record.get(group, {}).items()]


def _significant(value: float, digits: int) -> str:
    places = digits - 1 - math.floor(math.log10(value or 1))
    return f"{value:.{places}f}".rstrip("0").rstrip(".")


FILTERS: dict[str, Callable[..., Any]] = {
    "about": about,
    "amounts": amounts,
    "cause": cause,
    "counted": count,
    "details": details,
    "duration": format_duration,
    "heading": heading,
    "isolate": isolate,
    "lapse": lapse,
    "likelihood": likelihood,
    "metric": metric,
    "moment": moment,
    "money": money,
    "percent": percent,
    "receivers": receivers,
    "span": span,
}
