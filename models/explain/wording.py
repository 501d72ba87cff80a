"""Figures and lists as an analyst would say them."""

import math
from collections.abc import Callable, Sequence

from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US, SECOND_US

_UNITS_US = {"day": DAY_US, "hour": HOUR_US, "minute": MINUTE_US, "second": SECOND_US}


def count(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ty") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def span(duration_us: int, rounded: Callable[[float], int] = math.ceil) -> str:
    """By default rounded up, so that "within" it is true."""
    for unit, unit_us in _UNITS_US.items():
        if duration_us >= 2 * unit_us or duration_us == unit_us:
            return count(rounded(duration_us / unit_us), unit)
    return count(max(rounded(duration_us / SECOND_US), 1), "second")


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount == 0 or 0.01 <= abs(amount) < 1e15 else f"{amount:.3g}"


def roughly(expected: float) -> str:
    """A usual count."""
    if expected < 0.05:
        return "none"
    return f"{int(expected)} or {int(expected) + 1}" if expected < 5 else f"about {expected:,.0f}"


def listed(names: Sequence[str], most: int = 5) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
