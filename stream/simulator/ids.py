"""Ids for accounts and transactions that reveal neither a role nor an order."""

import numpy as np
from numpy.random import Generator

from eddywatch.stream.simulator.payments import Ints

_ALPHABET = np.array(list("0123456789BCDFGHJKLMNPQRSTVWXYZA"))
_CHARACTER_BITS = 5


class IdScrambler:
    """A random one-to-one map from numbers of `bits` bits to ids such as `A-7KQ2M9XD`."""

    def __init__(self, rng: Generator, prefix: str, bits: int) -> None:
        self._prefix = prefix
        self._bits = bits
        self._keys = rng.integers(1 << bits, size=4, dtype=np.uint64) | np.uint64(1)

    def __call__(self, numbers: Ints) -> list[str]:
        mixed = numbers.astype(np.uint64)
        for key in self._keys:  # each step can be undone, so no two numbers share an id
            mixed = (mixed + key) * key % np.uint64(1 << self._bits)
            mixed ^= mixed >> np.uint64(self._bits // 2)
        shifts = np.arange(0, self._bits, _CHARACTER_BITS, dtype=np.uint64)
        characters = _ALPHABET[(mixed[:, None] >> shifts) % np.uint64(len(_ALPHABET))]
        return np.strings.add(self._prefix, characters.view(f"U{len(shifts)}").ravel()).tolist()
