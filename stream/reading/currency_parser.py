"""Finds each amount's currency, and turns minor units into major ones."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.currencies import EXPONENTS, currency_of, may_stand_for
from eddywatch.stream.reading.amounts import Money
from eddywatch.stream.reading.cells import Column, as_list, map_distinct
from eddywatch.stream.reading.rejects import NeedsSetting, needs_setting
from eddywatch.stream.reading.texts import EntityParser

_MINOR_UNITS: dict[str | None, int] = {code: 10**places for code, places in EXPONENTS.items()}


def currencies_of(named: Column, amounts: Sequence[Any], usual: str | None) -> Sequence[str | None]:
    """Each record's currency: its field's, or else the one in its amount, or else the usual one.

    Args:
        named: The raw values of the currency's field.
        amounts: The parsed amounts, or nothing if none of them is `Money`.
        usual: The currency of amounts that name none, or only a sign that it shares.
    """
    if not (amounts or usual) and isinstance(named, list) and named.count(None) == len(named):
        return named
    texts = EntityParser().read_column(named)
    currencies = as_list(map_distinct(lambda text: text and currency_of(text), texts))
    if amounts:
        currencies = [
            currency or (amount.currency if type(amount) is Money else None)
            for currency, amount in zip(currencies, amounts, strict=True)
        ]
    if usual:
        meant = {each: usual for each in set(currencies) if not each or may_stand_for(each, usual)}
        currencies = list(map(meant.get, currencies, currencies))
    return currencies


def without_minor_unit(
    currencies: Sequence[str | None], amounts: Sequence[float | None]
) -> dict[int, NeedsSetting]:
    """The rows whose amounts cannot be read as minor units, since ISO 4217 gives them none."""
    if not amounts or _MINOR_UNITS.keys() >= set(currencies):
        return {}
    expected = "an ISO 4217 currency with a minor unit"
    way_out = "--minor-units needs one, so give --currency its field, or a code such as EUR"
    return {
        row: needs_setting("bad_currency", expected, currency, way_out)
        for row, (currency, amount) in enumerate(zip(currencies, amounts, strict=True))
        if currency not in _MINOR_UNITS and amount and not math.isnan(amount)
    }


def in_major_units(
    amounts: NDArray[np.float64], currencies: Sequence[str | None]
) -> NDArray[np.float64]:
    return amounts / np.fromiter(map(_MINOR_UNITS.get, currencies, repeat(1)), np.float64)
