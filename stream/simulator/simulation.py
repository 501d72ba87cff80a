"""The simulation, day by day: ordinary life first, then the schemes that hide in it."""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.simulator.camouflage import MEMORY_DAYS, Camouflage
from eddywatch.stream.simulator.codes import Codes
from eddywatch.stream.simulator.everyday import ACTIVITIES
from eddywatch.stream.simulator.payments import Backlog, Payments
from eddywatch.stream.simulator.schemes import plan_scheme
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.standing import standing_orders
from eddywatch.stream.simulator.town import ACCOUNT_BITS, Town
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions

DEFAULT_START_US = 20_094 * DAY_US
"""Monday 6 January 2025."""

_ID_BITS = 60


class Day(NamedTuple):
    transactions: Transactions
    """One UTC day in order of time, labelled 1 where planted and 0 elsewhere."""

    scheme: NDArray[np.str_]
    """Each transaction's scheme, such as "cycle-12". Empty for honest ones."""


def simulate(
    settings: SimulationSettings, seed: int = 0, start_us: int = DEFAULT_START_US
) -> Iterator[Day]:
    """The days from the UTC day that holds `start_us`. A longer run begins with the same ones."""
    first_day = start_us // DAY_US
    life_rng, crime_rng, names_rng = np.random.default_rng(seed % 2**64).spawn(3)
    town = Town(life_rng, settings.people)
    account_codes = Codes(names_rng, "A-", ACCOUNT_BITS)
    id_codes = Codes(names_rng, "T-", _ID_BITS)

    # A month passes unseen, so that the first day has its refunds and schemes their camouflage.
    life = _ordinary_life(life_rng, town, first_day - MEMORY_DAYS)
    underworld = _Underworld(crime_rng, town, settings.scheme_rate)
    for honest in islice(life, MEMORY_DAYS):
        underworld.watch(honest)

    for day, honest in zip(range(first_day, first_day + settings.days), life, strict=False):
        underworld.watch(honest)
        payments = Payments.concat([honest, underworld.payments(day)])
        ids = id_codes((day << 32) + np.arange(len(payments.src)))
        order = np.lexsort((np.array(ids), payments.ts_us))
        src, dst, cents, ts_us, scheme = payments
        transactions = Transactions.of(
            ids, account_codes(src), account_codes(dst), ts_us, cents / 100, np.int8(scheme != "")
        )
        yield Day(transactions.take(order), scheme[order])


def _ordinary_life(rng: Generator, town: Town, first_day: int) -> Iterator[Payments]:
    """Each day's honest payments, without end."""
    orders, backlog = standing_orders(rng, town).values(), Backlog()
    for day in count(first_day):
        recurring = [each.pay(rng, day) for each in orders]
        by_chance = [activity(rng, town, day) for activity in ACTIVITIES]
        planned = town.between_accounts(Payments.concat(recurring + by_chance), day)
        yield backlog.settle(planned, (day + 1) * DAY_US)


class _Underworld:
    """Begins schemes and carries them on. Its own random numbers leave honest life untouched."""

    def __init__(self, rng: Generator, town: Town, scheme_rate: float) -> None:
        self._rng, self._town = rng, town
        self._daily_schemes = scheme_rate * len(town.people) / 1000
        self._camouflage = Camouflage(len(town.people))
        self._backlog = Backlog()
        self._numbers = count(1)

    def watch(self, honest: Payments) -> None:
        self._camouflage.watch(self._rng, honest)

    def payments(self, day: int) -> Payments:
        begun = Payments.concat(
            plan_scheme(self._rng, self._town, self._camouflage, day, number)
            for number in islice(self._numbers, self._rng.poisson(self._daily_schemes))
        )
        return self._backlog.settle(self._town.between_accounts(begun, day), (day + 1) * DAY_US)
