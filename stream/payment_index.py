"""What is kept of each payment for the sake of its label, which may come months later."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

MOST_SHARING = 64
"""A key that more payments than this share is not looked into, so that it costs no more."""

ERASED = -1
"""An erased payment keeps its key, so that a label for it falls on no other with that key."""

_RUN_ROWS = 1 << 19  # sorting a run holds up arrivals, and a look-up searches every run
_FEWEST_RUNS = 8  # a run expires as a whole, so its keys outlast their memory by up to an eighth


class Matches(NamedTuple):
    """The payments that have some keys."""

    asked: NDArray[np.int64]
    """[n]: for each payment, the position of its key among those that were asked for."""

    columns: dict[str, NDArray[np.int64]]
    """[n] each. A column that a payment was added without is 0."""

    is_common: NDArray[np.bool_]
    """For each key, whether over `MOST_SHARING` payments have it. If so, some are left out."""


class _Run(NamedTuple):
    """Payments that expire together. It never changes."""

    rows: NDArray[np.int64]
    """[1 + columns, n]: the keys, which ascend, and the columns that there were by then."""

    end: int
    """How many payments had been added when it was sealed."""

    latest_us: int


class PaymentIndex:
    """An expiring index of about `capacity` payments, at eight bytes for a key and for a column.

    Every payment is added and few are looked up. So adding only appends, and `expire` seals what
    has been appended into a sorted run.

    Example:
        >>> index = PaymentIndex(capacity=1000)
        >>> index.append(np.array([7, 8]), {"device": np.array([70, 80])}, latest_us=0)
        >>> found = index.find(np.array([9, 8]))
        >>> found.asked.tolist(), found.columns["device"].tolist()
        ([1], [80])
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._runs = capacity, list[_Run]()
        self._names: list[str] = []
        self._unsorted, self._length = np.zeros((1, 0), np.int64), 0
        self._opened_us = self._latest_us = NEVER
        self.added = 0
        """The number of payments ever added."""

        self.shortfall_us = 0
        """How much too soon the last run went, for want of capacity."""

    def append(
        self, keys: NDArray[np.int64], columns: Mapping[str, NDArray[np.int64]], latest_us: int
    ) -> None:
        """Takes payments up to this time."""
        self._names += sorted(columns.keys() - self._names)
        start, end, before = self._length, self._length + len(keys), self._unsorted
        if end > before.shape[1] or len(before) <= len(self._names):
            self._unsorted = np.zeros((1 + len(self._names), 2 * end), np.int64)
            self._unsorted[: len(before), :start] = before[:, :start]
        self._unsorted[0, start:end] = keys
        for name, column in columns.items():
            self._unsorted[1 + self._names.index(name), start:end] = column
        self._length, self._latest_us = end, max(self._latest_us, latest_us)
        self.added += len(keys)

    def find(self, keys: NDArray[np.int64], since: int = 0) -> Matches:
        """The payments with these keys, in their order. Two that are alike in all come as one.

        Args:
            since: None of the first so many that were added is among them.
        """
        order = keys.argsort()  # a search for keys in order stays within the cache
        wanted, sharing = keys[order], np.zeros(len(keys), np.int64)
        found = [np.zeros((1 + len(self._names), 0), np.int64)]
        for rows in self._searchable(wanted, since) if len(keys) else ():
            first = rows[0].searchsorted(wanted)
            hits = np.flatnonzero(rows[0].take(first, mode="clip") == wanted)
            counts = rows[0].searchsorted(wanted[hits], "right") - first[hits]
            sharing[order[hits]] += counts
            counts[sharing[order[hits]] > MOST_SHARING] = 0
            at = (first[hits] - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
            found.append(part := np.zeros((len(found[0]), len(at)), np.int64))
            part[0], part[1 : len(rows)] = order[hits].repeat(counts), rows[1:, at]
        asked, *columns = np.unique(np.hstack(found), axis=1)
        return Matches(asked, dict(zip(self._names, columns, strict=True)), sharing > MOST_SHARING)

    def expire(self, now_us: int, memory_us: int) -> None:
        """Forgets the runs that are this old, and the oldest if there are too many payments."""
        is_full = self._length >= min(_RUN_ROWS, self._capacity / _FEWEST_RUNS)
        if self._length and (is_full or now_us - self._opened_us >= memory_us / _FEWEST_RUNS):
            rows, latest_us = _sorted(self._appended), max(self._latest_us, self._opened_us)
            self._runs.append(_Run(rows, self.added, latest_us))
            self._unsorted, self._length = np.zeros(self._unsorted.shape, np.int64), 0
            self._opened_us, self._latest_us = now_us, NEVER
        kept = [run for run in self._runs if run.latest_us > now_us - memory_us]
        self.shortfall_us *= len(kept) == len(self._runs)
        while sum(run.rows.shape[1] for run in kept) > self._capacity:
            self.shortfall_us = kept.pop(0).latest_us + memory_us - now_us
        self._runs = kept

    def erase(self, values: NDArray[np.int64]) -> None:
        """Where a payment has one of these in any column, all its columns become `ERASED`."""

        def erased(rows: NDArray[np.int64]) -> NDArray[np.int64]:
            if len(places := np.flatnonzero(np.isin(rows[1:], values).any(0))):
                (rows := rows.copy())[1:, places] = ERASED
            return rows

        self._runs = [run._replace(rows=erased(run.rows)) for run in self._runs]
        self._unsorted = erased(self._unsorted)

    def state(self) -> State:
        """It copies nothing, since nothing that has been added is written again."""
        counts = [self._opened_us, self._latest_us, self.added, self.shortfall_us]
        arrays = {"runs": [*map(list, self._runs)], "unsorted": self._appended}
        return arrays | {"names": [*self._names], "counts": counts}

    def restore(self, state: State) -> None:
        self._names, self._runs = [*state["names"]], [_Run(*run) for run in state["runs"]]
        self._unsorted, self._length = state["unsorted"], state["unsorted"].shape[1]
        self._opened_us, self._latest_us, self.added, self.shortfall_us = state["counts"]

    @property
    def _appended(self) -> NDArray[np.int64]:
        return self._unsorted[:, : self._length]

    def _searchable(self, wanted: NDArray[np.int64], since: int) -> Iterator[NDArray[np.int64]]:
        """Sorted rows, among which are those of each wanted payment after the first `since`."""
        yield from (run.rows for run in self._runs if run.end > since)
        recent = self._appended[:, max(since - self.added + self._length, 0) :]
        is_wanted = wanted.take(wanted.searchsorted(recent[0]), mode="clip") == recent[0]
        if is_wanted.any():
            yield _sorted(recent[:, is_wanted])


def _sorted(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    return rows.take(rows[0].argsort(), 1)
