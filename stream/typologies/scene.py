"""What a typology builds one scheme from."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import pairwise, repeat
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from eddywatch.stream.typologies.background import RECEIVER, SENDER, Background, new_accounts

MINUTE, HOUR, DAY = 1 / 1440, 1 / 24, 1.0
"""A scheme counts time in days. They shrink and grow with the horizon."""


class Actor(IntEnum):
    """Who makes a payment, which decides its attributes and entities."""

    OWNER = 0
    """The sending account's owner, as a scam's victim or a recruited mule is."""

    THIEF = 1
    """A fraudster in someone else's account. Any field may give that away, or none."""

    OPERATOR = 2
    """A fraudster who runs several accounts from one device, so that they share an entity."""


class Leg(NamedTuple):
    """One payment of a scheme."""

    src: int
    dst: int
    amount: float
    at: float
    """The time since the scheme began."""

    is_cover: bool = False
    """If so it only hides the others, and no model is taught that it is fraud."""

    by: Actor = Actor.OWNER
    risk: float = 0.0
    """The chance that it is declined, on top of the stream's own, in a typical scheme. It counts
    only in a stream that has failed attempts."""


Typology: TypeAlias = Callable[["Scene"], list[Leg]]
"""Gives the payments of one scheme, in any order."""


def needs_entities(typology: Typology) -> Typology:
    """Marks a typology that is planted only where accounts can share an entity."""
    vars(typology)["needs_entities"] = True
    return typology


class Scene:
    """One scheme's source of accounts, amounts and times.

    Its habits are drawn afresh for each scheme, and widely, so that a model learns the shape and
    not the habit. They rest on no study of real fraud.

    Attributes:
        rng: For a typology's own choices.
        threshold: The amount that structuring stays just under.
        mules: The accounts that `accounts` has given so far.
        payers: Likewise for `victims`.
    """

    def __init__(self, rng: Generator, background: Background, start_us: int) -> None:
        self.rng, self.threshold, self._background = rng, background.threshold, background
        reach_us = int(self.between(DAY, 100 * DAY) * background.unit_us)
        self._near, self._cast = background.around(start_us, reach_us), set[int]()
        self.mules, self.payers = set[int](), set[int]()
        self._new_share = rng.choice([0, 0, 0, 0.3, 0.7, 1])
        self._role, self._evenness = RECEIVER if self.chance(0.3) else SENDER, rng.uniform(0.2, 1)
        self._cut = 0.0 if self.chance(0.15) else self.between(0.003, 0.1)
        self._spread = self.between(0.02, 1.5)
        # Most fraud is worth the trouble only in sums that are large for the stream.
        rank = rng.random() if self.chance(0.4) else 1 - self.between(1e-3, 0.3)
        self._size = self._at_rank(rank)
        self._size *= self.between(1, 10) if self.chance(0.1) else 1

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        """A number that is as likely to be in one order of magnitude as in another."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def count(self, fewest: int, most: int) -> int:
        """Likewise."""
        return int(self.between(fewest, most + 1))

    def accounts(self, count: int) -> list[int]:
        """The fraudsters' own. Some are opened for the scheme, and the rest lead ordinary lives."""
        existing = int(self.rng.binomial(count, 1 - self._new_share))
        found = self._take(existing, self._role, self._evenness)
        accounts = self.rng.permutation(self._filled(found, count)).tolist()
        self.mules.update(accounts)
        return accounts

    def victims(self, count: int) -> list[tuple[int, float]]:
        """Ordinary payers, each with an amount that it has paid."""
        background = self._background
        rows = background.rows(self.rng, count, SENDER, self._near, self._evenness)
        accounts = background.ends[SENDER, rows].tolist()
        self._cast.update(accounts)
        self.payers.update(accounts)
        usual = np.where(background.amount[rows] > 0, background.amount[rows], self._at_rank(0.5))
        return [*zip(accounts, usual.tolist(), strict=True)]

    def merchants(self, count: int) -> list[int]:
        """Ordinary payees, each as likely as it is popular."""
        return self._filled(self._take(count, RECEIVER, 0), count)

    def amounts(self, count: int) -> list[float]:
        """Sums of the scheme's own size."""
        wanted = self._size * np.exp(self._spread * self.rng.standard_normal(count))
        return [*map(self.natural, wanted.tolist())]

    def ordinary_amount(self, top_rank: float = 1) -> float:
        """One of the stream's, or of this smallest share of them."""
        return self._at_rank(self.rng.uniform(0, top_rank))

    def natural(self, amount: float) -> float:
        """One of the stream's amounts if that is close, so that it is as round as those are."""
        amounts = self._background.amounts
        low, high = amounts.searchsorted([amount * 0.98, amount * 1.02])
        return float(amounts[(low + high) // 2]) if high > low else amount

    def passed_on(self, amount: float) -> float:
        """What is left after an account's cut. Whole amounts of 100 or more stay whole."""
        left = amount * (1 - self._cut * self.rng.uniform(0.5, 1.5))
        return float(math.ceil(left)) if amount >= 100 and amount % 1 == 0 else left

    def parts(self, amount: float, count: int) -> list[float]:
        """An amount in so many parts, from even to very uneven."""
        return (amount * self.rng.dirichlet(np.full(count, self.between(1, 100)))).tolist()

    def moments(self, count: int, length: float, after: float = 0) -> list[float]:
        """Random times in order, within this length of time."""
        return (after + length * np.sort(self.rng.random(count))).tolist()

    def length(self) -> float:
        """How long a stage of laundering takes: from a minute to ten days."""
        return self.between(MINUTE, 10 * DAY) if self.chance(0.5) else self.rng.uniform(0.5, 10)

    def along(self, path: Sequence[int], moments: Sequence[float]) -> list[Leg]:
        """One sum that goes from each of these accounts to the next."""
        legs, (amount,) = [], self.amounts(1)
        for (src, dst), at in zip(pairwise(path), moments, strict=True):
            legs.append(Leg(src, dst, amount, at))
            amount = self.passed_on(amount)
        return legs

    def gathered(self, senders: Sequence[int], hub: int, length: float) -> list[Leg]:
        """A sum from each of these accounts to one, within this length of time."""
        amounts, moments = self.amounts(len(senders)), self.moments(len(senders), length)
        return [*map(Leg, senders, repeat(hub), amounts, moments)]

    def scattered(
        self, hub: int, receivers: Sequence[int], amount: float, length: float, after: float
    ) -> list[Leg]:
        """A sum from one account to these, in parts."""
        parts, moments = (
            self.parts(amount, len(receivers)),
            self.moments(len(receivers), length, after),
        )
        return [*map(Leg, repeat(hub), receivers, parts, moments)]

    def _at_rank(self, rank: float) -> float:
        amounts = self._background.amounts
        return float(amounts[int(rank * (len(amounts) - 1) + 0.5)])

    def _take(self, count: int, role: int, evenness: float) -> list[int]:
        """Up to so many of the stream's accounts that have no part in the scheme yet."""
        background = self._background
        rows = background.rows(self.rng, count + len(self._cast), role, self._near, evenness)
        found = [each for each in background.ends[role, rows].tolist() if each not in self._cast]
        self._cast.update(found[:count])
        return found[:count]

    def _filled(self, accounts: list[int], count: int) -> list[int]:
        return [*accounts, *new_accounts(self.rng, count - len(accounts)).tolist()]
