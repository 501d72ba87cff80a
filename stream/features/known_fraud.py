"""The ledger of known fraud, through which a later label replaces an earlier one."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.labels import Labels, matures_in
from eddywatch.stream.state import State

FRAUD_MEMORY = 1000
"""The windows for which known fraud is remembered, at the least."""


@dataclass(frozen=True)
class FraudChanges:
    """Fraud that was found, or an earlier finding that was withdrawn."""

    ends: Tensor
    """[2, n]: the keys of the sender and the receiver."""

    sign: Tensor
    """+1 for a finding, -1 for a withdrawal."""

    age: Tensor
    """Windows since the finding began to count."""

    def __getitem__(self, chosen: Tensor) -> "FraudChanges":
        return FraudChanges(self.ends[:, chosen], self.sign[chosen], self.age[chosen])


class FraudLedger:
    """A table of the payments that are, or once were, labelled as fraud."""

    def __init__(self, window_us: int, device: torch.device) -> None:
        self._window_us, self._device = window_us, device
        blank = {"fraud": torch.tensor(0), "since": torch.tensor(0), "ends": torch.tensor([0, 0])}
        self._table = ExpiringTable(blank, device)

    def enter(self, labels: Labels, now: int) -> FraudChanges:
        """Takes matured labels, of which each payment's latest counts, and says what changed."""
        labels = labels.take(labels.known_us.argsort(kind="stable")[::-1])
        payment_keys, latest = np.unique(labels.payment_keys, return_index=True)
        labels = labels.take(latest)
        columns = payment_keys, labels.fraud, matures_in(labels.known_us, self._window_us)
        keys, fraud, since, ends = (
            torch.tensor(each, device=self._device) for each in (*columns, labels.ends.T)
        )
        table = self._table
        changed = fraud != table["fraud"][table.find(keys, now)].bool()
        keys, fraud, since, ends = (each[changed] for each in (keys, fraud, since, ends))
        rows = table.claim(keys, now, now + FRAUD_MEMORY)
        table["fraud"][rows] = fraud.long()
        table["since"][rows[fraud]], table["ends"][rows[fraud]] = since[fraud], ends[fraud]
        return FraudChanges(table["ends"][rows].T, 2.0 * fraud - 1, now - table["since"][rows])

    def state(self) -> State:
        return self._table.state()

    def restore(self, state: State) -> None:
        self._table.restore(state)
