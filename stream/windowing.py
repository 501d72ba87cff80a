"""Event-time windows over the partitions of a topic.

Which window a record joins depends only on the records before it in its partition and on the cuts
made so far: never on the size of a poll, nor on the wall clock. When to cut does depend on the
wall clock, so deciding (`due`) and doing (`cut`) are two calls, and a recorded `Cut` repeats.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.times import MINUTE_US
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window

VOTERS = 15
"""A partition's clock follows the median of this many times, so seven wrong ones move nothing."""

MAX_WINDOWS_PER_CUT = 32
PAUSE_ABOVE = 100_000
"""With more records than this waiting, partitions that run ahead are paused."""

NEVER = -(2**62)
"""A time or a window index before all others, with room to subtract from."""


@dataclass(frozen=True)
class Cut:
    through: int
    """Windows up to this index close."""

    sweep: int
    """What is left in windows up to this index is scored without moving the graph."""


@dataclass
class _Partition:
    recent_us: NDArray[np.int64] = field(default_factory=lambda: np.full(VOTERS, NEVER))
    clock_us: int = NEVER
    heard_us: int = NEVER
    """When it last gave a record that was not late, by the wall clock."""

    caught_up_us: int = NEVER
    """Everything that it held at this wall-clock time has been read."""

    def advance(self, ts_us: NDArray[np.int64]) -> NDArray[np.int64]:
        """Moves the clock over these times, and returns where it stood before each."""
        times_us = np.concatenate([self.recent_us, ts_us])
        medians_us = np.sort(sliding_window_view(times_us, VOTERS))[:, VOTERS // 2]
        clocks_us = np.maximum.accumulate(np.maximum(medians_us, self.clock_us))
        self.recent_us, self.clock_us = times_us[-VOTERS:].copy(), int(clocks_us[-1])
        return clocks_us[:-1]


@dataclass
class _OpenWindow:
    parts: list[Transactions] = field(default_factory=list)
    only_late: bool = True

    def add(self, part: Transactions, only_late: bool) -> None:
        """Merges parts of like size, so that a long trickle does not leave a table a record."""
        while self.parts and len(self.parts[-1]) <= min(2 * len(part), 4096):
            part = Transactions(
                Transactions.concat([self.parts.pop(), part]).table.combine_chunks()
            )
        self.parts.append(part)
        self.only_late &= only_late


class Windower:
    """Holds records until their window is complete on every partition."""

    def __init__(self, window_us: int, grace_us: int, idle_us: int, max_waiting: int) -> None:
        self.window_us = window_us
        self.grace_us = grace_us
        self.closed = NEVER
        """The index of the last window that closed."""

        self.waiting = 0
        self._idle_us = idle_us
        self._max_waiting = max_waiting
        self._partitions: dict[str, _Partition] = defaultdict(_Partition)
        self._open: dict[int, _OpenWindow] = defaultdict(_OpenWindow)
        self._waiting_since_us = NEVER
        self._leads: list[tuple[int, int]] = []  # wall-clock time, and the leading clock then

    def watch(self, partition: str, now_us: int) -> None:
        """From now on this partition holds windows back, until it moves on or proves idle."""
        self._partitions[partition].heard_us = now_us

    def add(self, partition: str, transactions: Transactions, now_us: int) -> int:
        """Takes a partition's next records, and returns how many missed their own window."""
        if not len(transactions):
            return 0
        source, ts_us = self._partitions[partition], transactions["ts_us"]
        floors = np.maximum(self._index(source.advance(ts_us) - self.grace_us), self.closed + 1)
        if not self.waiting:
            self._waiting_since_us = now_us
        late = self._place(transactions, floors)
        if late < len(transactions):
            source.heard_us = now_us
        self._note_lead(source.clock_us, now_us)
        return late

    def adopt(self, transactions: Transactions) -> None:
        """Takes records that were waiting elsewhere. They move no partition's clock."""
        if len(transactions):
            self._place(transactions, np.array(self.closed + 1))

    def caught_up(self, partition: str, as_of_us: int) -> None:
        """Everything that the partition held at that wall-clock time has been added."""
        self._partitions[partition].caught_up_us = as_of_us

    @property
    def watermark_us(self) -> int:
        """The event time before which nothing more is expected."""
        if self._all_idle():
            return min(each.caught_up_us for each in self._partitions.values()) - self.grace_us
        return min(map(self._progress_us, self._partitions.values()), default=NEVER) - self.grace_us

    def running_ahead(self) -> set[str]:
        """The partitions to pause. The slowest that windows wait for is never among them."""
        if self.waiting <= PAUSE_ABOVE:
            return set()
        signs_us = (max(each.heard_us, each.caught_up_us) for each in self._partitions.values())
        now_us = max(signs_us, default=NEVER)
        awaited = {
            name: self._progress_us(each)
            for name, each in self._partitions.items()
            # An idle partition stops following the others once it has lag that it cannot read.
            if not self._is_idle(each) or now_us - each.caught_up_us > self._idle_us
        }
        limit_us = min(awaited.values(), default=NEVER) + self.window_us + self.grace_us
        return {name for name, progress_us in awaited.items() if progress_us > limit_us}

    def due(self) -> Cut | None:
        """The cut to make now, if any. Ask again after making it."""
        complete = self.watermark_us // self.window_us - 1
        if self.waiting >= self._max_waiting:
            complete = max(complete, min(self._open))
        indexes = sorted(index for index in self._open if index <= complete)[:MAX_WINDOWS_PER_CUT]
        if not indexes:
            return None
        frontier = self._frontier()
        through = max((index for index in indexes if index <= frontier), default=self.closed)
        return Cut(through, sweep=indexes[-1])

    def cut(self, cut: Cut) -> list[Window]:
        """Gives up the windows that the cut closes, in order. Empty ones are left out."""
        indexes = sorted(index for index in self._open if index <= cut.sweep)
        windows = [Window(index, self._take([index])) for index in indexes if index <= cut.through]
        if swept := [index for index in indexes if index > cut.through]:
            windows.append(Window(cut.through, self._take(swept), stragglers=True))
        self.closed = cut.through
        return windows

    def state(self) -> State:
        return {
            "closed": self.closed,
            "partitions": {
                name: {"recent_us": each.recent_us.tolist(), "clock_us": each.clock_us}
                for name, each in self._partitions.items()
            },
            "open": [
                [index, each.only_late, Transactions.concat(each.parts).to_bytes()]
                for index, each in self._open.items()
            ],
        }

    def restore(self, state: State) -> None:
        """For a new windower. Idleness is not saved: each partition has to show it again."""
        self.closed = state["closed"]
        for name, saved in state["partitions"].items():
            self._partitions[name] = _Partition(np.array(saved["recent_us"]), saved["clock_us"])
            self._note_lead(saved["clock_us"], NEVER)
        for index, only_late, data in state["open"]:
            transactions = Transactions.from_bytes(data)
            self._open[index].add(transactions, only_late)
            self.waiting += len(transactions)

    def _index(self, ts_us: NDArray[np.int64]) -> NDArray[np.int64]:
        return ts_us // self.window_us

    def _place(self, transactions: Transactions, floors: NDArray[np.int64]) -> int:
        """Puts each in its own window or else in its floor, and returns how many were late."""
        own = self._index(transactions["ts_us"])
        indexes, late = np.maximum(own, floors), own < floors
        order = np.argsort(indexes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(indexes[order])) + 1):
            self._open[int(indexes[rows[0]])].add(transactions.take(rows), bool(late[rows].all()))
        self.waiting += len(transactions)
        return int(late.sum())

    def _take(self, indexes: list[int]) -> Transactions:
        parts = [part for index in indexes for part in self._open.pop(index).parts]
        self.waiting -= sum(map(len, parts))
        return Transactions(Transactions.concat(parts).table.combine_chunks())

    def _is_idle(self, partition: _Partition) -> bool:
        return partition.caught_up_us - partition.heard_us >= self._idle_us

    def _all_idle(self) -> bool:
        """Whether all were read to their ends well after the last sign of life on any."""
        partitions = self._partitions.values()
        last_sign_us = max([self._waiting_since_us, *(each.heard_us for each in partitions)])
        caught_up_us = min((each.caught_up_us for each in partitions), default=NEVER)
        return caught_up_us - last_sign_us >= self._idle_us

    def _progress_us(self, partition: _Partition) -> int:
        """An idle partition follows the others, one idle timeout behind.

        So when traffic resumes on one partition, the rest have that long to show their share.
        """
        if not self._is_idle(partition):
            return partition.clock_us
        then_us = partition.caught_up_us - self._idle_us
        known = bisect_right(self._leads, then_us, key=itemgetter(0))
        return max(partition.clock_us, self._leads[known - 1][1] if known else NEVER)

    def _note_lead(self, clock_us: int, now_us: int) -> None:
        if not self._leads or clock_us > self._leads[-1][1]:
            self._leads.append((now_us, clock_us))
        while len(self._leads) > 1 and self._leads[1][0] < now_us - 2 * self._idle_us:
            del self._leads[0]

    def _frontier(self) -> int:
        """The last open window that may move the graph. Late records alone never do."""
        candidates = sorted(index for index, each in self._open.items() if not each.only_late)
        fallback = candidates[0] if self.closed == NEVER else self.closed
        return next(filter(self._is_credible, reversed(candidates)), fallback)

    def _is_credible(self, index: int) -> bool:
        """Whether time has reached this window, or only a wrong clock has."""
        partitions = self._partitions.values()
        if index <= max(each.clock_us for each in partitions) // self.window_us + 1:
            return True
        recent_us = np.stack([each.recent_us for each in partitions])
        if index > self._index(recent_us[:, -1] + self.grace_us).max() + 1:
            return False  # every partition has since gone back to earlier times
        in_company = (self._index(recent_us) >= index - EDGE_LIFETIME).sum() > 1
        end_us = (index + 1) * self.window_us
        is_current = end_us >= self.watermark_us - self._idle_us - MINUTE_US
        return bool(in_company) or is_current


def waiting_in(state: State) -> Transactions:
    """The records in a saved windower."""
    return Transactions.concat([Transactions.from_bytes(data) for *_, data in state["open"]])
