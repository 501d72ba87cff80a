"""Finds each amount's currency, and the size of its minor unit."""

from collections.abc import Sequence
from typing import Any

from eddywatch.stream.currencies import EXPONENTS, currency_of, may_stand_for
from eddywatch.stream.reading.amounts import Money
from eddywatch.stream.reading.rejects import NeedsSetting, needs_setting
from eddywatch.stream.reading.texts import EntityParser

MINOR_UNITS = {code: 10**exponent for code, exponent in EXPONENTS.items()}
"""How many of each currency's minor unit make one of its major unit."""


def currencies_of(
    named: Sequence[Any], amounts: Sequence[Any], usual: str | None
) -> Sequence[str | None]:
    """Each record's currency: its field's, or else the one in its amount, or else the usual one.

    Args:
        named: The raw values of the currency's field.
        amounts: The parsed amounts, or nothing if none of them is `Money`.
        usual: The currency of amounts that name none, or only a sign that it shares.
    """
    texts = EntityParser().read_all(named)
    names = {text: text and currency_of(text) for text in set(texts)}
    currencies = list(map(names.__getitem__, texts))
    if amounts:
        currencies = [
            currency or (amount.currency if type(amount) is Money else None)
            for currency, amount in zip(currencies, amounts, strict=True)
        ]
    if usual:
        meant = {each: usual for each in set(currencies) if not each or may_stand_for(each, usual)}
        currencies = list(map(meant.get, currencies, currencies))
    return currencies


def without_minor_unit(currency: str | None) -> NeedsSetting:
    """The reject of an amount in minor units of this currency, which ISO 4217 gives none."""
    way_out = "--minor-units needs one, so give --currency its field, or a code such as EUR"
    return needs_setting(
        "bad_currency", "an ISO 4217 currency with a minor unit", currency, way_out
    )
