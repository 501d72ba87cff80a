"""The circumstances of real and planted payments, by which donors are found."""

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.times import DAY_US
from eddywatch.stream.typologies.background import RECEIVER, SENDER, Floats, Ints
from eddywatch.stream.typologies.record.ordering import NO_ROW, Ordering, shuffled

CANDIDATES = 8
"""The rows among which a donor is chosen."""


class Guide(Enum):
    """What a field's value follows. Of two that it follows equally, the earlier counts."""

    SENDER = auto()
    RECEIVER = auto()
    OUTCOME = auto()
    AMOUNT = auto()
    TIME = auto()
    TIME_OF_DAY = auto()
    KIND = auto()
    """The kind of payment: its size, its receiver's popularity, and whether it is a one-off."""


ROLES = {Guide.SENDER: SENDER, Guide.RECEIVER: RECEIVER}


class Rows(NamedTuple):
    """Payments as columns. Real ones are in time order.

    Attributes:
        ends: As in `Background`.
        amount: In the base currency, where it has been converted.
        currency: The currency's number.
        size: The amount's rank among its currency's, from 0 to 1.
    """

    ends: Ints
    ts_us: Ints
    amount: Floats
    currency: Ints
    size: Floats


class Context:
    """A history's rows, ordered by each `Guide`."""

    def __init__(self, real: Rows, failed: NDArray[np.bool_]) -> None:
        self.real, self.failed, self._accounts = real, failed, int(real.ends.max()) + 1
        self._popularity = np.bincount(real.ends[RECEIVER], minlength=self._accounts + 1)
        self._pairs, pair = np.unique(self._pairs_of(real), return_inverse=True)
        self._is_one_off = (np.bincount(pair, ~failed) <= 1)[pair]
        self.orderings = {
            Guide.SENDER: Ordering(real.ends[SENDER], real.ts_us),
            Guide.RECEIVER: Ordering(real.ends[RECEIVER], real.ts_us),
            Guide.OUTCOME: Ordering(failed, shuffled(len(failed))),
            Guide.AMOUNT: Ordering(real.currency, real.size),
            Guide.TIME: Ordering(0, real.ts_us),
            Guide.TIME_OF_DAY: Ordering(0, real.ts_us % DAY_US),
        }
        self._by_kind = Ordering(self._kinds(real, self._is_one_off), real.size)

    def alike(self, rng: Generator, planted: Rows) -> tuple[Ints, Floats]:
        """[payments, candidates]: real rows of each one's kind or to its receiver, and how unlike
        it each of those is."""
        is_one_off = ~np.isin(self._pairs_of(planted), self._pairs)
        receiver = planted.ends[RECEIVER]
        rows = np.hstack([
            self._by_kind.near(rng, self._kinds(planted, is_one_off), planted.size, CANDIDATES, 50),
            self.orderings[Guide.RECEIVER].near(rng, receiver, planted.ts_us, CANDIDATES, 50),
        ])  # fmt: skip
        is_elsewhere = self.real.ends[RECEIVER, rows] != receiver[:, None]
        distance = 1.5 * is_elsewhere + 3 * (self._is_one_off[rows] != is_one_off[:, None])
        distance += 3 * np.abs(self.real.size[rows] - planted.size[:, None])
        distance[:, CANDIDATES:][is_elsewhere[:, CANDIDATES:]] = np.inf
        return rows, distance

    def closest(self, rng: Generator, planted: Rows, guide: Guide) -> Ints:
        """A real row for each, with much the same amount, time or time of day."""
        group, value = {
            Guide.AMOUNT: (planted.currency, planted.size),
            Guide.TIME: (0, planted.ts_us),
            Guide.TIME_OF_DAY: (0, planted.ts_us % DAY_US),
        }[guide]
        return self.orderings[guide].near(rng, group, value, 1, 1)[:, 0]  # type: ignore[arg-type]

    def with_outcome(self, rng: Generator, failed: NDArray[np.bool_]) -> Ints:
        """Any real row for each, that failed or went through as it did."""
        everywhere = len(self.failed)
        return self.orderings[Guide.OUTCOME].near(rng, failed, failed, 1, everywhere)[:, 0]

    def peers(self, rng: Generator, planted: Rows, guide: Guide) -> Ints:
        """[payments, candidates]: other accounts' rows that came after as many of their own, and
        as long a silence. For an account with no past, newcomers' first rows about then."""
        latest, count = self.orderings[guide].latest(planted.ends[ROLES[guide]], planted.ts_us, 1)
        since_us = planted.ts_us - np.where(count > 0, self.real.ts_us[latest[:, 0]], 0)
        return self._by_past[guide].near(rng, _magnitude(count), since_us, CANDIDATES, 200)

    def newcomers(self, rng: Generator, ts_us: Ints, guide: Guide) -> Ints:
        """[times, candidates]: accounts' first rows, from about then."""
        return self._by_past[guide].near(rng, 0, ts_us, CANDIDATES, 200)

    @cached_property
    def _by_past(self) -> dict[Guide, Ordering]:
        found, ts_us = {}, self.real.ts_us
        for guide in ROLES:
            ordering, count, since_us = self.orderings[guide], np.empty_like(ts_us), ts_us.copy()
            count[ordering.rows] = ordering.places_in_group()
            before, after = ordering.neighbours()
            since_us[after] -= ts_us[before]
            found[guide] = Ordering(_magnitude(count), since_us)
        return found

    def _pairs_of(self, rows: Rows) -> Ints:
        src, dst = np.minimum(rows.ends, self._accounts)
        return src * (self._accounts + 1) + dst

    def _kinds(self, rows: Rows, is_one_off: NDArray[np.bool_]) -> Ints:
        popularity = self._popularity[np.minimum(rows.ends[RECEIVER], self._accounts)]
        return 64 * is_one_off + _magnitude(np.maximum(popularity, 1))


def best(rng: Generator, candidates: Ints, distance: Floats) -> Ints:
    """One of each row's candidates, with odds that fall exponentially with its distance."""
    chosen = (distance - rng.gumbel(size=distance.shape)).argmin(1)
    return candidates[np.arange(len(candidates)), chosen]


def first_where(candidates: Ints, suits: NDArray[np.bool_]) -> Ints:
    """The first of each row's candidates that suits, or `NO_ROW`."""
    chosen = candidates[np.arange(len(candidates)), suits.argmax(1)]
    return np.where(suits.any(1), chosen, NO_ROW)


def _magnitude(count: Ints) -> Ints:
    """0 for 0, 1 for 1, 2 for 2 or 3, and so on."""
    return np.frexp(count)[1].astype(np.int64)
