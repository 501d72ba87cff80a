"""Users' text and figures, as the page shows them. Escaping for HTML is the templates' job."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from eddywatch.models.explain.wording import count, money
from eddywatch.stream.field_lists import GROUPS
from eddywatch.stream.io.printable import printable
from eddywatch.stream.times import format_duration, format_instant

_NAMED = Markup('<span class="whole"><bdi>{}</bdi>{}</span>{}')


def finalize(value: object) -> object:
    """Escapes unprintable characters. Jinja calls it on every value that a template prints."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def isolate(sentence: str, names: Sequence[str]) -> Markup:
    """Marks up the names in a sentence, so that none is wrapped or reorders right-to-left text."""
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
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


def score(value: float) -> str:
    """Formats a score with enough places to show two digits after its nines."""
    return f"{value:.{int(nines(value)) + 2}f}".rstrip("0").rstrip(".")


def nines(value: float) -> float:
    """2 for 0.99, 3 for 0.999."""
    return -math.log10(1 - max(value, 0)) if value < 1 else 4


def metric(value: str | float) -> str:
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "n/a"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"


def moment(instant: str | int) -> str:
    """Formats an ISO 8601 time, or microseconds since 1970, to the second."""
    iso = instant if isinstance(instant, str) else format_instant(instant)
    return datetime.fromisoformat(iso).replace(tzinfo=None).isoformat(" ", "seconds")


def details(record: dict[str, Any]) -> list[tuple[str, str]]:
    """A transaction's attributes and entities."""
    return [each for group in GROUPS for each in record.get(group, {}).items()]


def _significant(value: float, digits: int) -> str:
    places = digits - 1 - math.floor(math.log10(value or 1))
    return f"{value:.{places}f}".rstrip("0").rstrip(".")


FILTERS: dict[str, Callable[..., Any]] = {
    "counted": count,
    "details": details,
    "duration": format_duration,
    "isolate": isolate,
    "metric": metric,
    "moment": moment,
    "money": money,
    "nines": nines,
    "percent": percent,
    "score": score,
}
