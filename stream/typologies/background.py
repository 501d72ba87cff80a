"""The honest traffic that schemes are planted in, and that lends them its accounts and amounts."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.times import DAY_US

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]

SENDER, RECEIVER = 0, 1
"""The two roles, in the order of `Background.ends`."""

FIRST_NEW_ACCOUNT = 1 << 39
"""Accounts are numbers. Those that are opened for a scheme are from this one to twice this."""

_TRIED = 16  # payments for each account that is drawn, so that quiet ones have their chance


@dataclass(frozen=True)
class Background:
    """Some of a stream's payments, in time order.

    Args:
        ends: [2, payments]: the senders and the receivers, as numbers below `FIRST_NEW_ACCOUNT`.
        amount: NaN where there is none.
        ts_us: Their times.
        unit_us: What a scheme takes for a day: a tenth of the horizon.
        threshold: The amount that structuring stays just under.
    """

    ends: Ints
    amount: Floats
    ts_us: Ints
    unit_us: int = DAY_US
    threshold: float = 10_000

    @cached_property
    def amounts(self) -> Floats:
        """The positive ones, in order. A stream without any gets one that stands for all."""
        positive = self.amount[self.amount > 0]
        return np.sort(positive) if len(positive) else np.array([self.threshold / 100])

    @cached_property
    def decimals(self) -> int:
        return decimals_of(self.amounts)

    @cached_property
    def share_without_amount(self) -> float:
        return float(np.isnan(self.amount).mean())

    def rows(self, rng: Generator, count: int, role: int, near: slice, evenness: float) -> Ints:
        """Up to so many of these payments, each with another account in this role.

        With `evenness` 0 an account is drawn as often as it deals, and with 1 all are alike.
        """
        rows = rng.integers(near.start, near.stop, _TRIED * count)
        race = rng.exponential(size=len(rows)) * self._dealings[role, rows] ** evenness
        rows = rows[race.argsort()]
        return rows[np.sort(np.unique(self.ends[role, rows], return_index=True)[1])[:count]]

    def around(self, ts_us: int, reach_us: int) -> slice:
        """The payments within this reach of a time, and at least one."""
        start, stop = self.ts_us.searchsorted([ts_us - reach_us, ts_us + reach_us]).tolist()
        return slice(min(start, max(stop - 1, 0)), max(stop, 1))

    def in_rhythm(self, ts_us: Floats) -> Floats:
        """Moves times within their days, so that they follow the stream's busy and quiet hours."""
        if self.ts_us[-1] - self.ts_us[0] < DAY_US:
            return ts_us
        days, time_us = np.divmod(ts_us, DAY_US)
        evenly_us = np.linspace(0, DAY_US, len(self._times_of_day_us))
        return days * DAY_US + np.interp(time_us, evenly_us, self._times_of_day_us)

    def on_the_clock(self, ts_us: Floats) -> Ints:
        """Rounds times down as the stream's are: to seconds, say, or to dates."""
        first_us = self.ts_us[0]
        return first_us + (ts_us.astype(np.int64) - first_us) // self._tick_us * self._tick_us

    @cached_property
    def _dealings(self) -> Ints:
        """[2, payments]: how many of them that account has in that role."""
        groups = (np.unique(each, return_inverse=True, return_counts=True) for each in self.ends)
        return np.stack([counts[inverse] for _, inverse, counts in groups])

    @cached_property
    def _times_of_day_us(self) -> Floats:
        return np.quantile(self.ts_us % DAY_US, np.linspace(0, 1, 97))

    @cached_property
    def _tick_us(self) -> int:
        return int(np.gcd.reduce(np.diff(self.ts_us))) or 1


def decimals_of(numbers: Floats) -> int:
    """Those that nearly all of them keep to: 0 for yen, and up to 8, as for bitcoin."""
    shares = (np.mean(numbers.round(count) == numbers) for count in range(8))
    return next((count for count, share in enumerate(shares) if share > 0.99), 8)


def new_accounts(rng: Generator, count: int) -> Ints:
    return rng.integers(FIRST_NEW_ACCOUNT, 2 * FIRST_NEW_ACCOUNT, count)
