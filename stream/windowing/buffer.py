"""The buffer of open event-time windows, over the partitions of a topic."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window
from eddywatch.stream.windowing.held import HeldRecords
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

    It counts each record until its window closes. It holds one only until then, or until it is
    released to be scored on arrival.
    """

    def __init__(self, window_us: int, grace_us: int, idle_us: int, max_waiting: int) -> None:
        self.window_us = window_us
        self.grace_us = grace_us
        self.closed = NEVER
        """The index of the last window that closed."""

        self.held = HeldRecords()
        self._idle_us = idle_us
        self._max_waiting = max_waiting
        self._partitions: dict[str, PartitionProgress] = {}
        self._restored: dict[str, NDArray[np.int64]] = {}  # timestamps, until a partition is seen
        self._unfollowed: dict[str, list[tuple[RecordTimes, int]]] = defaultdict(list)
        self._open = Counter[int]()  # the records in each window, held or released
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

    @property
    def open(self) -> list[int]:
        """The indexes of the windows that have records, in order."""
        return sorted(self._open)

    @property
    def sizes(self) -> list[int]:
        """The number of records in each of them."""
        return [self._open[index] for index in self.open]

    @property
    def complete(self) -> list[int]:
        """The open windows that the watermark has passed."""
        last = self.watermark_us // self.window_us - 1
        return [index for index in self.open if index <= last]

    def watch(self, partition: str, now_us: int) -> None:
        """From now on this partition holds windows back, until it moves on or proves idle."""
        self._partition(partition, now_us).heard_us = now_us

    def hold(self, transactions: Transactions) -> None:
        """Puts each in its own window or, if that has closed, in the next open one."""
        own = transactions["ts_us"] // self.window_us
        self.held.add(transactions, np.maximum(own, self.closed + 1))
        indexes, counts = np.unique(own, return_counts=True)
        for index, count in zip(indexes.tolist(), counts.tolist(), strict=True):
            self._open[max(index, self.closed + 1)] += count
            if index > self.closed:
                self._on_time.add(index)

    def observe(self, partition: str, times: RecordTimes, now_us: int) -> int:
        """Notes a partition's next records for its watermark, and gives the number that are late.

        The watermark moves only when it is next needed: to move it costs more than a few records.
        """
        self._unfollowed[partition].append((times, now_us))
        return int(((times.ts_us // self.window_us <= self.closed) & ~times.is_update).sum())

    def releasable_until(self) -> int | None:
        """The watermark, if it has passed any held record of the oldest open window."""
        until_us = self.watermark_us
        return until_us if self.held and self.held.has_before(min(self._open), until_us) else None

    def release(self, until_us: int | None) -> Transactions:
        """Gives up all that is held, or only the oldest open window's from before this time."""
        if until_us is None:
            return self.held.take_all()
        return self.held.take_before(min(self._open, default=NEVER), until_us)

    def erase(self, erased: ErasureFilter, released: Mapping[int, int]) -> int:
        """Drops the held records that this covers, and gives their number.

        `released` counts, by window, those that it has given up and are gone too.
        """
        held = self.held.erase(erased)
        for index in self._open:
            self._open[index] -= held[index] + released.get(index, 0)
        return held.total()

    def caught_up(self, partition: str, as_of_us: int) -> None:
        """Everything that the partition held at that wall-clock time has been observed."""
        source = self._partitions[partition]
        source.watermark = replace(source.watermark, caught_up_us=as_of_us)

    def tick(self, now_us: int) -> list[str]:
        """Call it before `due`. It gives the partitions that windows go on without from now."""
        self._move_watermarks()
        self.held.sort()
        lead_us = max((each.reached_us for each in self._partitions.values()), default=NEVER)
        if not self._leads or lead_us != self._leads[-1][1]:
            self._leads.append((now_us, lead_us))
        while len(self._leads) > 1 and self._leads[1][0] < now_us - 2 * self._idle_us:
            del self._leads[0]
        for index in self._open:
            self._opened_us.setdefault(index, now_us)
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

    def due(self, most_windows: int = MAX_WINDOWS_PER_TRIGGER) -> Trigger | None:
        """The trigger to fire now, if any. Ask again after closing its windows."""
        self._move_watermarks()
        indexes = self.complete[:most_windows]
        if not indexes and self.waiting >= self._max_waiting:
            self._refuse_to_split_a_snapshot()
            indexes = self.open[:1]
        if not indexes:
            return None
        frontier = self._frontier(indexes[-1])
        through = max((index for index in indexes if index <= frontier), default=self.closed)
        return Trigger(through, sweep=indexes[-1])

    def close(self, trigger: Trigger) -> list[Window]:
        """The open windows that the trigger closes, in order, with the records still held."""
        self._move_watermarks()
        indexes, take = [index for index in self.open if index <= trigger.sweep], self.held.take
        windows = [Window(each, take([each])) for each in indexes if each <= trigger.through]
        if swept := [index for index in indexes if index > trigger.through]:
            stragglers = Window(trigger.through, take(swept), stragglers=True, sweep=trigger.sweep)
            windows.append(stragglers)
            self._disbelieve(swept, (trigger.through + 1) * self.window_us)
        for index in indexes:
            del self._open[index]
            self._opened_us.pop(index, None)
            self._on_time.discard(index)
        self.closed = trigger.through
        return windows

    def state(self) -> State:
        self._move_watermarks()
        timestamps = {name: each.watermark.ts_us for name, each in self._partitions.items()}
        return {
            "closed": self.closed,
            "held": self.held.state(),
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
        self.held.restore(state["held"])

    def _move_watermarks(self) -> None:
        unfollowed, self._unfollowed = self._unfollowed, defaultdict(list)
        for name, batches in unfollowed.items():
            columns = zip(*(times for times, _ in batches), strict=True)
            self._move_watermark(name, RecordTimes(*map(np.concatenate, columns)), batches[-1][1])

    def _move_watermark(self, partition: str, times: RecordTimes, now_us: int) -> None:
        source, (ts_us, is_update, is_snapshot) = self._partition(partition, now_us), times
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
    """The records that a saved buffer holds."""
    return Transactions.concat([Transactions.from_bytes(data) for _, data in state["held"]])
