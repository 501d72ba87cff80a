"""One partition's event time, told from its records' timestamps although some clocks are wrong.

A burst of wrong timestamps looks just like a real jump in time, until the records after it are
seen. So a jump counts only once it has lasted, for a number of records or by the wall clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from eddywatch.stream.times import NEVER, SECOND_US

LATEST = 15
"""The watermark never passes the median of the last so many timestamps."""

LOOK_AHEAD = 32_768
"""In a backlog it passes a time once this many of the last twice as many timestamps have."""

SETTLE_US = 5 * SECOND_US
"""A jump must last this long by the wall clock, or for the idle timeout if that is shorter."""

_KEPT = 1024
"""Timestamps that are kept however old they are, to tell an outlier by when traffic stops."""


def _none() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class PartitionWatermark:
    """A partition's latest timestamps in the order of its records, and the watermark from them."""

    settle_us: int
    """How long a jump must last by the wall clock."""

    look_ahead: int = LOOK_AHEAD
    ts_us: NDArray[np.int64] = field(default_factory=_none)
    read_us: NDArray[np.int64] = field(default_factory=_none)
    """When each was read, by the wall clock."""

    caught_up_us: int = NEVER
    """Everything that the partition held at this wall-clock time has been read."""

    def __len__(self) -> int:
        return len(self.ts_us)

    def followed_by(self, ts_us: NDArray[np.int64], now_us: int, look_ahead: int) -> Self:
        """Nothing has happened later than it was read, so a fast clock counts as the wall clock."""
        if not len(ts_us):
            return self
        needed = max(len(self) - self._first_recent + LATEST, _KEPT) + len(ts_us)
        kept = slice(-min(needed, max(2 * look_ahead, _KEPT)), None)
        return type(self)(
            self.settle_us,
            look_ahead,
            np.concatenate([self.ts_us, np.minimum(ts_us, now_us)])[kept],
            np.concatenate([self.read_us, np.full(len(ts_us), now_us)])[kept],
            self.caught_up_us,
        )

    @cached_property
    def watermark_us(self) -> int:
        """The event time that the partition has reached. It can move back."""
        reached_us = min(self.latest_us, self.sustained_us)
        if len(self) - self._first_recent < self.look_ahead:
            return reached_us
        ts_us = self.ts_us[-2 * self.look_ahead :]
        return max(reached_us, int(np.partition(ts_us, -self.look_ahead)[-self.look_ahead]))

    @cached_property
    def latest_us(self) -> int:
        return _median(self.ts_us[-LATEST:]) if len(self) else NEVER

    @cached_property
    def sustained_us(self) -> int:
        """How far the wall clock can have carried event time, going both by the recent records and
        by those just before them. On a live stream that is the present, so it delays nothing."""
        if not (first := self._first_recent):
            return NEVER
        start = max(first - LATEST, 0)
        projected_us = self.ts_us[start:] + (self.read_us[-1] - self.read_us[start:])
        before_us, recent_us = np.split(projected_us, [first - start])
        return min(_median(before_us), _median(recent_us)) + self.settle_us

    def steady_until(self, window_us: int, grace_us: int) -> int:
        """The last window after which timestamps went on, in order, into two more."""
        is_in_order = self.ts_us <= np.minimum.accumulate(self.ts_us[::-1])[::-1] + grace_us
        windows = np.unique(self.ts_us[is_in_order] // window_us)
        return int(windows[-3]) if len(windows) >= 3 else NEVER

    @cached_property
    def _first_recent(self) -> int:
        """Recent records are those of the last `settle_us` of traffic. In a backlog, all are."""
        if not len(self):
            return 0
        since_us = min(self.caught_up_us, int(self.read_us[-1])) - self.settle_us
        return int(self.read_us.searchsorted(since_us, "right"))


def unbroken_until(sources: Sequence[PartitionWatermark], from_us: int, window_us: int) -> int:
    """How far past `from_us` these partitions' timestamps go on without an unusual gap.

    A running median takes out scattered wrong clocks, and a burst of them lies beyond a gap. The
    order in which stretches came does not count, since an old one may have been sent again.
    """
    smoothed = [median_filter(each.ts_us, LATEST, mode="nearest") for each in sources]
    ts_us = np.sort(np.concatenate(smoothed))
    start = max((len(ts_us) - 1) // 2, int(ts_us.searchsorted(from_us, "right")) - 1)
    gaps_us = np.diff(ts_us, append=-NEVER)
    usual_us = max(window_us, 2 * gaps_us[len(ts_us) // 4 : start].max(initial=0))
    return int(ts_us[start + np.argmax(gaps_us[start:] > usual_us)])


def _median(values: NDArray[np.int64]) -> int:
    """The lower of the two in the middle, so that it takes a majority to move it up."""
    middle = (len(values) - 1) // 2
    return int(np.partition(values, middle)[middle])
