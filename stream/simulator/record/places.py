"""The countries that payments come from, their currencies, and a file of the rates."""

from itertools import count, islice
from typing import BinaryIO, NamedTuple

import numpy as np

from eddywatch.stream.io.lines import bounded_lines
from eddywatch.stream.simulator.payments import Floats, Ints


class Currency(NamedTuple):
    code: str
    rate: float
    """One unit's usual worth in euros."""

    decimals: int = 2


CURRENCIES = (
    Currency("EUR", 1),
    Currency("USD", 0.92),
    Currency("GBP", 1.18),
    Currency("CHF", 1.05),
    Currency("PLN", 0.23),
    Currency("HUF", 0.0025),
    Currency("TRY", 0.027),
    Currency("JPY", 0.0061, decimals=0),
)
"""The first is the town's own."""


class Country(NamedTuple):
    code: str
    currency: str
    """The one that a visitor from the town pays in."""

    honest_weight: float
    fraud_weight: float


COUNTRIES = (
    Country("DE", "EUR", 0, 0),
    Country("AT", "EUR", 14, 2),
    Country("ES", "EUR", 14, 5),
    Country("IT", "EUR", 12, 4),
    Country("FR", "EUR", 10, 5),
    Country("NL", "EUR", 10, 10),
    Country("PL", "PLN", 8, 6),
    Country("TR", "TRY", 8, 6),
    Country("CH", "CHF", 7, 2),
    Country("GB", "GBP", 6, 10),
    Country("US", "USD", 5, 12),
    Country("HU", "HUF", 3, 3),
    Country("RO", "EUR", 2, 5),
    Country("JP", "JPY", 1.5, 1),
    Country("BR", "USD", 1, 4),
    Country("VN", "USD", 1, 4),
    Country("NG", "USD", 0.5, 4),
)
"""The first is the town's own. The weights say who goes abroad where, and are invented."""

HOME = 0
HONEST_WEIGHTS = [each.honest_weight for each in COUNTRIES]
FRAUD_WEIGHTS = [each.fraud_weight for each in COUNTRIES]
COUNTRY_CODES, CURRENCY_CODES = [c.code for c in COUNTRIES], [c.code for c in CURRENCIES]
CURRENCY_OF = np.array([CURRENCY_CODES.index(each.currency) for each in COUNTRIES])


def rates_on(day: int) -> Floats:
    """Each currency's worth in euros on this day. It swings by 3% either way, over months."""
    swing = 1 + 0.03 * np.sin(day / 40 + np.arange(len(CURRENCIES)))
    swing[HOME] = 1
    return (swing * [each.rate for each in CURRENCIES]).round(7)


def rates_file(days: range) -> str:
    """The rates of these days, as `--rates` reads them."""
    rows = (
        f"{currency.code},{rate},{np.datetime64(day, 'D')}\n"
        for day in days
        for currency, rate in zip(CURRENCIES, rates_on(day).tolist(), strict=True)
    )
    return "currency,rate,date\n" + "".join(rows)


def is_rates_file(file: BinaryIO, first_day: int) -> bool:
    """Whether it is exactly what `rates_file` gives for some days from this one."""
    lines = bounded_lines(file)
    header = next(lines, b"")
    for day in count(first_day):
        rows = b"".join(islice(lines, len(CURRENCIES)))
        if header + rows != rates_file(range(day, day + 1)).encode():
            break
    return day > first_day and not rows


def in_currency(cents: Ints, currency: Ints, day: int) -> Floats:
    """Euro cents as amounts of these currencies, each at least its smallest coin."""
    coins = 10.0 ** np.array([each.decimals for each in CURRENCIES])[currency]
    return np.maximum(np.rint(cents / 100 / rates_on(day)[currency] * coins), 1) / coins
