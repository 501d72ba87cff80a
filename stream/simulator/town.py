"""The simulated population and its habits.

Payments are planned between seats. A seat is a role in the town, such as a tenant of a certain
landlord. When its holder leaves, a new account takes it over, so accounts come and go while memory
stays fixed.
"""

import numpy as np
from numpy.random import Generator

from eddywatch.stream.simulator import draws
from eddywatch.stream.simulator.payments import Ints, Payments
from eddywatch.stream.typologies.background import FIRST_NEW_ACCOUNT, new_accounts

ACCOUNT_BITS = FIRST_NEW_ACCOUNT.bit_length()
FAVOURITE_SHOPS = 6


def outsiders(rng: Generator, count: int) -> Ints:
    """New accounts, which hold no seat. Visitors and far-off sellers are numbered as mules are."""
    return new_accounts(rng, count)


class SocialGroups:
    """A partition of people into groups, such as circles of friends, by `group[person]`."""

    def __init__(self, group: Ints) -> None:
        self._members = np.argsort(group, kind="stable")
        self._first = np.searchsorted(group[self._members], group)
        self._size = np.bincount(group)[group]
        self._place = np.argsort(self._members) - self._first

    def mates(self, rng: Generator, people: Ints, wanted: Ints | int) -> tuple[Ints, Ints]:
        """Up to `wanted` distinct others from each person's group.

        Returns the position in `people` that each mate belongs to, and the mates.
        """
        counts = np.minimum(wanted, self._size[people] - 1)
        row = np.repeat(np.arange(len(people)), counts)
        nth: Ints = np.arange(len(row)) - np.searchsorted(row, row)
        person, size = people[row], self._size[people[row]]
        step = 1 + (rng.integers(self._size[people])[row] + nth) % (size - 1)
        return row, self._members[self._first[person] + (self._place[person] + step) % size]


class Town:
    """A population of people and businesses, as arrays of seats, with each person's habits."""

    def __init__(self, rng: Generator, people: int) -> None:
        self.seat_count = 0
        self.people = self._seats(people)  # first, so that a person's seat indexes their habits
        self.savings = self._seats(people)
        self.shops = self._seats(5 + people // 15)
        self.firms = self._seats(2 + people // 80)
        self.suppliers = self._seats(3 + people // 100)
        self.landlords = self._seats(2 + people // 40)
        self.billers = self._seats(4 + int(people**0.3))
        self.services = self._seats(4 + int(people**0.3))

        self.employers = np.concatenate(
            [self.firms, self.shops[: len(self.firms)], self.suppliers[::2]]
        )
        self.employer = draws.popular(rng, rng.permutation(self.employers), people)
        self.colleagues = SocialGroups(self.employer)
        self.friends = SocialGroups(np.repeat(self.people, rng.integers(3, 9, people))[:people])

        self.income_cents = draws.amounts(rng, 2600_00, 0.45, people)  # a month
        self.saves = rng.random(people) < 0.4
        self.activity = rng.gamma(2.5, 1 / 2.5, people)
        self.favourites = draws.popular(rng, self.shops, people * FAVOURITE_SHOPS).reshape(
            people, FAVOURITE_SHOPS
        )
        self.basket_cents = draws.amounts(rng, 32_00, 0.7, self.seat_count)  # by a shop's seat

        self._stay_days = self._stays(rng)
        self._stayed_days = rng.integers(self._stay_days)
        self._stayed_days[self.savings] = self._stayed_days[self.people]

    def _seats(self, count: int) -> Ints:
        self.seat_count += count
        return np.arange(self.seat_count - count, self.seat_count)

    def _stays(self, rng: Generator) -> Ints:
        """How long an account holds each seat. Savings go with their owner; large shops last."""
        days = np.full(self.seat_count, 100_000)
        days[self.people] = days[self.savings] = draws.log_uniform(rng, 200, 5000, len(self.people))
        small_shops = self.shops[len(self.firms) :]
        days[small_shops] = draws.log_uniform(rng, 150, 3000, len(small_shops))
        return days

    def between_accounts(self, payments: Payments, day: int) -> Payments:
        """The payments, with each seat replaced by the account that holds it on this day."""
        return payments._replace(
            src=self._holders(payments.src, day), dst=self._holders(payments.dst, day)
        )

    def seats_of(self, accounts: Ints) -> Ints:
        """The seat that each account holds or held, or -1 for an outsider."""
        return np.where(accounts < FIRST_NEW_ACCOUNT, accounts % self.seat_count, -1)

    def _holders(self, seats: Ints, day: int) -> Ints:
        seat = seats % self.seat_count
        generation = (day + self._stayed_days[seat]) // self._stay_days[seat]
        return np.where(seats < FIRST_NEW_ACCOUNT, seat + generation * self.seat_count, seats)
