"""The features of a transaction's attributes, entities and failure, as they are when it arrives.

A batch has an array [rows, features] for each such column. They are in natural units, and NaN
where the value is missing or the figure is unknown. "The account" is the sender.

>>> names_of("entity.device")[:2], names_of("failed")[0]
(('is_new', 'uses'), 'failed')
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY

Profiles: TypeAlias = Mapping[str, NDArray[np.float32]]
"""[rows, features] by the column's name."""

FAILED = "failed"

COMPANIONS = 7
"""Of the other accounts on an entity, the latest so many can be named."""

_OF_HABIT = (
    "is_new",  # 1 if the account has used other values, and this is none of its most used
    "uses",  # the account's earlier payments with this value, halving in a month
    "share",  # their share of all its payments with a value
    "streak",  # its latest payments in a row that had one value, before this one
    "is_change",  # 1 if that value was another
    "known_for_s",  # the time since the account first used this value, up to a month
    "unused_for_s",  # and since it last did
    "variety",  # the values that it is known to have used, up to `habits.SLOTS`
    "novelty",  # the share of its payments that brought a new value
    "stream_share",  # the value's share of the whole stream, before this payment
    "amount_for_value",  # the z-score of the log amount, among all payments with this value
)
_OF_LABELS = (
    "known_fraud",  # the payments with this value that are known to be fraud, halving in a month
    "fraud_share",
)
_OF_ATTRIBUTE = (
    "code",  # a hash of the value between 0 and 1, by which trees tell categories apart
    "is_measure",  # 1 if its category is not the value itself, but its power of two
    "number",  # the value, if it is a number
    "number_for_account",  # the z-score of its asinh, among the account's earlier ones
    "number_change",  # its asinh less that of the account's previous one
    "amount_over_number",  # the log of the ratio, as of a payment to a balance
)
_OF_ENTITY = (
    "accounts",  # those that have used it, this one too, halving in a horizon without use
    "new_accounts_1h",  # those that began to use it, halving in this time
    "new_accounts_1d",
    "new_accounts",  # those that began to use it within the horizon
    "new_accounts_share",  # of all times that an account began to use one, those with so many
    "age_s",  # the time since anyone first used it, up to a month
    "failures_1h",  # the attempts with it that failed, this one too
    "receiver_uses",  # the receiver's own payments with it
    "receiver_accounts",  # `accounts` of the entity that the receiver last paid with
)
_OF_FAILURE = (
    FAILED,
    "is_retry",  # 1 if the sender's previous attempt failed, and was to this receiver
    # Each party's failed attempts, this one too, and their share of its attempts.
    *(
        f"{party}_{name}"
        for party in ("sender", "receiver")
        for name in ("failures_1h", "failures_1d", "failure_share_1h", "failure_share_30d")
    ),
)

_NAMES = {
    ATTRIBUTE: (*_OF_HABIT, *_OF_ATTRIBUTE, *_OF_LABELS),
    ENTITY: (*_OF_HABIT, *_OF_ENTITY, *_OF_LABELS),
    FAILED: _OF_FAILURE,
}

KNOWN_FRAUD = frozenset(_OF_LABELS)
"""Those that come from labels. They are last, so that the others are one slice."""

ATTRIBUTE_FEATURES = np.dtype([(name, "f4") for name in _NAMES[ATTRIBUTE]])
FAILURE_FEATURES = np.dtype([(name, "f4") for name in _NAMES[FAILED]])
ENTITY_FEATURES = np.dtype(
    [*((name, "f4") for name in _NAMES[ENTITY]), ("companions", "f4", COMPANIONS)]
)
"""`companions` are no features. Each is the distance in the log back to the first payment with
this entity of another of the `new_accounts`, or NaN."""

KINDS = tuple(_NAMES)
_TYPES = {ATTRIBUTE: ATTRIBUTE_FEATURES, ENTITY: ENTITY_FEATURES, FAILED: FAILURE_FEATURES}


@lru_cache
def kind_of(column: str) -> str:
    """`ATTRIBUTE`, `ENTITY` or `FAILED`."""
    return next(kind for kind in KINDS if column.startswith(kind))


def field_of(column: str) -> str:
    """The user's own name for it."""
    return column.removeprefix(kind_of(column)) or column


def names_of(column: str) -> tuple[str, ...]:
    """The names of its features, which are the first columns of its array."""
    return _NAMES[kind_of(column)]


def unknown(column: str, rows: int) -> NDArray[np.float32]:
    """Its array for so many rows, all NaN."""
    return np.full((rows, _TYPES[kind_of(column)].itemsize // 4), np.nan, np.float32)


def as_records(column: str, values: NDArray[np.float32]) -> NDArray[np.void]:
    """A view of its array, or of one row, with the features as fields."""
    return values.view(_TYPES[kind_of(column)])[..., 0]


def places(column: str, names: Iterable[str]) -> list[int]:
    """Where these features stand in its array."""
    return [*map(names_of(column).index, names)]
