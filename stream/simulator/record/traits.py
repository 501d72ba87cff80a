"""Lasting traits, made by hashing, so that any number of accounts have them in no memory."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from eddywatch.stream.keys import mix
from eddywatch.stream.simulator.payments import Floats, Ints


class Traits:
    """Random values that are the same whenever the same name and holders are given.

    A holder is an array of numbers, such as accounts. More holders, such as a day, refine it.
    """

    def __init__(self, rng: Generator) -> None:
        self._seed = int(rng.integers(1 << 62))

    def key(self, name: str, holder: Ints, *more: ArrayLike) -> Ints:
        """A number of 40 bits."""
        key = np.full(len(holder), xxh3_64_intdigest(name.encode(), self._seed) >> 1)
        for each in (holder, *more, 0):
            key = mix(key, np.asarray(each, np.int64))
        return (key >> 24) + (1 << 39)

    def share(self, name: str, holder: Ints, *more: ArrayLike) -> Floats:
        """Uniform from 0 to 1."""
        return self.key(name, holder, *more) / (1 << 40)

    def has(
        self, name: str, chance: ArrayLike, holder: Ints, *more: ArrayLike
    ) -> NDArray[np.bool_]:
        return self.share(name, holder, *more) < np.asarray(chance)

    def between(self, name: str, low: float, high: float, holder: Ints, *more: ArrayLike) -> Floats:
        """Log-uniform."""
        return low * (high / low) ** self.share(name, holder, *more)

    def choice(self, name: str, weights: Sequence[float], holder: Ints, *more: ArrayLike) -> Ints:
        """A position in `weights`."""
        bounds = np.cumsum(weights)
        return bounds.searchsorted(bounds[-1] * self.share(name, holder, *more), "right")

    def renewed(self, name: str, low_days: float, high_days: float, holder: Ints, day: int) -> Ints:
        """A key that each holder replaces at an interval of its own, as a phone is."""
        days = self.between(f"{name} life", low_days, high_days, holder)
        return self.key(name, holder, np.floor(day / days + self.share(f"{name} age", holder)))
