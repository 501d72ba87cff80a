"""The buffer of open event-time windows, over the partitions of a topic."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window
from eddywatch.stream.windowing.partition import PartitionProgress
from eddywatch.stream.windowing.watermark import (
    LOOK_AHEAD,
    SETTLE_US,
    PartitionWatermark,
    unbroken_until,
)

MAX_WINDOWS_PER_TRIGGER = 32
"""A backlog is committed in pieces, so that a crash loses little work."""

PAUSE_ABOVE = 100_000
"""With more records than this waiting, partitions that run ahead are paused."""

_MERGED_ROWS = 4096  # smaller parts of a window are merged, larger ones left as they came


@dataclass(frozen=True)
class Trigger:
    """A decision to close windows, as the journal records it."""

    through: int
    """Windows up to this index close."""

    sweep: int
    """What is left in windows up to this index is scored without moving the graph."""


class RecordTimes(NamedTuple):
    """The timestamps of a partition's next records, and which are a database's older rows."""

    ts_us: NDArray[np.int64]
    is_update: NDArray[np.bool_]
    is_snapshot: NDArray[np.bool_]


class WindowBuffer:
    """A buffer of records in their event-time windows, with the watermarks that close those.

    Which window a record joins depends only on its timestamp and on the windows closed so far.
    When one closes depends on the wall clock too. So deciding (`due`) and doing (`close`) are two
    calls, and a recorded `Trigger` closes the same windows again.

    Each batch is both held and observed. With several workers, the one that read a batch holds it,
    and the leader observes them all.
    """

    def __init__(self, window_us: int, grace_us: int, idle_us: int, max_waiting: int) -> None:
        self.window_us = window_us
        self.grace_us = grace_us
        self.closed = NEVER
        """The index of the last window that closed."""

        self._idle_us = idle_us
        self._max_waiting = max_waiting
        self._partitions: dict[str, PartitionProgress] = {}
        self._restored: dict[str, NDArray[np.int64]] = {}  # timestamps, until a partition is seen
        self._held: dict[int, list[Transactions]] = defaultdict(list)
        self._open = Counter[int]()  # the records that have been observed in each window
        self._opened_us: dict[int, int] = {}  # by the wall clock, oldest first
        self._on_time: set[int] = set()  # the open windows that have more than late records
        self._snapshot_until = NEVER  # the last window that a database's snapshot has filled
        self._leads: list[tuple[int, int]] = []  # wall-clock time, and the leading event time then

    @property
    def waiting(self) -> int:
        return self._open.total()

    @property
    def waiting_since_us(self) -> int | None:
        """When the record that has waited longest was read."""
        return next(iter(self._opened_us.values()), None)

    def watch(self, partition: str, now_us: int) -> None:
        """From now on this partition holds windows back, until it moves on or proves idle."""
        self._partition(partition, now_us).heard_us = now_us

    def hold(self, transactions: Transactions) -> None:
        """Puts each in its own window or, if that has closed, in the next open one."""
        indexes = self._windows_of(transactions["ts_us"])
        order = np.argsort(indexes, kind="stable")
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(indexes[order])) + 1)):
            self._hold(int(indexes[rows[0]]), transactions.take(rows))

    def observe(self, partition: str, times: RecordTimes, now_us: int) -> int:
        """Moves a partition's watermark by its next records, and gives the number that are late."""
        source, (ts_us, is_update, is_snapshot) = self._partition(partition, now_us), times
        for index in self.count(ts_us):
            self._opened_us.setdefault(index, now_us)
        is_on_time = ts_us // self.window_us > self.closed
        if is_on_time.any():
            source.heard_us, source.is_in_snapshot = now_us, bool(is_snapshot[is_on_time][-1])
            source.ceiling_us = -NEVER
            last_us = ts_us[is_snapshot].max(initial=NEVER)
            self._snapshot_until = max(self._snapshot_until, int(last_us) // self.window_us)
        # A snapshot comes in the order of its keys, and an update keeps its row's first timestamp.
        is_old = is_snapshot | (is_update & (ts_us <= source.watermark.latest_us))
        look_ahead = min(max(self._max_waiting // (4 * len(self._partitions)), 1), LOOK_AHEAD)
        telling_us = ts_us[is_on_time & ~is_old]
        source.watermark = source.watermark.followed_by(telling_us, now_us, look_ahead)
        return int((~is_on_time & ~is_update).sum())

    def count(self, ts_us: NDArray[np.int64]) -> list[int]:
        """Observes records without moving a watermark, and gives the windows that they join."""
        own = ts_us // self.window_us
        indexes, counts = np.unique(self._windows_of(ts_us), return_counts=True)
        self._open.update(dict(zip(indexes.tolist(), counts.tolist(), strict=True)))
        self._on_time.update(indexes[np.isin(indexes, own)].tolist())
        return indexes.tolist()

    def caught_up(self, partition: str, as_of_us: int) -> None:
        """Everything that the partition held at that wall-clock time has been observed."""
        source = self._partitions[partition]
        source.watermark = replace(source.watermark, caught_up_us=as_of_us)

    def tick(self, now_us: int) -> list[str]:
        """Call it after each poll. It gives the partitions that windows go on without from now."""
        lead_us = max((each.reached_us for each in self._partitions.values()), default=NEVER)
        if not self._leads or lead_us != self._leads[-1][1]:
            self._leads.append((now_us, lead_us))
        while len(self._leads) > 1 and self._leads[1][0] < now_us - 2 * self._idle_us:
            del self._leads[0]
        if len(self._opened_us) < len(self._open):  # those that a restart found
            self._opened_us = dict.fromkeys(self._open, now_us) | self._opened_us
        complete = (min(lead_us, now_us) - self.grace_us) // self.window_us - 1
        held = max((index for index in self._on_time if index <= complete), default=None)
        return [
            name
            for name, each in self._partitions.items()
            if each.runs_out_of_time(held, self._open, self.window_us)
        ]

    def latest_us(self, partition: str) -> int:
        """The median of its last few timestamps."""
        return self._partitions[partition].watermark.latest_us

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
            if not each.is_idle or now_us - each.caught_up_us > self._idle_us
        }
        limit_us = min(awaited.values(), default=NEVER) + self.window_us + self.grace_us
        return {name for name, progress_us in awaited.items() if progress_us > limit_us}

    def due(self) -> Trigger | None:
        """The trigger to fire now, if any. Ask again after closing its windows."""
        complete = self.watermark_us // self.window_us - 1
        if self.waiting >= self._max_waiting and complete < min(self._open):
            self._refuse_to_split_a_snapshot()
            complete = min(self._open)
        indexes = sorted(index for index in self._open if index <= complete)[
            :MAX_WINDOWS_PER_TRIGGER
        ]
        if not indexes:
            return None
        frontier = self._frontier(indexes[-1])
        through = max((index for index in indexes if index <= frontier), default=self.closed)
        return Trigger(through, sweep=indexes[-1])

    def close(self, trigger: Trigger) -> list[Window]:
        """The windows that the trigger closes, in order. Empty ones are left out."""
        indexes = sorted(index for index in {*self._open, *self._held} if index <= trigger.sweep)
        windows = [Window(each, self._take([each])) for each in indexes if each <= trigger.through]
        if swept := [index for index in indexes if index > trigger.through]:
            windows.append(Window(trigger.through, self._take(swept), stragglers=True))
            self._disbelieve(swept, (trigger.through + 1) * self.window_us)
        for index in indexes:
            del self._open[index]
            self._opened_us.pop(index, None)
            self._on_time.discard(index)
        self.closed = trigger.through
        return windows

    def state(self) -> State:
        timestamps = {name: each.watermark.ts_us for name, each in self._partitions.items()}
        held = [[index, Transactions.concat(each).to_bytes()] for index, each in self._held.items()]
        return {
            "closed": self.closed,
            "held": held,
            "timestamps": self._restored | timestamps,
            "open": sorted(self._open.items()),
            "on_time": sorted(self._on_time),
            "snapshot_until": self._snapshot_until,
        }

    def restore(self, state: State) -> None:
        """For a new buffer. Idleness is not saved: each partition has to show it again."""
        self.closed, self._on_time = state["closed"], set(state["on_time"])
        self._open = Counter(dict(state["open"]))
        self._restored, self._snapshot_until = dict(state["timestamps"]), state["snapshot_until"]
        for index, data in state["held"]:
            self._hold(index, Transactions.from_bytes(data))

    def _windows_of(self, ts_us: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.maximum(ts_us // self.window_us, self.closed + 1)

    def _partition(self, name: str, now_us: int) -> PartitionProgress:
        if name not in self._partitions:
            saved_us = self._restored.pop(name, np.zeros(0, np.int64))
            none = PartitionWatermark(min(SETTLE_US, self._idle_us))
            watermark = none.followed_by(saved_us, now_us, LOOK_AHEAD)
            self._partitions[name] = PartitionProgress(watermark, self._idle_us)
        return self._partitions[name]

    def _all_idle(self) -> bool:
        """Whether all were read to their ends well after the last sign of life on any."""
        partitions = self._partitions.values()
        heard_us = (each.heard_us for each in partitions if not each.is_left_behind)
        last_sign_us = max([self.waiting_since_us or NEVER, *heard_us])
        caught_up_us = min((each.caught_up_us for each in partitions), default=NEVER)
        return caught_up_us - last_sign_us >= self._idle_us

    def _progress_us(self, partition: PartitionProgress) -> int:
        """An idle partition follows the others, one idle timeout behind.

        So when traffic resumes on one partition, the rest have that long to show their share.
        """
        if not partition.is_idle:
            return partition.reached_us
        then_us = partition.caught_up_us - self._idle_us
        known = bisect_right(self._leads, then_us, key=itemgetter(0))
        return max(partition.reached_us, self._leads[known - 1][1] if known else NEVER)

    def _hold(self, index: int, part: Transactions) -> None:
        """Merges parts of like size, so that a long trickle does not leave a table a record."""
        parts = self._held[index]
        while parts and len(parts[-1]) <= min(2 * len(part), _MERGED_ROWS):
            part = _joined([parts.pop(), part])
        parts.append(part)

    def _take(self, indexes: Iterable[int]) -> Transactions:
        return _joined([part for index in indexes for part in self._held.pop(index, ())])

    def _disbelieve(self, swept: list[int], end_us: int) -> None:
        """Idle partitions must not follow wrong clocks, or whichever resumes first would close
        windows before the rest have shown their share."""
        for each in self._partitions.values():
            if each.watermark.latest_us // self.window_us in swept:
                each.ceiling_us = end_us
                self._leads = [(at_us, min(lead_us, end_us)) for at_us, lead_us in self._leads]

    def _refuse_to_split_a_snapshot(self) -> None:
        if name := next((n for n, each in self._partitions.items() if each.is_in_snapshot), None):
            raise EddywatchError(
                f"{name} holds a database snapshot, whose rows are not in time order, and"
                f" {self.waiting:,} records already wait for its end. Raise --max-waiting above the"
                " table's size. Or export the table, and start under another --name with that file"
                " as --prime and with --start-from latest."
            )

    def _frontier(self, due: int) -> int:
        """The last open window that may move the graph, as far as it matters up to `due`.

        Late records alone never move it, nor does a window that only wrong clocks have reached.
        """
        candidates = sorted(self._on_time)
        frontier = candidates[0] if self.closed == NEVER else self.closed
        sources = [each.watermark for each in self._partitions.values() if len(each.watermark)]
        lasting_us = (max(each.watermark_us, each.sustained_us) for each in sources)
        certain = max(max(lasting_us, default=NEVER) // self.window_us, self._snapshot_until)
        if due <= certain and due in self._on_time:
            return due
        last = due
        if sources:  # Traffic has stopped: nothing is coming to confirm or refute the last ones.
            steady = (each.steady_until(self.window_us, self.grace_us) for each in sources)
            certain = max(certain, frontier, *steady)
            end_us = unbroken_until(sources, (certain + 1) * self.window_us - 1, self.window_us)
            certain = max(certain, end_us // self.window_us + 1)
            floor_us = (certain - EDGE_LIFETIME) * self.window_us  # slow clocks refute nothing
            endings_us = [each.ts_us[each.ts_us >= floor_us][-1:] for each in sources]
            last_us = int(np.concatenate(endings_us).max(initial=NEVER))
            last = (last_us + self.grace_us) // self.window_us + 1
        for index in candidates:
            if index <= certain or index <= min(last, frontier + EDGE_LIFETIME):
                frontier = max(frontier, index)
        return frontier


def held_in(state: State) -> Transactions:
    """The records in a saved buffer."""
    return Transactions.concat([Transactions.from_bytes(data) for _, data in state["held"]])


def _joined(parts: list[Transactions]) -> Transactions:
    return Transactions(Transactions.concat(parts).table.combine_chunks())
