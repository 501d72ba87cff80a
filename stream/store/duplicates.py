"""The payments that have been seen, so that one that is sent again is known for a duplicate."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import fetch, in_place
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

_GENERATIONS = 8
"""Keys expire a generation at a time, and so outlast their memory by up to an eighth."""

_RUN_RATIO = 8
"""Each sorted run is this many times as long as the next, so that a look-up searches few."""

_GUESSES, _REACH = 4, 4  # each guess leaves the square root of the error: of ten million, three


@dataclass
class _Generation:
    """Keys that expire together, as sorted runs, longest first. A run never changes."""

    opened_us: int
    latest_us: int = NEVER
    runs: list[NDArray[np.int64]] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def add(self, run: NDArray[np.int64]) -> None:
        while self.runs and len(self.runs[-1]) <= _RUN_RATIO * len(run):
            run = _merged([self.runs.pop(), run])
        self.runs += [run] if len(run) else []


def _merged(runs: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    (run := np.concatenate(runs)).sort(kind="stable")  # in linear time, for a few sorted runs
    return run


class SeenPayments:
    """An expiring set of up to `capacity` payment keys, at eight bytes each."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._generations = capacity, [_Generation(NEVER)]
        self.shortfall_us = 0
        """How much too soon the last generation went, for want of capacity."""

    def novel(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        """A mask of the first of each key that it does not have."""
        novel = np.ones(len(keys), bool)
        _strike_repeats(keys, novel, np.zeros(2 << len(keys).bit_length(), np.int64))
        places = np.empty(len(keys), np.int64)
        for run in (run for each in self._generations for run in each.runs):
            _strike_known(keys, novel, run, places)
        return novel

    def add(self, keys: NDArray[np.int64], latest_us: int) -> None:
        """Takes the `novel` keys of payments up to this time."""
        newest = self._generations[-1]
        newest.latest_us = max(newest.latest_us, newest.opened_us, latest_us)
        newest.add(np.sort(keys))

    def expire(self, now_us: int, memory_us: int) -> None:
        """Forgets the generations that are this old, and the oldest if there are too many keys."""
        *older, newest = self._generations
        if (
            now_us - newest.opened_us >= memory_us / _GENERATIONS
            or len(newest) >= self._capacity / _GENERATIONS
        ):
            newest.runs = [_merged(newest.runs)] if newest.runs else []  # no more will come
            older, newest = [*older, newest], _Generation(now_us)
        kept = [each for each in older if each.runs and each.latest_us > now_us - memory_us]
        self.shortfall_us *= len(kept) == len(older)
        while sum(map(len, kept)) > self._capacity:
            self.shortfall_us = kept.pop(0).latest_us + memory_us - now_us
        self._generations = [*kept, newest]

    def state(self) -> State:
        generations = [[g.opened_us, g.latest_us, [*g.runs]] for g in self._generations]
        return {"generations": generations, "shortfall_us": self.shortfall_us}

    def restore(self, state: State) -> None:
        self._generations = [
            _Generation(opened_us, latest_us, [*runs])
            for opened_us, latest_us, runs in state["generations"]
        ]
        self.shortfall_us = state["shortfall_us"]


@in_place
def _strike_repeats(
    keys: NDArray[np.int64], novel: NDArray[np.bool_], slots: NDArray[np.int64]
) -> None:
    """`slots` is an empty hash table, in which each key's first row is entered, counting from 1."""
    for row in range(len(keys)):
        slot = keys[row] >> 32 & (len(slots) - 1)
        while slots[slot] and keys[slots[slot] - 1] != keys[row]:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot]:
            novel[row] = False
        else:
            slots[slot] = row + 1


@in_place
def _strike_known(
    keys: NDArray[np.int64],
    novel: NDArray[np.bool_],
    run: NDArray[np.int64],
    places: NDArray[np.int64],
) -> None:
    """Keys are hashes, so a key's value says about where it would stand in a run.

    All the keys make each guess together, so that their reads from memory overlap. Where the
    last guess is not near enough, a binary search takes over, so no spread of keys is slow.
    """
    density, last = len(run) / 2.0**64, len(run) - 1
    for guess in range(_GUESSES):
        for row in range(len(keys)):
            at = places[row] if guess else 0
            places[row] = min(max(at + int((float(keys[row]) - run[at]) * density), 0), last)
            fetch(run, places[row], 1)
    for row in range(len(keys)):
        key, low, high = keys[row], max(places[row] - _REACH, 0), min(places[row] + _REACH, last)
        if not run[low] <= key <= run[high]:
            low, high = 0, last
        while high - low > 2 * _REACH:
            middle = (low + high) >> 1
            low, high = (middle, high) if run[middle] <= key else (low, middle)
        is_known = False
        for at in range(low, high + 1):
            is_known |= run[at] == key
        novel[row] &= not is_known
