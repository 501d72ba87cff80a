"""When event-time windows close, over the partitions of a topic.

That depends on the wall clock, so deciding (`due`) and doing (`cut`) are two calls, and a recorded
`Cut` repeats. The records themselves wait in a `Holding`, or in one for each worker.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from operator import itemgetter

import numpy as np

from eddywatch.stream.holding import NEVER, Clock, Closing, Placed
from eddywatch.stream.state import State
from eddywatch.stream.times import MINUTE_US
from eddywatch.stream.transactions import EDGE_LIFETIME

MAX_WINDOWS_PER_CUT = 32
PAUSE_ABOVE = 100_000
"""With more records than this waiting, partitions that run ahead are paused."""


@dataclass(frozen=True)
class Cut:
    through: int
    """Windows up to this index close."""

    sweep: int
    """What is left in windows up to this index is scored without moving the graph."""


@dataclass
class _Partition:
    clock: Clock = field(default_factory=Clock)
    heard_us: int = NEVER
    """When it last gave a record that was not late, by the wall clock."""

    caught_up_us: int = NEVER
    """Everything that it held at this wall-clock time has been read."""


class Windower:
    """Counts the records in open windows, and closes one once it is complete on every partition."""

    def __init__(self, window_us: int, grace_us: int, idle_us: int, max_waiting: int) -> None:
        self.window_us = window_us
        self.grace_us = grace_us
        self.closed = NEVER
        """The index of the last window that closed."""

        self._idle_us = idle_us
        self._max_waiting = max_waiting
        self._partitions: dict[str, _Partition] = defaultdict(_Partition)
        self._open = Counter[int]()
        self._on_time: set[int] = set()  # the open windows that have more than late records
        self._waiting_since_us = NEVER
        self._leads: list[tuple[int, int]] = []  # wall-clock time, and the leading clock then

    @property
    def waiting(self) -> int:
        return self._open.total()

    @property
    def clocks(self) -> dict[str, Clock]:
        return {name: each.clock for name, each in self._partitions.items()}

    def watch(self, partition: str, now_us: int) -> None:
        """From now on this partition holds windows back, until it moves on or proves idle."""
        self._partitions[partition].heard_us = now_us

    def add(self, partition: str, clock: Clock, placed: Sequence[Placed], now_us: int) -> None:
        """Where a partition's next records went, and its clock after them."""
        if not placed:
            return
        if not self._open:
            self._waiting_since_us = now_us
        self.adopt(placed)
        source = self._partitions[partition]
        source.clock = clock
        if any(each.late < each.records for each in placed):
            source.heard_us = now_us
        self._note_lead(clock.now_us, now_us)

    def adopt(self, placed: Sequence[Placed]) -> None:
        for window, records, late in placed:
            self._open[window] += records
            if late < records:
                self._on_time.add(window)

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

    def cut(self, cut: Cut) -> list[Closing]:
        """The windows that the cut closes, in order. Empty ones are left out."""
        indexes = sorted(index for index in self._open if index <= cut.sweep)
        closings = [Closing(index, False, [index]) for index in indexes if index <= cut.through]
        if swept := [index for index in indexes if index > cut.through]:
            closings.append(Closing(cut.through, True, swept))
        for index in indexes:
            del self._open[index]
            self._on_time.discard(index)
        self.closed = cut.through
        return closings

    def state(self) -> State:
        return {
            "closed": self.closed,
            "clocks": {name: astuple(clock) for name, clock in self.clocks.items()},
            "open": sorted(self._open.items()),
            "on_time": sorted(self._on_time),
        }

    def restore(self, state: State) -> None:
        """For a new windower. Idleness is not saved: each partition has to show it again."""
        self.closed, self._on_time = state["closed"], set(state["on_time"])
        self._open = Counter(dict(state["open"]))
        for name, saved in state["clocks"].items():
            self._partitions[name] = _Partition(clock := Clock(*saved))
            self._note_lead(clock.now_us, NEVER)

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
            return partition.clock.now_us
        then_us = partition.caught_up_us - self._idle_us
        known = bisect_right(self._leads, then_us, key=itemgetter(0))
        return max(partition.clock.now_us, self._leads[known - 1][1] if known else NEVER)

    def _note_lead(self, clock_us: int, now_us: int) -> None:
        if not self._leads or clock_us > self._leads[-1][1]:
            self._leads.append((now_us, clock_us))
        while len(self._leads) > 1 and self._leads[1][0] < now_us - 2 * self._idle_us:
            del self._leads[0]

    def _frontier(self) -> int:
        """The last open window that may move the graph. Late records alone never do."""
        candidates = sorted(self._on_time)
        fallback = candidates[0] if self.closed == NEVER else self.closed
        return next(filter(self._is_credible, reversed(candidates)), fallback)

    def _is_credible(self, index: int) -> bool:
        """Whether time has reached this window, or only a wrong clock has."""
        partitions = self._partitions.values()
        if index <= max(each.clock.now_us for each in partitions) // self.window_us + 1:
            return True
        recent_us = np.array([each.clock.recent_us for each in partitions])
        if index > (recent_us[:, -1].max() + self.grace_us) // self.window_us + 1:
            return False  # every partition has since gone back to earlier times
        in_company = (recent_us // self.window_us >= index - EDGE_LIFETIME).sum() > 1
        end_us = (index + 1) * self.window_us
        is_current = end_us >= self.watermark_us - self._idle_us - MINUTE_US
        return bool(in_company) or is_current
