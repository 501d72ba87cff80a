"""Payments as the simulator plans them: numbered accounts and whole cents."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddywatch.stream.times import SECOND_US

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


class Payments(NamedTuple):
    """A batch of payments as columns.

    Attributes:
        scheme: Its name. It is empty for a payment that is not fraud.
        recurs: Whether it is one of a series, as rent is.
        gang: The number of the scheme that it belongs to, even as cover, or else 0.
        by, risk: As in a typology's `Leg`.
    """

    src: Ints
    dst: Ints
    cents: Ints
    ts_us: Ints
    scheme: NDArray[np.str_]
    recurs: NDArray[np.bool_]
    gang: Ints
    by: Ints
    risk: Floats

    @classmethod
    def of(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        cents: ArrayLike,
        ts_us: ArrayLike,
        scheme: ArrayLike = "",
        *,
        recurs: bool = False,
        gang: int = 0,
        by: ArrayLike = 0,
        risk: ArrayLike = 0.0,
    ) -> Self:
        """Builds payments of at least a cent, on whole seconds. Scalars are broadcast."""
        src, dst, cents, ts_us = (
            np.asarray(column, np.int64) for column in np.broadcast_arrays(src, dst, cents, ts_us)
        )
        on_the_second_us = ts_us - ts_us % SECOND_US
        others = (np.full(len(src), each) for each in (scheme, recurs, gang, by, risk))
        return cls(src, dst, np.maximum(cents, 1), on_the_second_us, *others)

    @classmethod
    def concat(cls, parts: Iterable["Payments"]) -> Self:
        """The parts' payments, one part after another. No parts give an empty batch."""
        return cls(*map(np.concatenate, zip(cls.of([], [], [], []), *parts, strict=True)))

    def take(self, rows: NDArray[Any]) -> Self:
        """The payments at these positions, or where this mask is true."""
        return type(self)(*(column[rows] for column in self))


class PendingPayments:
    """A queue of payments that are planned for later, such as a refund or a scheme's next hop."""

    def __init__(self) -> None:
        self._waiting = Payments.concat([])

    def release(self, planned: Payments, until_us: int) -> Payments:
        """Adds `planned` to the queue, then removes and returns all that is before `until_us`."""
        payments = Payments.concat([self._waiting, planned])
        due = payments.ts_us < until_us
        self._waiting = payments.take(~due)
        return payments.take(due)
