"""Transactions between their arrival and their window's close, and the cut that closes it."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.stream.edges import Edges
from eddywatch.stream.keys import involve
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.known_fraud import FraudChanges
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions

_FEW_ROWS, _MERGED = 256, 32  # so many parts with fewer rows, one after another, become one
_NO_LOG = EdgeLog()  # a waiting batch must not keep an outgrown array alive


@dataclass(frozen=True)
class Cut:
    """One window, cut from the store. It never changes, so any thread may read it."""

    index: int
    moves_on: bool
    """False for stragglers, which join the last window and do not age the graph."""

    parts: Sequence[Batch]
    log: EdgeLog
    horizon_us: int
    duplicates: int
    changes: FraudChanges
    """To the known fraud, that count from this window on."""

    account_windows: int = 0
    """For how long the store now remembers an account."""

    shortfall_us: dict[str, int] = field(default_factory=dict)
    """See `GraphStore.shortfall_us`."""

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @cached_property
    def batch(self) -> Batch:
        """Its transactions, in time order."""
        whole, order = Transactions.concat([part.transactions for part in self.parts]), None
        if not ((ts_us := whole["ts_us"])[1:] > ts_us[:-1]).all():
            order = Edges.of(whole, torch.device("cpu")).in_time_order().numpy()
        return Batch.join(self.parts, self.log, self.horizon_us, order)


class OpenWindows:
    """The batches that wait in each open window, and the labels that wait with them."""

    def __init__(self, horizon_us: int) -> None:
        self.closed = NEVER
        """The index of the last window that closed."""

        self.waiting = 0
        """The number of transactions in the open ones."""

        self._horizon_us = horizon_us
        self._parts: dict[int, list[Batch]] = defaultdict(list)
        self._duplicates = Counter[int]()
        self._changes: list[FraudChanges] = []

    def oldest_number(self, until: int) -> int | None:
        """Of the edges that wait in windows up to this one."""
        firsts = (parts[0] for index, parts in self._parts.items() if index <= until)
        return min((int(each.numbers[0]) for each in firsts), default=None)

    def hold(self, index: int, batch: Batch, duplicates: int) -> None:
        """Merges small parts, so that a long trickle does not leave a batch a record."""
        self._duplicates[index] += duplicates
        self.waiting += len(batch)
        if not len(batch):
            return
        (parts := self._parts[index]).append(replace(batch, log=_NO_LOG))
        if len(parts) >= _MERGED and all(len(each) < _FEW_ROWS for each in parts[-_MERGED:]):
            parts[-_MERGED:] = [Batch.join(parts[-_MERGED:], _NO_LOG, self._horizon_us)]

    def add_scores(self, index: int, batch: Batch, name: str, values: NDArray[np.float32]) -> None:
        """Gives a batch that waits in this window a further one of its `scores`."""
        parts, first = self._parts[index], batch.numbers[0]
        at = bisect_right(parts, first, key=lambda part: part.numbers[0]) - 1
        parts[at] = parts[at].with_scores(name, parts[at].numbers.searchsorted(first), values)

    def is_open(self, index: int) -> bool:
        """Whether anything has arrived in it."""
        return index in self._duplicates

    def note(self, changes: FraudChanges) -> None:
        self._changes.append(changes)

    def moves_on(self, index: int, sweep: int | None) -> bool:
        return self.closed == NEVER or (index > self.closed and sweep is None)

    def cut(self, index: int, sweep: int | None, log: EdgeLog) -> Cut:
        """See `GraphStore.cut`."""
        changes = FraudChanges.join([])
        if moves_on := self.moves_on(index, sweep):
            self.closed = index
            if self._changes:
                known = FraudChanges.join(self._changes)
                changes, later = known[known.due <= index], known[known.due > index]
                self._changes = [later] if later else []
        last = max(self.closed, index if sweep is None else sweep)
        indexes = sorted(each for each in self._duplicates if each <= last)
        parts = [part for each in indexes for part in self._parts.pop(each, ())]
        self.waiting -= sum(map(len, parts))
        duplicates = sum(map(self._duplicates.pop, indexes))
        return Cut(self.closed, moves_on, parts, log, self._horizon_us, duplicates, changes)

    def erase(self, keys: NDArray[np.int64]) -> Counter[int]:
        """Drops these accounts' findings and transactions, and counts the latter by window."""
        self._changes = [each[~involve(each.ends, keys)] for each in self._changes]
        before, self._parts, self.waiting = self._parts, defaultdict(list), 0
        dropped = Counter[int]()
        for index, parts in before.items():
            for part in parts:
                kept = part.take(np.flatnonzero(~part.transactions.involve(keys)))
                self.hold(index, kept, 0)
                dropped[index] += len(part) - len(kept)
        return +dropped

    def copy(self) -> Self:
        """One from which a window can be cut, and stay open here."""
        twin = copy(self)
        twin._parts, twin._duplicates = copy(self._parts), copy(self._duplicates)
        return twin

    def begin_state(self) -> Callable[[], State]:
        """Gives a function that saves them as they are now, on any thread."""
        parts = {index: [*each] for index, each in self._parts.items()}
        small = {
            "closed": self.closed,
            "duplicates": [*self._duplicates.items()],
            "changes": vars(FraudChanges.join(self._changes)),
        }

        def finish() -> State:
            joined = ((i, Batch.join(each, _NO_LOG, self._horizon_us)) for i, each in parts.items())
            return small | {"batches": [[index, batch.state()] for index, batch in joined]}

        return finish

    def restore(self, state: State) -> None:
        self.closed, self._duplicates = state["closed"], Counter(dict(state["duplicates"]))
        self._changes = [FraudChanges(**state["changes"])]
        self._parts.clear()
        for index, saved in state["batches"]:
            self._parts[index] = [Batch.restored(saved, self._horizon_us)]
        self.waiting = sum(len(each) for (each,) in self._parts.values())


def waiting_in(state: State) -> Transactions:
    """The transactions in saved `OpenWindows`."""
    saved = (batch["transactions"] for _, batch in state["batches"])
    return Transactions.concat([*map(Transactions.from_bytes, saved)])
