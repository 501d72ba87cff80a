"""Honest payments that happen by chance. Each function plans what begins on one day."""

import numpy as np
from numpy.random import Generator

from eddywatch.stream.simulator import draws
from eddywatch.stream.simulator.payments import Ints, Payments
from eddywatch.stream.simulator.town import FAVOURITE_SHOPS, Town, outsiders

_BUSY_BY_WEEKDAY = (0.85, 0.9, 0.95, 1.0, 1.2, 1.3, 0.8)


def shopping(rng: Generator, town: Town, day: int) -> Payments:
    """Purchases by people and by visitors. A few are refunded, days later."""
    people = _who(rng, town, day, 0.37)
    visitors = outsiders(rng, rng.poisson(0.012 * len(town.people)))
    buyers = np.concatenate([people, visitors])
    shops = np.concatenate(
        [_shops_of(rng, town, people), draws.popular(rng, town.shops, len(visitors))]
    )
    cents = draws.rounded(rng, draws.amounts(rng, town.basket_cents[shops], 0.7, len(shops)), 0.15)
    bought = Payments.of(buyers, shops, cents, draws.times(rng, day, len(buyers)))
    return Payments.concat([bought, _paid_back(rng, bought, 0.015, 2, 14 * 24)])


def loans(rng: Generator, town: Town, day: int) -> Payments:
    """A friend helps out, and is usually paid back."""
    lenders = _who(rng, town, day, 0.02)
    row, friends = town.friends.mates(rng, lenders, 1)
    cents = draws.rounded(rng, draws.amounts(rng, 50_00, 1.1, len(row)), 0.8)
    lent = Payments.of(lenders[row], friends, cents, draws.times(rng, day, len(row)))
    return Payments.concat([lent, _paid_back(rng, lent, 0.6, 3, 21 * 24)])


def split_bills(rng: Generator, town: Town, day: int) -> Payments:
    """One pays for the table, and the friends send their shares."""
    hosts = _who(rng, town, day, 0.009)
    count = len(hosts)
    row, guests = town.friends.mates(rng, hosts, rng.integers(1, 6, count))
    share_cents, ts_us = draws.amounts(rng, 28_00, 0.7, count), draws.times(rng, day, count)
    bill_cents = share_cents * (1 + np.bincount(row, minlength=count))
    bills = Payments.of(hosts, _shops_of(rng, town, hosts), bill_cents, ts_us)
    sent_cents = draws.rounded(rng, share_cents[row], 0.3)
    shares = Payments.of(guests, hosts[row], sent_cents, draws.later(rng, ts_us[row], 0.1, 72))
    return Payments.concat([bills, shares])


def collections(rng: Generator, town: Town, day: int) -> Payments:
    """Colleagues chip in for a gift, and the organiser spends the lot."""
    organisers = _who(rng, town, day, 0.0005)
    count = len(organisers)
    row, givers = town.colleagues.mates(rng, organisers, rng.integers(4, 16, count))
    cents = draws.rounded(rng, draws.amounts(rng, 15_00, 0.5, len(row)), 0.95)
    asked_us = draws.times(rng, day, count)
    gifts = Payments.of(givers, organisers[row], cents, draws.later(rng, asked_us[row], 0.5, 96))
    closed_us = asked_us.copy()
    np.maximum.at(closed_us, row, gifts.ts_us)
    total = np.bincount(row, cents, count)
    shops = _shops_of(rng, town, organisers)
    spent = Payments.of(organisers, shops, total, draws.later(rng, closed_us, 1, 72))
    return Payments.concat([gifts, spent.take(total > 0)])


def private_sales(rng: Generator, town: Town, day: int) -> Payments:
    """Strangers pay each other for second-hand things and odd jobs, in the town and beyond it."""
    people = _who(rng, town, day, 0.015)
    count = len(people)
    others, buying = _strangers(rng, town, people), rng.random(count) < 0.5
    cents = draws.rounded(rng, draws.amounts(rng, 60_00, 1.2, count), 0.7)
    src, dst = np.where(buying, people, others), np.where(buying, others, people)
    return Payments.of(src, dst, cents, draws.times(rng, day, count))


def top_ups(rng: Generator, town: Town, day: int) -> Payments:
    """Savers dip into their savings."""
    people = _who(rng, town, day, 0.012)
    savers = people[town.saves[people]]
    cents = draws.rounded(rng, draws.amounts(rng, 200_00, 0.9, len(savers)), 0.95)
    return Payments.of(town.savings[savers], savers, cents, draws.times(rng, day, len(savers)))


def large_purchases(rng: Generator, town: Town, day: int) -> Payments:
    """A car or a deposit. Savers first fetch the money from their savings."""
    buyers = _who(rng, town, day, 0.0008)
    count = len(buyers)
    cents = draws.rounded(rng, draws.amounts(rng, 7000_00, 0.9, count), 0.8)
    fetched = Payments.of(town.savings[buyers], buyers, cents, draws.times(rng, day, count))
    businesses = rng.choice(np.concatenate([town.shops, town.landlords]), count)
    sellers = np.where(rng.random(count) < 0.5, businesses, _strangers(rng, town, buyers))
    paid = Payments.of(buyers, sellers, cents, draws.later(rng, fetched.ts_us, 0.2, 72))
    return Payments.concat([fetched.take(town.saves[buyers]), paid])


ACTIVITIES = (shopping, loans, split_bills, collections, private_sales, top_ups, large_purchases)


def _who(rng: Generator, town: Town, day: int, daily_rate: float) -> Ints:
    """The people who do something today that the average person does `daily_rate` times a day."""
    busy = _BUSY_BY_WEEKDAY[draws.weekday(day)]
    return draws.some(rng, town.people, daily_rate * busy * town.activity)


def _shops_of(rng: Generator, town: Town, people: Ints) -> Ints:
    """A shop for each person: four times in five, one of their favourites."""
    count = len(people)
    favourite = town.favourites[people, draws.popular(rng, np.arange(FAVOURITE_SHOPS), count)]
    return np.where(rng.random(count) < 0.8, favourite, draws.popular(rng, town.shops, count))


def _strangers(rng: Generator, town: Town, people: Ints) -> Ints:
    """Somebody else for each person, from the town or from outside it."""
    count, population = len(people), len(town.people)
    others = (people + rng.integers(1, population, count)) % population
    return np.where(rng.random(count) < 0.65, others, outsiders(rng, count))


def _paid_back(
    rng: Generator, paid: Payments, share: float, low_h: float, high_h: float
) -> Payments:
    back = paid.take(rng.random(len(paid.src)) < share)
    return Payments.of(back.dst, back.src, back.cents, draws.later(rng, back.ts_us, low_h, high_h))
