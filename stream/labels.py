"""Labels, held back until the window from which they may be known."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.group import ALONE, Group
from eddywatch.stream.keys import payment_key
from eddywatch.stream.state import State
from eddywatch.stream.tensors import run_starts
from eddywatch.stream.transactions import NO_TIME, Transactions, Window

FRAUD_MEMORY = 1000
"""The windows for which known fraud is remembered, at the least."""


def known_us(transactions: Transactions, delay_us: int) -> NDArray[np.int64]:
    """When each row's label becomes known: at its `label_ts`, or else after the delay."""
    stated_us = transactions["label_ts_us"]
    return np.where(stated_us == NO_TIME, transactions["ts_us"] + delay_us, stated_us)


@dataclass(frozen=True)
class Labels:
    """What was found out about some transactions, and when."""

    ids: NDArray[np.int64]
    ends: NDArray[np.int64]
    """[2, n]: the keys of the sender and the receiver."""

    fraud: NDArray[np.bool_]
    known_us: NDArray[np.int64]

    @property
    def payment_keys(self) -> NDArray[np.int64]:
        return payment_key(self.ids, *self.ends)

    @classmethod
    def none(cls) -> Self:
        nothing = np.zeros(0, np.int64)
        return cls(nothing, nothing.reshape(2, 0), nothing.astype(bool), nothing)

    @classmethod
    def of_history(
        cls, window: Window, window_us: int, delay_us: int, group: Group = ALONE
    ) -> Self:
        """The fraud among a window's own rows. None of it is known before the next window.

        Only fraud moves a feature: a transaction that was found clean and one that nobody looked
        at are the same to the graph, as they must be where only chargebacks are reported.
        """
        fraud = window.transactions.take(window.transactions["label"] == 1)
        known = np.maximum(known_us(fraud, delay_us), window.index * window_us)
        keys = (fraud[name] for name in ("id_key", "src_key", "dst_key"))
        rows = np.hstack(group.all(np.stack([*keys, known])))
        rows = rows[:, np.lexsort(rows)]  # of one payment's two rows, the same one always counts
        return cls(rows[0], rows[1:3], np.ones(rows.shape[1], bool), rows[3])


@dataclass(frozen=True)
class Verdict:
    """An analyst's word on an alert."""

    alert_id: str
    fraud: bool
    known_us: int
    position: str
    """Where it was read, for the reject if there is no such alert."""


@dataclass(frozen=True)
class FraudChanges:
    """Fraud that was found, or an earlier finding withdrawn."""

    ends: Tensor
    sign: Tensor
    """+1 for a finding, -1 for a withdrawal."""

    age: Tensor
    """Windows since the finding began to count."""

    def __getitem__(self, chosen: Tensor) -> "FraudChanges":
        return FraudChanges(self.ends[:, chosen], self.sign[chosen], self.age[chosen])


class LabelQueue:
    """Labels that are not yet known, and a ledger through which a later one replaces the first."""

    def __init__(self, window_us: int, device: torch.device) -> None:
        self._window_us = window_us
        self._waiting = torch.zeros(5, 0, dtype=torch.int64, device=device)
        blank = {"fraud": torch.tensor(0), "since": torch.tensor(0), "ends": torch.tensor([0, 0])}
        self._ledger = ExpiringTable(blank, device)

    def add(self, labels: Labels) -> None:
        if len(labels.ids):
            columns = np.vstack([labels.known_us, labels.payment_keys, labels.fraud, labels.ends])
            arrived = torch.from_numpy(columns).to(self._waiting.device)
            self._waiting = torch.cat([self._waiting, arrived], 1)

    def release(self, now: int) -> FraudChanges | None:
        """What the labels known before window `now` began have changed, if anything."""
        if not self._waiting.numel() or not (due := self._waiting[0] < now * self._window_us).any():
            return None
        labels, self._waiting = self._waiting[:, due], self._waiting[:, ~due]
        labels = labels[:, labels[0].argsort(stable=True).flip(0)]
        labels = labels[:, labels[1].argsort(stable=True)]
        latest = labels[:, run_starts(labels[1])]
        changed = latest[2] != self._ledger["fraud"][self._ledger.find(latest[1], now)]
        return self._enter(latest[:, changed], now)

    def state(self) -> State:
        return {"queue": self._waiting, "ledger": self._ledger.state()}

    def restore(self, state: State) -> None:
        state = state if "queue" in state else _from_format_1(state)
        self._waiting = state["queue"].to(self._waiting.device)
        self._ledger.restore(state["ledger"])

    def _enter(self, labels: Tensor, now: int) -> FraudChanges:
        known_us, keys, fraud, ends = labels[0], labels[1], labels[2], labels[3:]
        rows, found = self._ledger.claim(keys, now, now + FRAUD_MEMORY), fraud == 1
        self._ledger["fraud"][rows] = fraud
        self._ledger["since"][rows[found]] = known_us[found] // self._window_us + 1
        self._ledger["ends"][rows[found]] = ends.T[found]
        age = now - self._ledger["since"][rows]
        return FraudChanges(self._ledger["ends"][rows].T, 2.0 * fraud - 1, age)


def _from_format_1(state: State) -> State:
    """It told payments apart by their ids alone."""
    queue, ledger = state["waiting"].clone(), state["ledger"]
    queue[1] = payment_key(queue[1], queue[3], queue[4])
    keys, order = payment_key(ledger["keys"], *ledger["ends"].T).sort()
    rows = {name: column[order] for name, column in ledger.items()}
    return {"queue": queue, "ledger": rows | {"keys": keys}}
