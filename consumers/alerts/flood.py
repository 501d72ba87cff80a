"""The bound on the work that --alert-threshold can cause."""

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import ArrivalCandidates, WindowCandidates
from eddywatch.stream.state import State
from eddywatch.stream.store.store import BLOCK
from eddywatch.stream.times import SECOND_US

MOST_A_WINDOW, MOST_A_SECOND = 1000, 50
"""Alerts in each pass. One takes about a millisecond, so these keep a pass to a second or two,
and to a small part of a short window."""

FURTHER_SHARE = 0.005
"""Of its transactions, a pass may alert on this share besides. That costs about as much as scoring
them, and a large stream's usual alerts are then no flood."""


class FloodLimit:
    """A limit on each pass's alerts under --alert-threshold, far above what analysts can review.

    It counts transactions, and never the time that they took. So the same stream gives the same
    alerts on any machine, however it is cut into batches.
    """

    def __init__(self, window_us: int) -> None:
        self._most = max(min(MOST_A_WINDOW, MOST_A_SECOND * window_us // SECOND_US), 1)
        self._left, self._block = self._most, 0  # for arrivals, as of this block of the store

    def take_arrivals(self, candidates: ArrivalCandidates, chosen: NDArray[np.bool_]) -> list[int]:
        """The first of these rows, for as many as there is room. They use it up."""
        block = int(candidates.batch.numbers[0] - 1) // BLOCK  # a batch lies within one
        earned = max(block - self._block, 0) * round(FURTHER_SHARE * BLOCK)
        room = min(self._left + earned, self._most)
        rows = np.flatnonzero(chosen)[:room].tolist()
        self._left, self._block = room - len(rows), block
        return rows

    def of_window(self, candidates: WindowCandidates, chosen: NDArray[np.bool_]) -> list[int]:
        """Those of these rows that there is room for. Each account's strongest comes before any
        account's second, so that one account's flood hides no other fraud."""
        rows = candidates.strongest_first(chosen)
        room = self._most + int(FURTHER_SHARE * len(candidates.batch))
        if len(rows) > room:
            turns = np.maximum(*map(times_seen_before, candidates.ends[:, rows]))
            rows = rows[np.sort(turns.argsort(kind="stable")[:room])]
        return rows.tolist()

    def refill(self) -> None:
        """When a window has been decided."""
        self._left = self._most

    def state(self) -> State:
        return {"used": self._most - self._left, "block": self._block}

    def restore(self, state: State) -> None:
        self._left, self._block = self._most - state["used"], state["block"]


def times_seen_before(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    order, times = keys.argsort(kind="stable"), np.empty_like(keys)
    times[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return times
