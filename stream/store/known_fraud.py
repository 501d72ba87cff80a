"""The ledger of known fraud, through which a later label replaces an earlier one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled
from eddywatch.stream.keys import payment_key
from eddywatch.stream.labels import Labels, matures_in
from eddywatch.stream.store.table import Table, claim, find

FRAUD_MEMORY = 1000
"""The windows for which known fraud is remembered, at the least."""

FINDING = [("fraud", "?"), ("since", "i8")]
"""A row of the ledger, for a payment or an account that is, or once was, labelled as fraud."""


@dataclass(frozen=True)
class FraudChanges:
    """Fraud that was found, or an earlier finding that was withdrawn."""

    ends: NDArray[np.int64]
    """[2, n]: the keys of the sender and the receiver. A labelled account stands at both ends."""

    keys: NDArray[np.int64]
    """The payment's key, as in `Transactions.payment_keys`. An account's is no payment's."""

    sign: NDArray[np.float32]
    """+1 for a finding, -1 for a withdrawal."""

    since: NDArray[np.int64]
    """The window from which the finding counted."""

    due: NDArray[np.int64]
    """The window from which this change counts."""

    @classmethod
    def join(cls, parts: Sequence["FraudChanges"]) -> Self:
        nothing = np.zeros(0, np.int64)
        none = nothing.reshape(2, 0), nothing, nothing.astype(np.float32), nothing, nothing
        columns = zip(none, *(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(each, -1) for each in columns))

    @property
    def of_payments(self) -> Self:
        """Without those on accounts."""
        no_ids = np.full(len(self), Labels.NO_KEY)
        return self[self.keys != payment_key(no_ids, *self.ends)]

    def __len__(self) -> int:
        return len(self.sign)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Self:
        return type(self)(*(column.compress(chosen, -1) for column in vars(self).values()))


def enter(
    ledger: Table, labels: Labels, window_us: int, now_us: int, until_us: int
) -> FraudChanges:
    """Takes matured labels, of which the latest on each subject counts, and says what changed."""
    labels = labels.latest()
    keys, due = labels.payment_keys, matures_in(labels.known_us, window_us)
    sign, since = np.zeros(len(keys), np.float32), due.copy()
    _enter(ledger, keys, labels.fraud, now_us, until_us, sign, since)
    return FraudChanges(labels.ends, keys, sign, since, due)[sign != 0]


@compiled
def _enter(
    ledger: Table,
    keys: NDArray[np.int64],
    fraud: NDArray[np.bool_],
    now_us: int,
    until_us: int,
    sign: NDArray[np.float32],
    since: NDArray[np.int64],
) -> None:
    for row in range(len(keys)):
        if fraud[row] or find(ledger, keys[row]):
            finding = claim(ledger, keys[row], now_us, until_us)
            sign[row] = int(fraud[row]) - int(finding.fraud)
            if sign[row] > 0:
                finding.since = since[row]
            finding.fraud, since[row] = fraud[row], finding.since
