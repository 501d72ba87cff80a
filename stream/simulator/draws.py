"""Random draws that look human: amounts, times of day, delays and popularity."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from eddywatch.stream.simulator.payments import Floats, Ints
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US

# How busy each hour is, from midnight.
_RHYTHM = (6, 3, 2, 2, 2, 4, 12, 28, 48, 58, 66, 78, 96, 90, 74, 72, 82, 98, 96, 80, 60, 42, 26, 13)
_HOURS_US = np.arange(25) * HOUR_US
_SHARE_BY_HOUR = np.cumsum([0, *_RHYTHM]) / sum(_RHYTHM)


def weekday(day: int) -> int:
    """Monday is 0. Days count from 1 January 1970, a Thursday."""
    return (day + 3) % 7


def times(rng: Generator, day: int, count: int) -> Ints:
    """Random times in a day, more often in its busy hours."""
    return _instants_us(np.full(count, day), rng.random(count))


def later(rng: Generator, ts_us: Ints, low_h: float, high_h: float) -> Ints:
    """A time from `low_h` to `high_h` hours after each. Night hours count for less."""
    days, time_us = np.divmod(ts_us, DAY_US)
    share = np.interp(time_us, _HOURS_US, _SHARE_BY_HOUR)
    more_days, share = np.divmod(share + log_uniform(rng, low_h, high_h, len(ts_us)) / 24, 1)
    return _instants_us(days + more_days.astype(np.int64), share) + MINUTE_US


def _instants_us(days: Ints, share: Floats) -> Ints:
    return days * DAY_US + np.interp(share, _SHARE_BY_HOUR, _HOURS_US).astype(np.int64)


def log_uniform(rng: Generator, low: float, high: float, count: int) -> Floats:
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def amounts(rng: Generator, median_cents: ArrayLike, spread: ArrayLike, count: int) -> Ints:
    """Log-normal amounts in cents. `spread` is the deviation of their logarithm."""
    factor = np.exp(np.asarray(spread) * rng.standard_normal(count))
    return np.rint(np.asarray(median_cents) * factor).astype(np.int64)


def rounded(rng: Generator, cents: Ints, share: float) -> Ints:
    """The amounts, with this share of them made round: 20, 350 or 12,000."""
    step = np.maximum(10 ** np.floor(np.log10(np.maximum(cents, 1))) / 10, 100)
    step *= rng.choice([1, 5], len(cents))
    neat = np.maximum(np.rint(cents / step), 1) * step
    return np.where(rng.random(len(cents)) < share, neat, cents).astype(np.int64)


def popularity(count: int) -> Floats:
    """Zipf's law: shares that sum to one, the first the largest."""
    weights = 1 / np.arange(2, count + 2)
    return weights / weights.sum()


def popular(rng: Generator, seats: Ints, count: int) -> Ints:
    """Picks `count` of these seats at random, weighted by `popularity`."""
    return rng.choice(seats, count, p=popularity(len(seats)))


def some(rng: Generator, seats: Ints, mean: ArrayLike) -> Ints:
    """Repeats each seat a Poisson number of times, with this mean."""
    return np.repeat(seats, rng.poisson(np.asarray(mean), len(seats)))
