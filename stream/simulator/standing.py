"""Honest payments that recur: wages, rent, savings, bills, subscriptions and invoices."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from eddywatch.stream.simulator import draws
from eddywatch.stream.simulator.payments import Floats, Ints, Payments
from eddywatch.stream.simulator.town import Town, outsiders
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US

WEEKLY, FORTNIGHTLY, MONTHLY = 7, 14, 30


class Schedule(NamedTuple):
    """The schedules of some recurring payments, one in each row."""

    period: Ints
    phase: Ints
    """The day of the period, from 0. Monthly ones follow the calendar."""

    time_us: Ints
    """The time after the midnight that begins that day. It may be more than a day."""

    @classmethod
    def draw(cls, rng: Generator, periods: list[int], count: int) -> Self:
        period = rng.choice(periods, count)
        return cls(period, rng.integers(np.minimum(period, 28)), draws.times(rng, 0, count))

    def take(self, rows: Ints) -> Self:
        return type(self)(*(column[rows] for column in self))

    def delayed(self, rng: Generator, low_h: float, high_h: float) -> Self:
        return self._replace(time_us=draws.later(rng, self.time_us, low_h, high_h))

    def due(self, day: int) -> Ints:
        """The rows to pay on this day. What falls on a weekend waits for Monday."""
        due = np.zeros(len(self.period), bool)
        for each in {0: [day - 2, day - 1, day], 5: [], 6: []}.get(draws.weekday(day), [day]):
            date = np.datetime64(each, "D")
            of_month = (date - date.astype("datetime64[M]")).astype(int)
            due |= self.phase == np.where(self.period == MONTHLY, of_month, each % self.period)
        return np.flatnonzero(due)


class StandingOrders(NamedTuple):
    """A batch of recurring payments, one in each row."""

    src: Ints
    dst: Ints
    cents: Ints
    schedule: Schedule
    spread: Floats | float = 0.0
    """How much the amount varies from one time to the next."""

    def pay(self, rng: Generator, day: int) -> Payments:
        rows = self.schedule.due(day)
        spread = np.broadcast_to(self.spread, len(self.src))[rows]
        cents = draws.amounts(rng, self.cents[rows], spread, len(rows))
        ts_us = day * DAY_US + self.schedule.time_us[rows] + rng.integers(MINUTE_US, size=len(rows))
        return Payments.of(self.src[rows], self.dst[rows], cents, ts_us, recurs=True)


def standing_orders(rng: Generator, town: Town) -> dict[str, StandingOrders]:
    """Every recurring payment of the town, by kind."""
    pay_days = _pay_days(rng, town)
    wages = _wages(rng, town, pay_days)
    return {
        "wages": wages,
        "revenue": _revenue(rng, town, wages, pay_days),
        "rent on pay day": _rent_on_pay_day(rng, town, wages),
        "rent": _rent(rng, town),
        "savings": _savings(rng, town, wages),
        "bills": _bills(rng, town),
        "subscriptions": _subscriptions(rng, town),
        "invoices": _invoices(rng, town),
    }


def _pay_days(rng: Generator, town: Town) -> Schedule:
    """A schedule by employer's seat. Monthly wages come late in the month."""
    count = town.employers.max() + 1
    period, phase, _ = Schedule.draw(rng, [WEEKLY, FORTNIGHTLY, MONTHLY, MONTHLY], count)
    phase = np.where(period == MONTHLY, rng.choice([14, 19, 24, 25, 26, 27], count), phase)
    return Schedule(period, phase, rng.integers(6 * HOUR_US, 17 * HOUR_US, count))


def _wages(rng: Generator, town: Town, pay_days: Schedule) -> StandingOrders:
    workers = town.people[rng.random(len(town.people)) < 0.85]
    schedule = pay_days.take(town.employer[workers])
    cents = town.income_cents[workers] * schedule.period // MONTHLY
    spread = np.where(rng.random(len(workers)) < 0.4, 0.12, 0.0)  # some are paid by the hour
    return StandingOrders(town.employer[workers], workers, cents, schedule, spread)


