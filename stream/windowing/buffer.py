"""When event-time windows close, over the partitions of a topic.

That depends on the wall clock, so deciding (`due`) and doing (`cut`) are two calls, and a recorded
`Trigger` repeats. The records themselves wait in a `Holding`, or in one for each worker.
"""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.holding import Closing
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import EDGE_LIFETIME
from eddywatch.stream.windowing.watermark import (
    LOOK_AHEAD,
    SETTLE_US,
    PartitionWatermark,
    unbroken_until,
)

MAX_WINDOWS_PER_CUT = 32
PAUSE_ABOVE = 100_000
"""With more records than this waiting, partitions that run ahead are paused."""

PATIENCE = 6
"""A partition without lag may hold a complete window back for this many idle timeouts."""

CATCHING_UP = 0.01
"""Or for longer, if in that time it has made up this share of the way, as a backfill does."""


@dataclass(frozen=True)
class Trigger:
    through: int
    """Windows up to this index close."""

    sweep: int
    """What is left in windows up to this index is scored without moving the graph."""


class RecordTimes(NamedTuple):
    """The timestamps of a partition's next records, and which are a database's older rows."""

    ts_us: NDArray[np.int64]
    is_update: NDArray[np.bool_]
    is_snapshot: NDArray[np.bool_]


@dataclass
class _HoldUp:
    """A window that one partition alone keeps open, and where that partition was, since when."""

    window: int
    from_us: int
    since_us: int
    is_over: bool = False
    """Windows go on without the partition."""


@dataclass
class _Partition:
    timestamps: PartitionWatermark
    idle_us: int
    heard_us: int = NEVER
    """When it last gave a record that was not late, by the wall clock."""

    is_in_snapshot: bool = False
    hold_up: _HoldUp | None = None
    ceiling_us: int = -NEVER
    """If its last records were taken for wrong clocks, how far it counts until it gives more."""

    @property
    def caught_up_us(self) -> int:
        return self.timestamps.caught_up_us

    @property
    def is_silent(self) -> bool:
        return self.caught_up_us - self.heard_us >= self.idle_us

    @property
    def is_left_behind(self) -> bool:
        return bool(self.hold_up and self.hold_up.is_over)

    @property
    def is_idle(self) -> bool:
        return self.is_silent or self.is_left_behind

    @property
    def reached_us(self) -> int:
        """After a pause, its last records have stood for long enough."""
        has_paused = self.caught_up_us - self.heard_us >= self.timestamps.settle_us
        reached_us = self.timestamps.latest_us if has_paused else self.timestamps.watermark_us
        return min(reached_us, self.ceiling_us)


