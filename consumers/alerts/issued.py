"""The ids of the alerts that have gone out, so that none goes out twice."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions

CAPACITY = 1_000_000
"""Alerts, at 16 bytes each: those of a billion transactions at the default budget."""

_MOST_RECENT = 4096
"""New ids wait in a dictionary, since to insert one into the arrays moves them all."""


class Issued(NamedTuple):
    """An alert as the journal records it."""

    alert_id: str
    payment_key: int
    ts_us: int
    """The transaction's time."""

    stage: str
    """The alert's, or a `released_stage` if it had been held back."""


def released_stage(held_until: str) -> str:
    """It tells in which window's decision the alert went out."""
    return f"released {held_until}"


def issued(alerts: Sequence[dict[str, Any]]) -> list[Issued]:
    if not alerts:
        return []
    paid = Transactions.from_records([alert["transaction"] for alert in alerts])
    ids = [alert["alert_id"] for alert in alerts]
    stages = [released_stage(e["held_until"]) if "held_until" in e else e["stage"] for e in alerts]
    return list(map(Issued, ids, paid.payment_keys.tolist(), paid["ts_us"].tolist(), stages))


class IssuedAlerts:
    """A set of alert ids. A payment that is sent again after the graph has forgotten it is scored
    again, and this keeps it from alerting again.

    Past its capacity it drops the alerts on the oldest transactions, and from then on no
    transaction that old may alert.
    """

    def __init__(self) -> None:
        self._ids = np.zeros(0, np.uint64)  # in order
        self._ts_us = np.zeros(0, np.int64)
        self._recent: dict[int, int] = {}
        self._dropped_until_us = NEVER

    def may_have(self, alert_id: str, ts_us: int) -> bool:
        at = bisect_left(ids := self._ids.data, short := _shortened(alert_id))
        is_known = short in self._recent or short in ids[at : at + 1]
        return is_known or ts_us <= self._dropped_until_us

    def add(self, alerts: Iterable[tuple[str, int]]) -> None:
        """Takes each alert's id, and its transaction's time."""
        new = {_shortened(id): ts_us for id, ts_us in alerts if not self.may_have(id, ts_us)}
        self._recent |= new
        if len(self._ids) + len(self._recent) > CAPACITY:
            self._drop_oldest()
        elif len(self._recent) > _MOST_RECENT:
            self._merge()

    def state(self) -> State:
        self._merge()
        return {"ids": self._ids, "ts_us": self._ts_us, "dropped": self._dropped_until_us}

    def restore(self, state: State) -> None:
        self._ids, self._ts_us = state["ids"], state["ts_us"]
        self._dropped_until_us = state["dropped"]
        self._recent = {}

    def _merge(self) -> None:
        if self._recent:
            ids, ts_us = zip(*sorted(self._recent.items()), strict=True)
            places, self._recent = self._ids.searchsorted(new := np.array(ids, np.uint64)), {}
            self._ids = np.insert(self._ids, places, new)
            self._ts_us = np.insert(self._ts_us, places, ts_us)

    def _drop_oldest(self) -> None:
        """A hundredth more than it must, so that it need not for a while."""
        self._merge()
        last = -(CAPACITY - CAPACITY // 100) - 1
        self._dropped_until_us = int(np.partition(self._ts_us, last)[last])
        kept = self._ts_us > self._dropped_until_us
        self._ids, self._ts_us = self._ids[kept], self._ts_us[kept]


def _shortened(alert_id: str) -> int:
    return int(alert_id[:16], 16)
