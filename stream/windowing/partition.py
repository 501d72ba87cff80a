"""What the window buffer knows of one partition: how far it has come, and whether it is idle."""

from collections.abc import Container
from dataclasses import dataclass

from eddywatch.stream.times import NEVER
from eddywatch.stream.windowing.watermark import PartitionWatermark

PATIENCE = 6
"""A partition without lag may hold a complete window back for this many idle timeouts."""

CATCHING_UP = 0.01
"""Or for longer, if in that time it has made up this share of the way, as a backfill does."""


@dataclass
class _HoldUp:
    """A window that one partition alone keeps open, and where that partition was, since when."""

    window: int
    from_us: int
    since_us: int
    is_over: bool = False
    """Windows go on without the partition."""


@dataclass
class PartitionProgress:
    """One partition's watermark, and the wall-clock times that tell whether it is idle."""

    watermark: PartitionWatermark
    idle_us: int
    heard_us: int = NEVER
    """When it last gave a record that was not late, by the wall clock."""

    is_in_snapshot: bool = False
    """Its latest record is a row of a database's snapshot, and so not in time order."""

    hold_up: _HoldUp | None = None
    ceiling_us: int = -NEVER
    """If its last records were taken for wrong clocks, how far it counts until it gives more."""

    @property
    def caught_up_us(self) -> int:
        return self.watermark.caught_up_us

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
        """The event time that it has reached. After a pause, its last records count in full."""
        has_paused = self.caught_up_us - self.heard_us >= self.watermark.settle_us
        reached_us = self.watermark.latest_us if has_paused else self.watermark.watermark_us
        return min(reached_us, self.ceiling_us)

    def runs_out_of_time(
        self, held: int | None, open_windows: Container[int], window_us: int
    ) -> bool:
        """Whether it has just used up its time to reach a window that it is holding back.

        `held` is the last open window that is complete on another partition.
        """
        watermark, hold_up = self.watermark, self.hold_up
        own = max(watermark.watermark_us, watermark.sustained_us) // window_us
        if self.is_silent or self.is_in_snapshot or not len(watermark):
            self.hold_up = None
            return False
        if hold_up and own <= hold_up.window and hold_up.window in open_windows:
            waited_us = self.caught_up_us - hold_up.since_us
            if hold_up.is_over or waited_us < PATIENCE * self.idle_us:
                return False
            way_us = hold_up.window * window_us - hold_up.from_us
            if watermark.latest_us - hold_up.from_us < max(2 * waited_us, CATCHING_UP * way_us):
                hold_up.is_over = True
                return True
        self.hold_up = None
        if held is not None and own <= held and self.caught_up_us > NEVER:
            self.hold_up = _HoldUp(held, watermark.latest_us, self.caught_up_us)
        return False