class WindowBuffer:
    """Counts the records in open windows, and closes one once it is complete on every partition."""

    def __init__(self, window_us: int, grace_us: int, idle_us: int, max_waiting: int) -> None:
        self.window_us = window_us
        self.grace_us = grace_us
        self.closed = NEVER
        """The index of the last window that closed."""

        self._idle_us = idle_us
        self._max_waiting = max_waiting
        self._partitions: dict[str, _Partition] = {}
        self._restored: dict[str, NDArray[np.int64]] = {}  # timestamps, until a partition is seen
        self._open = Counter[int]()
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

    def add(self, partition: str, arrivals: RecordTimes, now_us: int) -> int:
        """Takes a partition's next records, and gives the number that are late."""
        source, (ts_us, is_update, is_snapshot) = self._partition(partition, now_us), arrivals
        for index in self.adopt(ts_us):
            self._opened_us.setdefault(index, now_us)
        is_on_time = ts_us // self.window_us > self.closed
        if is_on_time.any():
            source.heard_us, source.is_in_snapshot = now_us, bool(is_snapshot[is_on_time][-1])
            source.ceiling_us = -NEVER
            last_us = ts_us[is_snapshot].max(initial=NEVER)
            self._snapshot_until = max(self._snapshot_until, int(last_us) // self.window_us)
        # A snapshot comes in the order of its keys, and an update keeps its row's first timestamp.
        is_old = is_snapshot | (is_update & (ts_us <= source.timestamps.latest_us))
        look_ahead = min(max(self._max_waiting // (4 * len(self._partitions)), 1), LOOK_AHEAD)
        telling_us = ts_us[is_on_time & ~is_old]
        source.timestamps = source.timestamps.followed_by(telling_us, now_us, look_ahead)
        return int((~is_on_time & ~is_update).sum())

    def adopt(self, ts_us: NDArray[np.int64]) -> list[int]:
        """Takes records that move no watermark, and gives the windows that they join."""
        own = ts_us // self.window_us
        indexes, counts = np.unique(np.maximum(own, self.closed + 1), return_counts=True)
        self._open.update(dict(zip(indexes.tolist(), counts.tolist(), strict=True)))
        self._on_time.update(indexes[np.isin(indexes, own)].tolist())
        return indexes.tolist()

    def caught_up(self, partition: str, as_of_us: int) -> None:
        """Everything that the partition held at that wall-clock time has been added."""
        source = self._partitions[partition]
        source.timestamps = replace(source.timestamps, caught_up_us=as_of_us)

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
        return [name for name, each in self._partitions.items() if self._gives_up_on(each, held)]

    def latest_us(self, partition: str) -> int:
        """The median of its last few timestamps."""
        return self._partitions[partition].timestamps.latest_us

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
        """The cut to make now, if any. Ask again after making it."""
        complete = self.watermark_us // self.window_us - 1
        if self.waiting >= self._max_waiting and complete < min(self._open):
            self._refuse_to_cut_a_snapshot()
            complete = min(self._open)
        indexes = sorted(index for index in self._open if index <= complete)[:MAX_WINDOWS_PER_CUT]
        if not indexes:
            return None
        frontier = self._frontier(indexes[-1])
        through = max((index for index in indexes if index <= frontier), default=self.closed)
        return Trigger(through, sweep=indexes[-1])

    def cut(self, cut: Trigger) -> list[Closing]:
        """The windows that the cut closes, in order. Empty ones are left out."""
        indexes = sorted(index for index in self._open if index <= cut.sweep)
        closings = [Closing(index, False, [index]) for index in indexes if index <= cut.through]
        if swept := [index for index in indexes if index > cut.through]:
            closings.append(Closing(cut.through, True, swept))
            self._disbelieve(swept, (cut.through + 1) * self.window_us)
        for index in indexes:
            del self._open[index]
            self._opened_us.pop(index, None)
            self._on_time.discard(index)
        self.closed = cut.through
        return closings

    def state(self) -> State:
        timestamps = {name: each.timestamps.ts_us for name, each in self._partitions.items()}
        return {
            "closed": self.closed,
            "timestamps": self._restored | timestamps,
            "open": sorted(self._open.items()),
            "on_time": sorted(self._on_time),
            "snapshot_until": self._snapshot_until,
        }

    def restore(self, state: State) -> None:
        """For a new windower. Idleness is not saved: each partition has to show it again."""
        state = state if "timestamps" in state else _from_format_1(state)
        self.closed, self._on_time = state["closed"], set(state["on_time"])
        self._open = Counter(dict(state["open"]))
        self._restored, self._snapshot_until = dict(state["timestamps"]), state["snapshot_until"]

    def _partition(self, name: str, now_us: int) -> _Partition:
        if name not in self._partitions:
            saved_us = self._restored.pop(name, np.zeros(0, np.int64))
            none = PartitionWatermark(min(SETTLE_US, self._idle_us))
            timestamps = none.followed_by(saved_us, now_us, LOOK_AHEAD)
            self._partitions[name] = _Partition(timestamps, self._idle_us)
        return self._partitions[name]

    def _all_idle(self) -> bool:
        """Whether all were read to their ends well after the last sign of life on any."""
        partitions = self._partitions.values()
        heard_us = (each.heard_us for each in partitions if not each.is_left_behind)
        last_sign_us = max([self.waiting_since_us or NEVER, *heard_us])
        caught_up_us = min((each.caught_up_us for each in partitions), default=NEVER)
        return caught_up_us - last_sign_us >= self._idle_us

    def _progress_us(self, partition: _Partition) -> int:
        """An idle partition follows the others, one idle timeout behind.

        So when traffic resumes on one partition, the rest have that long to show their share.
        """
        if not partition.is_idle:
            return partition.reached_us
        then_us = partition.caught_up_us - self._idle_us
        known = bisect_right(self._leads, then_us, key=itemgetter(0))
        return max(partition.reached_us, self._leads[known - 1][1] if known else NEVER)

    def _gives_up_on(self, partition: _Partition, held: int | None) -> bool:
        """Whether its time to reach a window has just run out. `held` is the last open window that
        is complete on another partition."""
        timestamps, hold_up = partition.timestamps, partition.hold_up
        own = max(timestamps.watermark_us, timestamps.sustained_us) // self.window_us
        if partition.is_silent or partition.is_in_snapshot or not len(timestamps):
            partition.hold_up = None
            return False
        if hold_up and own <= hold_up.window and hold_up.window in self._open:
            waited_us = partition.caught_up_us - hold_up.since_us
            if hold_up.is_over or waited_us < PATIENCE * self._idle_us:
                return False
            way_us = hold_up.window * self.window_us - hold_up.from_us
            if timestamps.latest_us - hold_up.from_us < max(2 * waited_us, CATCHING_UP * way_us):
                hold_up.is_over = True
                return True
        partition.hold_up = None
        if held is not None and own <= held and partition.caught_up_us > NEVER:
            partition.hold_up = _HoldUp(held, timestamps.latest_us, partition.caught_up_us)
        return False

    def _disbelieve(self, swept: list[int], end_us: int) -> None:
        """Idle partitions must not follow wrong clocks, or whichever resumes first would close
        windows before the rest have shown their share."""
        for each in self._partitions.values():
            if each.timestamps.latest_us // self.window_us in swept:
                each.ceiling_us = end_us
                self._leads = [(at_us, min(lead_us, end_us)) for at_us, lead_us in self._leads]

    def _refuse_to_cut_a_snapshot(self) -> None:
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
        sources = [each.timestamps for each in self._partitions.values() if len(each.timestamps)]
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


def _from_format_1(state: State) -> State:
    """It kept a clock and the last few timestamps for each partition, with NEVER for none yet."""
    recent = {name: np.array(ts_us) for name, (_, ts_us) in state["clocks"].items()}
    timestamps = {name: ts_us[ts_us != NEVER] for name, ts_us in recent.items()}
    return state | {"timestamps": timestamps, "snapshot_until": NEVER}
