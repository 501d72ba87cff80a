"""Payments as the simulator plans them: numbered accounts and whole cents."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddywatch.stream.times import SECOND_US

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


class Payments(NamedTuple):
    src: Ints
    dst: Ints
    cents: Ints
    ts_us: Ints
    scheme: NDArray[np.str_]

    @classmethod
    def of(
        cls, src: ArrayLike, dst: ArrayLike, cents: ArrayLike, ts_us: ArrayLike, scheme: str = ""
    ) -> Self:
        """Payments of at least a cent, on whole seconds. One value stands for a column of it."""
        src, dst, cents, ts_us = (
            np.asarray(column, np.int64) for column in np.broadcast_arrays(src, dst, cents, ts_us)
        )
        on_the_second_us = ts_us - ts_us % SECOND_US
        return cls(src, dst, np.maximum(cents, 1), on_the_second_us, np.full(len(src), scheme))

    @classmethod
    def concat(cls, parts: Iterable["Payments"]) -> Self:
        """All the parts in a row. No parts give no payments."""
        return cls(*map(np.concatenate, zip(cls.of([], [], [], []), *parts, strict=True)))

    def take(self, rows: NDArray[Any]) -> Self:
        """The payments at these positions, or where this mask is true."""
        return type(self)(*(column[rows] for column in self))


class PendingPayments:
    """Payments that are planned and wait for their time, such as a refund or a later hop."""

    def __init__(self) -> None:
        self._waiting = Payments.concat([])

    def release(self, planned: Payments, until_us: int) -> Payments:
        """Add `planned`, then hand over everything before `until_us`."""
        payments = Payments.concat([self._waiting, planned])
        due = payments.ts_us < until_us
        self._waiting = payments.take(~due)
        return payments.take(due)
