"""A history's rows, sorted so that those like a given payment can be found by bisection."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from eddywatch.stream.keys import mix
from eddywatch.stream.typologies.background import Ints

NO_ROW = -1


def shuffled(count: int) -> Ints:
    """Values that put rows in no order, so that neighbours are not alike for being near in time."""
    return mix(np.arange(count), np.arange(count))


class Ordering:
    """Some rows in groups, such as accounts, and within each group by a value, such as a time.

    Args:
        group: For each row of the history a number from 0, or one for all.
        value: For each row of the history.
        where: Which rows to hold. Default: all.

    Attributes:
        rows: The positions in the history, in this order.
        group: Their groups.
    """

    def __init__(
        self, group: ArrayLike, value: NDArray[Any], where: NDArray[np.bool_] | None = None
    ) -> None:
        rows = np.arange(len(value)) if where is None else np.flatnonzero(where)
        rows = rows[value[rows].argsort(kind="stable")]
        self._values, groups = value[rows], np.broadcast_to(group, len(value))[rows]
        ranks = groups.argsort(kind="stable")
        self.rows, self.group = rows[ranks], groups[ranks].astype(np.int64)
        self._stride, self._beyond = len(rows) + 1, int(self.group.max(initial=0)) + 1
        self._keys = self.group * self._stride + ranks

    def near(
        self, rng: Generator, group: ArrayLike, value: NDArray[Any], count: int, reach: int
    ) -> Ints:
        """[values, count]: random rows within `reach` places of each value, in its group if that
        has any, and else in the groups beside it."""
        low, high = (self._values.searchsorted(value, side) for side in ("left", "right"))
        start, at, stop = self._places(group, rng.integers(low, high + 1))
        is_empty = start == stop
        start = np.maximum(np.where(is_empty, 0, start), at - reach)
        stop = np.minimum(np.where(is_empty, len(self.rows), stop), at + reach)
        return self.rows[rng.integers(start[:, None], stop[:, None], (len(value), count))]

    def latest(self, group: Ints, value: NDArray[Any], count: int) -> tuple[Ints, Ints]:
        """Each group's last rows before the value, or its first row if all are later.

        Returns:
            [values, count]: the rows, the latest first, or `NO_ROW` for an empty group. Where there
            are too few, the earliest is repeated. Also [values]: how many are before the value.
        """
        start, at, stop = self._places(group, self._values.searchsorted(value))
        places = np.maximum(at[:, None] - 1 - np.arange(count), start[:, None])
        rows = np.append(self.rows, NO_ROW)[places]
        return np.where((start < stop)[:, None], rows, NO_ROW), at - start

    def neighbours(self) -> tuple[Ints, Ints]:
        """Each row that has a next one in its group, and that next one."""
        is_inside = self.group[1:] == self.group[:-1]
        return self.rows[:-1][is_inside], self.rows[1:][is_inside]

    def places_in_group(self) -> Ints:
        """For each of `rows`, how many come before it in its group."""
        return np.arange(len(self.rows)) - self.group.searchsorted(self.group)

    def _places(self, group: ArrayLike, rank: Ints) -> tuple[Ints, Ints, Ints]:
        first = np.minimum(np.broadcast_to(group, len(rank)), self._beyond) * self._stride
        start, at, stop = self._keys.searchsorted([first, first + rank, first + self._stride])
        return start, at, stop
