"""Each payment's sender and receiver by its id, for the labels that name only that."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions

MOST_SHARING = 64
"""An id that more payments than this share is not looked into, so that it costs no more."""

_RUN_ROWS = 1 << 19  # sorting a run holds up arrivals, and a look-up searches every run
_FEWEST_RUNS = 8  # a run expires as a whole, so its ids outlast their memory by up to an eighth


class Matches(NamedTuple):
    """The payments that have some ids."""

    asked: NDArray[np.int64]
    """[n]: for each payment, the position of its id among those that were asked for."""

    ends: NDArray[np.int64]
    """[2, n]: the keys of its sender and its receiver."""

    is_common: NDArray[np.bool_]
    """For each id, whether over `MOST_SHARING` payments have it. If so, some are left out."""


class _Run(NamedTuple):
    """Payments that expire together. It never changes."""

    keys: NDArray[np.int64]
    """[3, n]: of the ids, which ascend, of the senders and of the receivers."""

    end: int
    """How many payments had been added when it was sealed."""

    latest_us: int


class PaymentIds:
    """An expiring index of about `capacity` payments by their ids, at 24 bytes each.

    Every payment is added and few are looked up. So adding only appends, and `expire` seals what
    has been appended into a sorted run.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._runs = capacity, list[_Run]()
        self._unsorted, self._length = np.zeros((3, 0), np.int64), 0
        self._opened_us = self._latest_us = NEVER
        self.added = 0
        """The number of payments ever added."""

        self.shortfall_us = 0
        """How much too soon the last run went, for want of capacity."""

    def add(self, transactions: Transactions, latest_us: int) -> None:
        """Takes payments up to this time."""
        start, end = self._length, self._length + len(transactions)
        if end > self._unsorted.shape[1]:
            before, self._unsorted = self._unsorted, np.empty((3, 2 * end), np.int64)
            self._unsorted[:, :start] = before[:, :start]
        for row, column in enumerate(("id_key", "src_key", "dst_key")):
            self._unsorted[row, start:end] = transactions[column]
        self._length, self._latest_us = end, max(self._latest_us, latest_us)
        self.added += len(transactions)

    def find(self, ids: NDArray[np.int64], since: int = 0) -> Matches:
        """The payments with these ids' keys. `since` says that none of the first so many is one."""
        order = ids.argsort()  # a search for keys in order stays within the cache
        wanted, sharing = ids[order], np.zeros(len(ids), np.int64)
        found = [np.zeros((3, 0), np.int64)]
        for keys in self._searchable(wanted, since) if len(ids) else ():
            first = keys[0].searchsorted(wanted)
            hits = np.flatnonzero(keys[0].take(first, mode="clip") == wanted)
            counts = keys[0].searchsorted(wanted[hits], "right") - first[hits]
            sharing[order[hits]] += counts
            counts[sharing[order[hits]] > MOST_SHARING] = 0
            rows = (first[hits] - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
            found.append(np.vstack([order[hits].repeat(counts), keys[1:, rows]]))
        distinct = np.unique(np.hstack(found), axis=1)  # a payment may have been sent again
        return Matches(distinct[0], distinct[1:], sharing > MOST_SHARING)

    def expire(self, now_us: int, memory_us: int) -> None:
        """Forgets the runs that are this old, and the oldest if there are too many payments."""
        is_full = self._length >= min(_RUN_ROWS, self._capacity / _FEWEST_RUNS)
        if self._length and (is_full or now_us - self._opened_us >= memory_us / _FEWEST_RUNS):
            keys, latest_us = _sorted(self._appended), max(self._latest_us, self._opened_us)
            self._runs.append(_Run(keys, self.added, latest_us))
            self._unsorted, self._length = np.empty_like(self._unsorted), 0
            self._opened_us, self._latest_us = now_us, NEVER
        kept = [run for run in self._runs if run.latest_us > now_us - memory_us]
        self.shortfall_us *= len(kept) == len(self._runs)
        while sum(run.keys.shape[1] for run in kept) > self._capacity:
            self.shortfall_us = kept.pop(0).latest_us + memory_us - now_us
        self._runs = kept

    def state(self) -> State:
        """It copies nothing, since nothing that has been added is written again."""
        counts = [self._opened_us, self._latest_us, self.added, self.shortfall_us]
        return {"runs": [*map(list, self._runs)], "unsorted": self._appended, "counts": counts}

    def restore(self, state: State) -> None:
        self._runs = [_Run(*run) for run in state["runs"]]
        self._unsorted, self._length = state["unsorted"], state["unsorted"].shape[1]
        self._opened_us, self._latest_us, self.added, self.shortfall_us = state["counts"]

    @property
    def _appended(self) -> NDArray[np.int64]:
        return self._unsorted[:, : self._length]

    def _searchable(self, wanted: NDArray[np.int64], since: int) -> Iterator[NDArray[np.int64]]:
        """Sorted keys, among which are those of each wanted payment after the first `since`."""
        yield from (run.keys for run in self._runs if run.end > since)
        recent = self._appended[:, max(since - self.added + self._length, 0) :]
        is_wanted = wanted.take(wanted.searchsorted(recent[0]), mode="clip") == recent[0]
        if is_wanted.any():
            yield _sorted(recent[:, is_wanted])


def _sorted(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    return keys.take(keys[0].argsort(), 1)
