"""The profile of an attribute: a field that describes a transaction, by a category or a number."""

import math

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import in_place, inlined
from eddywatch.stream.store.edge import original_of
from eddywatch.stream.store.profiles.fading import moments, z_score
from eddywatch.stream.store.profiles.habits import HABITS, record_use
from eddywatch.stream.store.profiles.usage import FIELD, USAGE, Moment, claim_value, record_usage
from eddywatch.stream.store.profiles.values import MISSING, Values, mixed
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.table import Table, claim, look_ahead

OF_FIELD = [*FIELD, ("numbers", "f8"), ("fractions", "f8")]
OF_ACCOUNT = [*HABITS, ("number", "f4"), ("numbers", moments("f4"))]
OF_VALUE = USAGE

_FRACTIONS = 0.1  # of a measure's numbers, at the least. A code has none.


@in_place
def record_attribute(
    fields: Records,
    accounts: Table,
    values: Table,
    column: Values,
    edges: Records,
    ends: NDArray[np.int64],
    log_amounts: NDArray[np.float32],
    moment: Moment,
    features: Records,
) -> None:
    """Takes in a column, and writes its features. A measure's keys become its classes'.

    `ends` [2, rows] are the edges' own.
    """
    field, keys = fields[0], column.keys
    for row in range(len(edges)):
        look_ahead(accounts, ends[0], row)
        if keys[row] == MISSING:
            continue
        edge, own, number = edges[row], features[row], column.numbers[row]
        own.is_measure = _is_measure(field, number)
        if own.is_measure:
            keys[row] = mixed(math.frexp(1 + abs(number))[1], -1 if number < 0 else -2)
        habits = claim(accounts, edge.ends[0], edge.ts_us, moment.accounts_until_us)
        share_left = record_use(habits, keys[row], edge.ts_us, moment.pace, own)
        value = claim_value(values, keys[row], edge.ts_us, moment)
        record_usage(field, value, edge, log_amounts[row], moment.pace, own)
        own.code = (keys[row] >> 40 & 0xFFFFFF) / 2**24
        if not math.isnan(number):
            own.number, size = number, math.asinh(number)
            own.number_change = size - habits.number if habits.numbers.count else math.nan
            own.number_for_account = z_score(habits.numbers, share_left, size, True)
            own.amount_over_number = math.log((1 + abs(original_of(edge))) / (1 + abs(number)))
            habits.number = size


@inlined
def _is_measure(field: Record, number: float) -> bool:
    """Whether this is a number such as a balance, whose class is its power of two.

    A field of whole numbers may hold codes, so each of those is a category of its own.
    """
    if math.isnan(number):
        return False
    field.numbers += 1
    field.fractions += number != np.floor(number)
    return bool(field.fractions > _FRACTIONS * field.numbers)