def _revenue(
    rng: Generator, town: Town, wages: StandingOrders, pay_days: Schedule
) -> StandingOrders:
    """Each firm's payroll is funded from outside the town, in the night before it runs."""
    payroll = np.bincount(wages.src, wages.cents, town.firms.max() + 1)
    firms = town.firms[payroll[town.firms] > 0]
    schedule = pay_days.take(firms)._replace(time_us=rng.integers(5 * HOUR_US, size=len(firms)))
    return StandingOrders(
        outsiders(rng, len(firms)), firms, _share(payroll[firms], 1.2), schedule, 0.1
    )


def _rent_on_pay_day(rng: Generator, town: Town, wages: StandingOrders) -> StandingOrders:
    """A fifth of the workers pass much of each wage straight on to a landlord."""
    rows = np.flatnonzero(wages.dst % 5 == 0)
    cents = draws.rounded(rng, _share(wages.cents[rows], rng.uniform(0.3, 0.8, len(rows))), 0.9)
    landlords = draws.popular(rng, town.landlords, len(rows))
    return StandingOrders(
        wages.dst[rows], landlords, cents, wages.schedule.take(rows).delayed(rng, 1, 48)
    )


def _rent(rng: Generator, town: Town) -> StandingOrders:
    """Half of the others pay theirs in the first days of the month."""
    tenants = town.people[(town.people % 5 != 0) & (rng.random(len(town.people)) < 0.5)]
    count = len(tenants)
    cents = _share(town.income_cents[tenants], rng.uniform(0.2, 0.45, count))
    schedule = Schedule.draw(rng, [MONTHLY], count)._replace(phase=rng.integers(4, size=count))
    landlords = draws.popular(rng, town.landlords, count)
    return StandingOrders(tenants, landlords, draws.rounded(rng, cents, 0.9), schedule)


def _savings(rng: Generator, town: Town, wages: StandingOrders) -> StandingOrders:
    rows = np.flatnonzero(town.saves[wages.dst])
    cents = draws.rounded(rng, _share(wages.cents[rows], rng.uniform(0.03, 0.2, len(rows))), 1)
    savers, schedule = wages.dst[rows], wages.schedule.take(rows).delayed(rng, 0.5, 72)
    return StandingOrders(savers, town.savings[savers], cents, schedule)


def _bills(rng: Generator, town: Town) -> StandingOrders:
    payers = draws.some(rng, town.people, 2)
    count = len(payers)
    billers = draws.popular(rng, town.billers, count)
    cents = draws.amounts(rng, 70_00, 0.6, count)
    spread = np.where(rng.random(count) < 0.6, 0.15, 0.0)  # most are metered
    return StandingOrders(payers, billers, cents, Schedule.draw(rng, [MONTHLY], count), spread)


def _subscriptions(rng: Generator, town: Town) -> StandingOrders:
    payers = draws.some(rng, town.people, 1)
    services = draws.popular(rng, np.arange(len(town.services)), len(payers))
    prices = rng.integers(4, 40, len(town.services)) * 100 - 1
    schedule = Schedule.draw(rng, [MONTHLY], len(payers))
    return StandingOrders(payers, town.services[services], prices[services], schedule)


def _invoices(rng: Generator, town: Town) -> StandingOrders:
    """Businesses pay their suppliers, who pay one another in turn."""
    kinds = [town.shops, town.firms, town.suppliers, town.landlords]
    medians = np.repeat([450_00, 2500_00, 3000_00, 400_00], [len(kind) for kind in kinds])
    businesses = np.concatenate(kinds)
    rows = draws.some(rng, np.arange(len(businesses)), 2)
    suppliers = draws.popular(rng, town.suppliers, len(rows))
    distinct = businesses[rows] != suppliers
    rows, suppliers = rows[distinct], suppliers[distinct]
    cents = draws.amounts(rng, medians[rows], 0.8, len(rows))
    schedule = Schedule.draw(rng, [WEEKLY, FORTNIGHTLY, MONTHLY], len(rows))
    return StandingOrders(businesses[rows], suppliers, cents, schedule, 0.35)


def _share(cents: ArrayLike, share: ArrayLike) -> Ints:
    return np.multiply(cents, share).astype(np.int64)
