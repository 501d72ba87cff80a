"""Samples recent honest payments, so that schemes can copy their amounts and times."""

from collections import deque

import numpy as np
from numpy.random import Generator

from eddywatch.stream.simulator.payments import Floats, Ints, Payments
from eddywatch.stream.times import DAY_US

SAMPLED_DAYS = 31
"""A whole month, so that rent and wages are always in it."""

_DAILY_SAMPLE = 1000


class HonestSample:
    """A sample of the last month's honest payments, to draw amounts and times of day from."""

    def __init__(self, people: int) -> None:
        self._sampled_share = _DAILY_SAMPLE / people
        self._days: deque[Payments] = deque(maxlen=SAMPLED_DAYS)

    def observe(self, rng: Generator, honest: Payments) -> None:
        self._days.append(honest.take(rng.random(len(honest.src)) < self._sampled_share))
        self._cents = np.sort(np.concatenate([day.cents for day in self._days]))
        self._times_us = np.sort(np.concatenate([day.ts_us for day in self._days]) % DAY_US)

    def amounts(self, rng: Generator, count: int) -> Ints:
        """Draws amounts that lie near a random rank. Each alone has the honest distribution."""
        rank = rng.random() + rng.uniform(0, 0.25) * rng.standard_normal(count)
        folded = 1 - np.abs(rank % 2 - 1)  # reflecting at 0 and 1 keeps the ranks uniform
        return self._cents[np.rint(folded * (len(self._cents) - 1)).astype(np.int64)]

    def instants_us(self, days: Floats) -> Ints:
        """Turns fractional days since 1970 into times. At .5, half a day's traffic has passed."""
        whole, share = np.divmod(days, 1)
        time_us = np.interp(share, np.linspace(0, 1, len(self._times_us)), self._times_us)
        return whole.astype(np.int64) * DAY_US + time_us.astype(np.int64)
