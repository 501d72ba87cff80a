"""What the whole stream is used to in one field, and in each of its values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.store.profiles.fading import MONTH_S, left, moments, pause_s, z_score
from eddywatch.stream.store.profiles.values import MISSING
from eddywatch.stream.store.records import Record
from eddywatch.stream.store.table import Table, claim
from eddywatch.stream.times import NEVER, SECOND_US

FIELD = [("last_us", "i8"), ("uses", "f8")]
"""What is kept of a field as a whole."""

USAGE = [("uses", "f8"), ("amounts", moments("f8")), ("fraud_us", "i8"), ("fraud", "f8")]
"""And of each value. Its known fraud stands as of the latest finding."""

_NO_FRAUD = 1e-9  # a finding that was withdrawn may leave a rounding error


class Moment(NamedTuple):
    """The store's times, for one piece."""

    pace: float
    horizon_s: float
    accounts_until_us: int
    once_until_us: int
    """A value that has come only once, as a session's id does, is kept for the horizon."""

    values_until_us: int


@inlined
def claim_value(values: Table, key: int, ts_us: int, moment: Moment) -> Record:
    value = claim(values, key, ts_us, moment.once_until_us)
    if value.last_us != NEVER:
        value.expires_us = max(value.expires_us, moment.values_until_us)
    return value


@inlined
def record_usage(
    field: Record, value: Record, edge: Record, log_amount: float, pace: float, own: Record
) -> float:
    """Writes the features of a value's use in the stream, and then counts this use.

    Returns:
        The time since the value's last use.
    """
    pause = pause_s(value, edge.ts_us)
    share_left = left(pause, pace * MONTH_S)
    uses = value.uses * share_left
    total = field.uses * left(pause_s(field, edge.ts_us), pace * MONTH_S)
    own.stream_share = uses / (total + 1)
    own.amount_for_value = z_score(value.amounts, share_left, log_amount, not edge.failed)
    own.known_fraud = value.fraud and value.fraud * _left(value.last_us - value.fraud_us, pace)
    own.fraud_share = own.known_fraud / (uses + 1)
    value.uses, field.uses = uses + 1, total + 1
    return pause


@compiled
def record_fraud(
    values: Table,
    keys: NDArray[np.int64],
    signs: NDArray[np.float32],
    since_us: NDArray[np.int64],
    now_us: int,
    until_us: int,
    pace: float,
) -> None:
    """Adds findings of fraud to these values, or with a sign of -1 withdraws them."""
    for row in range(len(keys)):
        if keys[row] != MISSING:
            value = claim(values, keys[row], now_us, until_us)
            before_us = value.fraud_us if value.fraud else since_us[row]
            value.fraud_us = max(before_us, since_us[row])
            fraud = value.fraud * _left(value.fraud_us - before_us, pace)
            fraud += signs[row] * _left(value.fraud_us - since_us[row], pace)
            value.fraud = fraud if fraud > _NO_FRAUD else 0


@inlined
def _left(elapsed_us: int, pace: float) -> float:
    return left(max(elapsed_us, 0) / SECOND_US, pace * MONTH_S)
