"""Users' text and figures, as the page shows them. Escaping for HTML is the templates' job."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

from markupsafe import Markup, escape

from eddywatch.consumers.report.money import Money
from eddywatch.models.explain.wording import about, count, likelihood, listed, money, span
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
_MOST_RECEIVERS = 4
_NAMED = Markup('<span class="whole"><bdi>{}</bdi>{}</span>{}')


def finalize(value: object) -> object:
    """Escapes unprintable characters. Jinja calls it on every value that a template prints."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def isolate(sentence: str, names: Iterable[str]) -> Markup:
    """Marks up the names in a sentence, so that none is wrapped or reorders right-to-left text."""
    if not (present := [name for name in names if name in sentence]):
        return escape(printable(sentence))
    pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    first, *rest = map(printable, re.split(rf"(?<!\S)({pattern})(?![,.]?\w)([,.;]?)", sentence))
    named = zip(rest[::3], rest[1::3], rest[2::3], strict=True)  # name, punctuation, what follows
    return escape(first) + Markup().join(_NAMED.format(*each) for each in named)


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


def receivers(where: dict[str, Any]) -> list[tuple[str | None, float]]:
    """Who got the most of some funds, and how much. None stands for all the others."""
    named = [(hop["to"], hop["amount"]) for hop in where["moved_on"][:_MOST_RECEIVERS]]
    rest = where["received"] - where["remaining"] - sum(amount for _, amount in named)
    return [*named, (None, rest)] if len(where["moved_on"]) > len(named) and rest > 0 else named


def funds(where: dict[str, Any]) -> str:
    """`CaseDetails.funds` in a sentence."""
    shown = partial(about, currency=where["currency"])
    held = f"{where['account']} still had {shown(where['remaining'])} of {shown(where['received'])}"
    sent = [f"{shown(amount)} to {name or 'others'}" for name, amount in receivers(where)]
    return f"At {moment(where['as_of'])}, {held}" + (
        f", and had sent {listed(sent)}" if sent else ""
    )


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
