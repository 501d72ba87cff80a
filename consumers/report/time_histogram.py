"""Counts over time, in bins that are wide enough to be few."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US

MOST_BINS = 120

_ROUND_US = MINUTE_US, 5 * MINUTE_US, 15 * MINUTE_US, HOUR_US, 6 * HOUR_US


@dataclass(frozen=True)
class TimeHistogram:
    """The bins of a histogram over time."""

    start_us: int
    bin_us: int
    bins: int

    @classmethod
    def over(cls, start_us: int, end_us: int, window_us: int | None) -> Self:
        """Bins that cover a span. Each is a whole number of windows, or else a round duration."""
        length_us = end_us - start_us
        fitting = (each for each in _ROUND_US if length_us <= MOST_BINS // 2 * each)
        bin_us = window_us or next(fitting, DAY_US)
        start_us -= start_us % bin_us
        while end_us - start_us > MOST_BINS * bin_us:
            bin_us *= 2
        return cls(start_us, bin_us, max(-((start_us - end_us) // bin_us), 1))

    def counts(self, times_us: ArrayLike, weights: ArrayLike | None = None) -> list[int]:
        """The count in every bin. A time outside them, as of a late record, is in the nearest."""
        places = (np.asarray(times_us, np.int64) - self.start_us) // self.bin_us
        return np.bincount(places.clip(0, self.bins - 1), weights, self.bins).astype(int).tolist()
