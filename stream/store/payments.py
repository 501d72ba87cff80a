"""What is kept of each payment for the sake of its label, which may come months later."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

Columns: TypeAlias = Mapping[str, NDArray[np.int64]]

_SEGMENT = 1 << 16  # sorting so many takes 5 ms, and ten million make only 150 runs to search
_MOST_PARTS = 256  # of the open segment, each of which costs a call when it is searched


class _Segment(NamedTuple):
    """Some payments that expire together. It never changes."""

    keys: NDArray[np.int64]
    columns: Columns
    latest_us: int


class PaymentIndex:
    """Columns of 64-bit keys for the latest `capacity` payments, at eight bytes each.

    Adding only appends. Payments are sorted, and expire, a segment at a time.

    >>> index = PaymentIndex(capacity=1000)
    >>> index.add(np.array([7, 8]), {"device": np.array([70, 80])}, latest_us=0)
    >>> rows, found = index.find(np.array([9, 8]))
    >>> rows.tolist(), found["device"].tolist()
    ([1], [80])
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._sorted, self._open = capacity, list[_Segment](), list[_Segment]()

    def add(self, keys: NDArray[np.int64], columns: Columns, latest_us: int) -> None:
        self._open.append(_Segment(keys, columns, latest_us))
        if len(self._open) > _MOST_PARTS:
            self._open = [_joined(self._open)]

    def find(self, keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], Columns]:
        """Each payment that has one of these keys: that key's place among them, and its columns.

        A column that a payment was added without is 0.
        """
        unsorted = _joined(self._open)
        found = []
        for segment in *self._sorted, _in_order(_taken(unsorted, np.isin(unsorted.keys, keys))):
            starts, ends = (segment.keys.searchsorted(keys, side) for side in ("left", "right"))
            rows = np.repeat(np.arange(len(keys)), ends - starts)
            places = starts[rows] + np.arange(len(rows)) - rows.searchsorted(rows)
            found.append(_taken(segment, places)._replace(keys=rows))
        return _joined(found)[:2]

    def expire(self, since_us: int) -> None:
        """Forgets what is older than this, or does not fit. Call it after each of the store's
        blocks."""
        if sum(len(each.keys) for each in self._open) >= min(_SEGMENT, self._capacity // 8):
            self._sorted, self._open = [*self._sorted, _in_order(_joined(self._open))], []
        self._sorted = [each for each in self._sorted if each.latest_us >= since_us]
        while sum(len(each.keys) for each in self._sorted) > self._capacity:
            del self._sorted[0]

    def state(self) -> State:
        return {"sorted": [*self._sorted], "open": [_joined(self._open)]}

    def restore(self, state: State) -> None:
        self._sorted, self._open = ([_Segment(*s) for s in state[n]] for n in ("sorted", "open"))


def _joined(parts: Sequence[_Segment]) -> _Segment:
    columns = {
        name: np.concatenate([each.columns.get(name, np.zeros_like(each.keys)) for each in parts])
        for name in sorted({name for each in parts for name in each.columns})
    }
    keys = np.concatenate([np.zeros(0, np.int64), *(each.keys for each in parts)])
    return _Segment(keys, columns, max((each.latest_us for each in parts), default=NEVER))


def _taken(segment: _Segment, rows: NDArray[np.int64] | NDArray[np.bool_]) -> _Segment:
    columns = {name: each[rows] for name, each in segment.columns.items()}
    return _Segment(segment.keys[rows], columns, segment.latest_us)


def _in_order(segment: _Segment) -> _Segment:
    return _taken(segment, segment.keys.argsort())
