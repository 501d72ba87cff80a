"""Records that wait for their window to close, with the worker that read them.

Which window a record joins depends only on the records before it in its partition and on the cuts
made so far: never on the size of a poll, nor on the wall clock.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window

VOTERS = 15
"""A partition's clock follows the median of this many times, so seven wrong ones move nothing."""

NEVER = -(2**62)
"""A time or a window index before all others, with room to subtract from."""


@dataclass(frozen=True)
class Clock:
    """A partition's event time."""

    now_us: int = NEVER
    recent_us: list[int] = field(default_factory=lambda: [NEVER] * VOTERS)

    def over(self, ts_us: NDArray[np.int64]) -> tuple["Clock", NDArray[np.int64]]:
        """The clock after these times, and where it stood before each."""
        times_us = np.concatenate([self.recent_us, ts_us])
        medians_us = np.sort(sliding_window_view(times_us, VOTERS))[:, VOTERS // 2]
        clocks_us = np.maximum.accumulate(np.maximum(medians_us, self.now_us))
        return Clock(int(clocks_us[-1]), times_us[-VOTERS:].tolist()), clocks_us[:-1]


class Placed(NamedTuple):
    """Records that joined one window."""

    window: int
    records: int
    late: int


class Closing(NamedTuple):
    """A `Window` to be, and the open windows that go into it."""

    window: int
    stragglers: bool
    sources: list[int]


class Holding:
    """It decides nothing: `Windower` is told what it took in, and says what closes."""

    def __init__(self, window_us: int, clocks: Mapping[str, Clock] = {}) -> None:
        self.clocks = defaultdict(Clock, clocks)
        self._window_us = window_us
        self._open: dict[int, list[Transactions]] = defaultdict(list)

    def add(
        self, partition: str, transactions: Transactions, closed: int, grace_us: int
    ) -> list[Placed]:
        """Takes a partition's next records, when windows up to `closed` have closed."""
        self.clocks[partition], before_us = self.clocks[partition].over(transactions["ts_us"])
        floors = np.maximum((before_us - grace_us) // self._window_us, closed + 1)
        return self._place(transactions, floors)

    def adopt(self, transactions: Transactions, closed: int) -> list[Placed]:
        """Takes records that were waiting elsewhere. They move no partition's clock."""
        return self._place(transactions, np.array(closed + 1))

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

    def _place(self, transactions: Transactions, floors: NDArray[np.int64]) -> list[Placed]:
        """Puts each in its own window, or else in its floor."""
        own = transactions["ts_us"] // self._window_us
        indexes, late = np.maximum(own, floors), own < floors
        order, placed = np.argsort(indexes, kind="stable"), []
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(indexes[order])) + 1)):
            placed.append(Placed(int(indexes[rows[0]]), len(rows), int(late[rows].sum())))
            self._hold(placed[-1].window, transactions.take(rows))
        return placed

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
