"""Figures and lists as an analyst would say them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from eddywatch.stream.currencies import EXPONENTS
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US, SECOND_US

_MOST_SUMS, _MOST_RECEIVERS = 5, 4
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


def money(amount: float, currency: str | None = None) -> str:
    """With the currency's own decimals, and any more that the amount has.

    >>> money(9500), money(9500, "JPY"), money(1.5, "KWD"), money(0.01234, "BTC")
    ('9,500.00', '9,500 JPY', '1.500 KWD', '0.01234 BTC')
    """
    decimals = EXPONENTS.get(currency or "", 2)
    if currency:
        exact = (
            n for n in range(decimals, 9) if math.isclose(round(amount, n), amount, rel_tol=1e-7)
        )
        decimals = next(exact, decimals)
    is_plain = amount == 0 or 10**-decimals <= abs(amount) < 1e15
    number = f"{amount:,.{decimals}f}" if is_plain else f"{amount:.3g}"
    return f"{number} {currency}" if currency else number


def about(amount: float, currency: str | None) -> str:
    """`money` for an amount that was worked out, and has decimals that mean nothing."""
    if currency:
        decimals = EXPONENTS.get(currency, 2)
        amount = round(amount, decimals) if abs(amount) >= 1 else float(f"{amount:.3g}")
    return money(amount, currency)


def sums(amounts: Iterable[tuple[float, str | None]]) -> str:
    """The total of each currency among these.

    >>> sums([(9500, "JPY"), (20, "EUR"), (500, "JPY")])
    '10,000 JPY and 20.00 EUR'
    """
    totals: dict[str | None, float] = {}
    for amount, currency in amounts:
        totals[currency] = totals.get(currency, 0) + amount
    shown = [money(total, currency) for currency, total in totals.items()]
    if len(shown) > _MOST_SUMS:
        shown[_MOST_SUMS - 1 :] = [f"sums in {len(shown) - _MOST_SUMS + 1} other currencies"]
    return listed(shown)


def roughly(expected: float) -> str:
    """A usual count."""
    if expected < 0.05:
        return "none"
    return f"{int(expected)} or {int(expected) + 1}" if expected < 5 else f"about {expected:,.0f}"


def listed(names: Sequence[str], most: int = 5) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def receivers(funds: Mapping[str, Any]) -> list[tuple[str | None, float]]:
    """Who got the most of an alert's `funds`, and how much. None stands for all the others."""
    named = [(move["to"], move["amount"]) for move in funds["moved_on"][:_MOST_RECEIVERS]]
    rest = funds["received"] - funds["remaining"] - sum(amount for _, amount in named)
    return [*named, (None, rest)] if len(funds["moved_on"]) > len(named) and rest > 0 else named


def whereabouts(funds: Mapping[str, Any], currency: str | None, has: str = "has") -> str:
    """An alert's `funds` in a sentence, in the tense of `has`."""
    received, remaining = (about(funds[part], currency) for part in ("received", "remaining"))
    if funds["remaining"] >= funds["received"]:
        return f"{funds['account']} still {has} all {received}"
    left = remaining if funds["remaining"] else "none"
    moves = [f"{about(paid, currency)} to {name or 'others'}" for name, paid in receivers(funds)]
    text = f"{funds['account']} {has} {left} left of {received}"
    return f"{text}, and {has} paid {listed(moves)}" if moves else text


def likelihood(one_in: int | None, probability: float | None = None) -> str:
    """An alert's `probability` if it has one, else its `one_in`, or else nothing.

    >>> likelihood(40_000), likelihood(2_500_000), likelihood(None)
    ('1 in 40,000', '1 in 2.5 million', '')
    >>> likelihood(40_000, 0.87), likelihood(None, 0.9999)
    ('87% likely fraud', 'over 99% likely fraud')
    """
    if probability is not None:
        share = f"{min(max(probability, 0.01), 0.99):.0%} likely fraud"
        return "over " * (probability > 0.99) + "under " * (probability < 0.01) + share
    if one_in is None:
        return ""
    return f"1 in {one_in:,}" if one_in < 10**6 else f"1 in {one_in / 10**6:,g} million"
