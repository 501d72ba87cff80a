"""The stream's latest transactions, in their windows, for a refit to learn from."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window

MOST_TRANSACTIONS = 1_000_000
"""It bounds a refit's time and memory, and adds about 115 MB to a checkpoint."""

_MERGED_ROWS = 4096  # smaller parts are merged, so that a thin stream does not leave a table a row


class _Part(NamedTuple):
    transactions: Transactions
    indexes: NDArray[np.int64]
    """Of each one's window."""


@dataclass(frozen=True)
class RecentWindows:
    """The last `MOST_TRANSACTIONS` of a stream, so its oldest window may be only a part of one.

    It never changes, and so any thread may read it: `added` gives the next one.
    """

    parts: tuple[_Part, ...] = ()
    count: int = 0
    """The transactions in the parts, of which the first may reach further back than is needed."""

    def added(self, window: Window) -> Self:
        if not (size := len(window.transactions)):
            return self
        parts, count = [*self.parts], self.count + size
        new = _Part(window.transactions, np.broadcast_to(np.int64(window.index), size))
        while parts and len(parts[-1].indexes) <= 2 * len(new.indexes) <= _MERGED_ROWS:
            new = _joined([parts.pop(), new])
        parts.append(new)
        while count - len(parts[0].indexes) >= MOST_TRANSACTIONS:
            count -= len(parts.pop(0).indexes)
        return type(self)((*parts,), count)

    def without(self, accounts: NDArray[np.int64]) -> Self:
        transactions, indexes = self._latest()
        is_kept = ~transactions.involve(accounts)
        return type(self)(
            (_Part(transactions.take(is_kept), indexes[is_kept]),), int(is_kept.sum())
        )

    def windows(self) -> list[Window]:
        transactions, indexes = self._latest()
        starts = [0, *np.flatnonzero(np.diff(indexes)) + 1] if self.count else []
        return [
            Window(int(indexes[start]), transactions[start:end])
            for start, end in pairwise([*starts, len(indexes)])
        ]

    def state(self) -> State:
        transactions, indexes = self._latest()
        return {"transactions": transactions.to_bytes(), "indexes": indexes}

    @classmethod
    def restored(cls, state: State) -> Self:
        part = _Part(Transactions.from_bytes(state["transactions"]), state["indexes"])
        return cls((part,), len(part.indexes))

    def __reduce__(self) -> tuple[Callable[[State], Self], tuple[State]]:
        """A part may be a slice of a large table, all of which pickle would write for each."""
        return self.restored, (self.state(),)

    def _latest(self) -> _Part:
        start = max(self.count - MOST_TRANSACTIONS, 0)
        return _joined([*self.parts], start)


def _joined(parts: list[_Part], start: int = 0) -> _Part:
    table = Transactions.concat([each.transactions for each in parts]).table
    indexes = np.concatenate([np.zeros(0, np.int64), *(each.indexes for each in parts)])
    return _Part(Transactions(table[start:].combine_chunks()), indexes[start:])
