"""The records that wait to be scored on arrival."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.transactions import Transactions

_MERGED_ROWS = 4096  # smaller parts of a window are merged, larger ones left as they came


class HeldRecords:
    """A store of records by their window's index.

    On a live stream all are taken again at once, so they are sorted into windows only on demand.
    """

    def __init__(self) -> None:
        self._unsorted: list[tuple[Transactions, NDArray[np.int64]]] = []
        self._by_window: dict[int, list[Transactions]] = defaultdict(list)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, transactions: Transactions, indexes: NDArray[np.int64]) -> None:
        if len(transactions):
            self._unsorted.append((transactions, indexes))
            self._count += len(transactions)

    def all(self) -> Transactions:
        parts = [part for window in self._by_window.values() for part in window]
        return _joined([*parts, *(part for part, _ in self._unsorted)])

    @property
    def oldest_window(self) -> int | None:
        self.sort()
        return min(self._by_window, default=None)

    def has_before(self, index: int, until_us: int) -> bool:
        self.sort()
        return any((part["ts_us"] < until_us).any() for part in self._by_window.get(index, ()))

    def take_all(self) -> Transactions:
        taken = self.all()
        self._unsorted, self._by_window, self._count = [], defaultdict(list), 0
        return taken

    def take(self, indexes: Iterable[int]) -> Transactions:
        self.sort()
        taken = _joined([part for index in indexes for part in self._by_window.pop(index, ())])
        self._count -= len(taken)
        return taken

    def take_before(self, index: int, until_us: int) -> Transactions:
        window = self.take([index])
        rest = window.take(~(is_before := window["ts_us"] < until_us))
        self.add(rest, np.full(len(rest), index))
        return window.take(is_before)

    def erase(self, erased: ErasureFilter) -> Counter[int]:
        """Drops the records that this covers, and counts them by window."""
        self.sort()
        dropped = Counter[int]()
        for index in [*self._by_window]:
            kept = erased.remove_from(window := self.take([index]))
            self.add(kept, np.full(len(kept), index))
            dropped[index] = len(window) - len(kept)
        return dropped

    def sort(self) -> None:
        """Merges parts of like size, so that a long trickle does not leave a table a record."""
        unsorted, self._unsorted = self._unsorted, []
        for transactions, indexes in unsorted:
            if (np.diff(indexes) < 0).any():
                order = np.argsort(indexes, kind="stable")
                transactions, indexes = transactions.take(order), indexes[order]
            edges = np.flatnonzero(np.diff(indexes)) + 1
            for start, end in pairwise([0, *edges.tolist(), len(indexes)]):
                parts, part = self._by_window[int(indexes[start])], transactions[start:end]
                while parts and len(parts[-1]) <= min(2 * len(part), _MERGED_ROWS):
                    part = _joined([parts.pop(), part])
                parts.append(part)

    def state(self) -> list[Any]:
        self.sort()
        return [[index, _joined(parts).to_bytes()] for index, parts in self._by_window.items()]

    def restore(self, state: list[Any]) -> None:
        for index, data in state:
            part = Transactions.from_bytes(data)
            self.add(part, np.full(len(part), index))


def _joined(parts: list[Transactions]) -> Transactions:
    if len(parts) == 1:
        return parts[0]
    return Transactions(Transactions.concat(parts).table.combine_chunks())
