"""Records that wait for their window to close, with the worker that read them.

Which window a record joins depends only on its timestamp and on the cuts made so far: never on the
size of a poll, nor on the wall clock.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window


class Closing(NamedTuple):
    """A `Window` to be, and the open windows that go into it."""

    window: int
    stragglers: bool
    sources: list[int]


class Holding:
    """The buffer of open windows. `Windower` is told the same timestamps, and says what closes."""

    def __init__(self, window_us: int) -> None:
        self._window_us = window_us
        self._open: dict[int, list[Transactions]] = defaultdict(list)

    def add(self, transactions: Transactions, closed: int) -> None:
        """Puts each in its own window or, if that is `closed` or earlier, in the next open one."""
        indexes = np.maximum(transactions["ts_us"] // self._window_us, closed + 1)
        order = np.argsort(indexes, kind="stable")
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(indexes[order])) + 1)):
            self._hold(int(indexes[rows[0]]), transactions.take(rows))

    def take(self, closing: Closing) -> Window:
        parts = [part for index in closing.sources for part in self._open.pop(index, ())]
        return Window(closing.window, _joined(parts), closing.stragglers)

    def state(self) -> State:
        held = self._open.items()
        return {"open": [[index, Transactions.concat(parts).to_bytes()] for index, parts in held]}

    def restore(self, states: Iterable[State]) -> None:
        """From what any number of workers held."""
        for index, data in (each for state in states for each in state["open"]):
            self._hold(index, Transactions.from_bytes(data))

    def _hold(self, index: int, part: Transactions) -> None:
        """Merges parts of like size, so that a long trickle does not leave a table a record."""
        parts = self._open[index]
        while parts and len(parts[-1]) <= min(2 * len(part), 4096):
            part = _joined([parts.pop(), part])
        parts.append(part)


def held_in(states: Iterable[State]) -> Transactions:
    """The records in saved holdings."""
    saved = [data for state in states for _, data in state["open"]]
    return Transactions.concat([Transactions.from_bytes(data) for data in saved])


def _joined(parts: list[Transactions]) -> Transactions:
    return Transactions(Transactions.concat(parts).table.combine_chunks())
