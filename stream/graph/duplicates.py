"""The payments that have been seen, so that one that is sent again is known for a duplicate."""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.state import State
from eddywatch.stream.tensors import pick, run_starts, which
from eddywatch.stream.transactions import EDGE_LIFETIME

CAPACITY = 100_000_000
"""Payments, at eight bytes each. Where more pass within the memory, it is cut short."""

_GENERATIONS = 8
"""Keys expire a generation at a time, and so outlast their memory by up to an eighth."""

_RUN_RATIO = 8
"""Each sorted run is this many times as long as the next, so that a look-up searches few."""


class SeenPayments:
    """An expiring set of payment keys, held as sorted arrays on the CPU."""

    def __init__(self) -> None:
        # Sorted runs, longest first, by the index of the window at which they expire.
        self._generations: dict[int, list[NDArray[np.int64]]] = defaultdict(list)

    def contains(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether it has each. Sorted keys are found several times as fast."""
        found = np.zeros(len(keys), bool)
        for runs in self._generations.values():
            for run in filter(len, runs):
                found |= run.take(run.searchsorted(keys), mode="clip") == keys
        return found

    def novel(self, edges: Edges) -> Tensor:
        """The positions of the first edge of each payment that it does not have, in time order."""
        order = edges.in_time_order()
        keys, by_key = pick(edges.payment_keys, order).sort(stable=True)
        is_new = torch.from_numpy(~self.contains(keys.cpu().numpy())).to(keys.device)
        first = run_starts(keys) & is_new
        return pick(order, which(torch.empty_like(first).scatter_(0, by_key, first)))

    def add(self, keys: NDArray[np.int64], now: int, memory: int, per_window: float) -> int:
        """Remembers these new keys for `memory` windows after window `now`, or for fewer if at
        `per_window` that is over the capacity. Never for less than their edges live.

        Gives the number of windows by which the capacity has cut their memory short.
        """
        wanted = max(memory, EDGE_LIFETIME)
        memory = max(min(wanted, int(CAPACITY / max(per_window, 1))), EDGE_LIFETIME)
        # A power of two, so that a memory which changes with the traffic opens few generations.
        length = 1 << (memory // _GENERATIONS).bit_length() - 1
        runs, run = self._generations[((now + memory) // length + 1) * length], np.sort(keys)
        while runs and len(runs[-1]) <= _RUN_RATIO * len(run):
            run = _merged([runs.pop(), run])
        if len(run) or not runs:
            runs.append(run)
        return wanted - memory

    def expire(self, now: int) -> None:
        for end in [end for end in self._generations if end <= now]:
            del self._generations[end]

    def state(self) -> State:
        """A table of keys for each generation. All workers have the same generations."""
        for runs in self._generations.values():
            runs[:] = [_merged(runs)] if len(runs) > 1 else runs
        generations = sorted(self._generations.items())
        return {str(end): {"keys": torch.from_numpy(run)} for end, (run,) in generations}

    def restore(self, state: State) -> None:
        self._generations.clear()
        for end, table in state.items():
            self._generations[int(end)] = [table["keys"].numpy()]


def _merged(runs: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    merged = np.concatenate(runs)
    merged.sort(kind="stable")  # which takes linear time for a few sorted runs
    return merged
