"""One scale for the statistics of amounts in different units, where no rate relates them.

Each unit's amounts are multiplied so that their geometric mean becomes the stream's. With n the
number of a unit's amounts so far, and m the mean of their logarithms,

    log(scale) = Σ n² m / Σ n² - m

So a stream in one unit has the scale 1, and the main unit of any other stays near that. No unit is
singled out, so stores that begin at different places in one stream soon agree.

While a stream has named only one currency, an amount that names none is in that one, as where only
some amounts have their sign. It is not if the currency's numbers are of another size, as are yen
among euros.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import LARGEST_AMOUNT
from eddywatch.stream.money import NEAR_THE_DOLLAR, currencies_in, units_in
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.transactions import Transactions, keys_of

UNIT = np.dtype([("code", "i8"), ("count", "f8"), ("log_sum", "f8")], align=True)

MOST_UNITS = 256
"""More than ISO 4217 has. Past it, the rarest gives way."""

_UNNAMED, _UNNAMED_BASE = (
    1,
    2,
)  # the units of amounts with no currency: among several, and with rates
_ALIKE = math.log(10)  # of two units' typical amounts
_MOST_LOG_SCALE = 40.0  # so that a scale fits in single precision


def codes_of(currencies: Sequence[str]) -> NDArray[np.int32]:
    """What edges know these by. No currency has the code 0."""
    return keys_of(currencies).astype(np.int32) * np.array([*map(bool, currencies)], bool)


_OF_DOLLARS = (*codes_of(NEAR_THE_DOLLAR),)


def record_money(edges: Records, transactions: Transactions, units: Records) -> Records:
    """Writes the amounts of new edges, and gives the table of `units` that has taken them in."""
    edges["amount"] = transactions["amount"]
    if "failed" in transactions:
        edges["failed"] = transactions.failed
    if "currency" in transactions or "base_currency" in transactions:
        currencies, places = units_in(transactions)
        edges["unit"] = edges["currency"] = unit = codes_of(currencies)[places]
    if "base_currency" in transactions and "original_amount" in transactions:
        currencies, places = currencies_in(transactions)
        own = codes_of(currencies)[places]
        edges["currency"] = np.where(own != 0, own, unit)
        edges["unit"] = np.where(unit != 0, unit, _UNNAMED_BASE)
        edges["original"] = np.nan_to_num(transactions["original_amount"])
    _record_scales(edges, units := units.view(np.uint8).copy().view(UNIT))
    return units


def with_scales(transactions: Transactions, edges: Records) -> Transactions:
    """With their edges' scales as a column, unless that would say nothing."""
    scales = edges["scale"]
    if "scale" in transactions or np.count_nonzero(scales != 1):
        return transactions.with_columns(scale=scales.astype(np.float64))
    return transactions


@compiled
def _record_scales(edges: Records, units: Records) -> None:
    """An attempt that failed is put on the scale, and does not move it."""
    for row in range(len(edges)):
        edge = edges[row]
        edge.scale = 1
        if abs(edge.amount) > 0:
            edge.amount = min(max(edge.amount, -LARGEST_AMOUNT), LARGEST_AMOUNT)
            if not edge.failed:
                _learn(units[_place_of(edge.unit, units)], edge)
            if units[1].count or units[0].code != edge.unit:
                _relate(edge, units)


@compiled
def _relate(edge: Record, units: Records) -> None:
    """Writes the scale of an edge in a stream that has more than its own unit."""
    named, are_several = edge.unit, False
    for place in range(len(units)):
        if not units[place].count:
            break
        code = np.int32(units[place].code)
        are_several |= code != 0 and named != 0 and code != named
        named = named if named else code
    if are_several or _differs_from_unnamed(named, edge, units):
        edge.scale = min(_scale(edge, units), LARGEST_AMOUNT / abs(edge.amount))
        edge.unit = edge.unit if edge.unit else _UNNAMED
    elif not edge.unit:
        edge.unit = edge.currency = named


@compiled
def _differs_from_unnamed(named: int, edge: Record, units: Records) -> bool:
    """Whether the only currency that is named has amounts of another size than the rest."""
    gap = _log_mean(edge, named, units) - _log_mean(edge, 0, units)
    return bool(abs(gap) > _ALIKE and named not in _OF_DOLLARS)


@compiled
def _log_mean(edge: Record, code: int, units: Records) -> float:
    """Of a unit's amounts. If it has none, that of this edge."""
    own = units[_place_of(code, units)]
    is_known = own.code == code and own.count > 0
    return float(own.log_sum / own.count if is_known else math.log(abs(edge.amount)))


@inlined
def _place_of(code: int, units: Records) -> int:
    """The unit's own, or else the first that is free, or else the rarest's."""
    rarest = 0
    for place in range(len(units)):
        if units[place].code == code or not units[place].count:
            return place
        if units[place].count < units[rarest].count:
            rarest = place
    return rarest


@inlined
def _learn(own: Record, edge: Record) -> None:
    if own.code != edge.unit:
        own.code, own.count, own.log_sum = edge.unit, 0, 0
    own.count += 1
    own.log_sum += math.log(abs(edge.amount))


@compiled
def _scale(edge: Record, units: Records) -> float:
    total = weight = 0.0
    for place in range(len(units)):
        count = units[place].count
        if not count:
            break
        total, weight = total + count * units[place].log_sum, weight + count * count
    log_scale = total / weight - _log_mean(edge, edge.unit, units) if weight else 0.0
    return math.exp(min(max(log_scale, -_MOST_LOG_SCALE), _MOST_LOG_SCALE))
