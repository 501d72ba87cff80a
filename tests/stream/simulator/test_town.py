import numpy as np

from eddywatch.stream.simulator.payments import Payments
from eddywatch.stream.simulator.town import SocialGroups, outsiders


def replaced(town, seats, days):
    payments = Payments.of(seats, seats, 1, 0)
    return town.between_accounts(payments, 0).src != town.between_accounts(payments, days).src


def test_mates_are_distinct_others_of_the_same_group(rng):
    groups = SocialGroups(np.array([7, 2, 7, 4, 7, 2, 7]))
    row, mates = groups.mates(rng, np.array([4, 3, 1]), 5)
    assert [sorted(mates[row == each]) for each in range(3)] == [[0, 2, 6], [], [5]]


def test_people_and_shops_come_and_go(town):
    assert 0.1 < replaced(town, town.people, 120).mean() < 0.3
    assert 0.1 < replaced(town, town.shops, 120).mean() < 0.4


def test_savings_leave_with_their_owner(town):
    assert (replaced(town, town.people, 120) == replaced(town, town.savings, 120)).all()


def test_outsiders_keep_their_accounts(rng, town):
    assert not replaced(town, outsiders(rng, 100), 10_000).any()
