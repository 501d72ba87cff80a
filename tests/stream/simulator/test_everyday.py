import numpy as np
import pytest

from eddywatch.stream.simulator import everyday
from eddywatch.stream.simulator.payments import Payments


@pytest.fixture
def plan(rng, town):
    return lambda activity, days: Payments.concat(activity(rng, town, day) for day in range(days))


def returned(payments):
    """The payments that undo an earlier one, to the cent."""
    seen, undoing = set(), []
    for row in np.argsort(payments.ts_us):
        src, dst, cents = payments.src[row], payments.dst[row], payments.cents[row]
        if (dst, src, cents) in seen:
            undoing.append(row)
        seen.add((src, dst, cents))
    return payments.take(np.array(undoing))


def test_a_few_shops_get_much_of_the_custom(plan, town):
    custom = plan(everyday.shopping, 20).dst
    visits = np.bincount(custom[np.isin(custom, town.shops)])[town.shops]
    assert visits.max() > 20 * np.median(visits)


def test_people_keep_to_their_favourite_shops(plan, town):
    bought = plan(everyday.shopping, 10)
    bought = bought.take(np.isin(bought.src, town.people))
    assert (town.favourites[bought.src] == bought.dst[:, None]).any(axis=1).mean() > 0.8


def test_shops_pay_out_only_refunds(plan, town):
    payments = plan(everyday.shopping, 20)
    assert len(returned(payments).src) == np.isin(payments.src, town.shops).sum() > 100


def test_friends_pay_each_other_back(plan):
    loans = plan(everyday.loans, 30)
    assert 0.3 < len(returned(loans).src) / len(loans.src) < 0.45


def test_a_split_bill_comes_back_from_a_small_circle(plan, town):
    payments = plan(everyday.split_bills, 30)
    shares = payments.take(np.isin(payments.dst, town.people))
    assert len(shares.src) > 500
    assert set(shares.dst) == set(payments.src[np.isin(payments.dst, town.shops)])
    assert max(len(set(shares.src[shares.dst == host])) for host in set(shares.dst)) <= 7


def test_a_collection_is_an_honest_fan_in_that_is_spent_whole(rng, town):
    days = (everyday.collections(rng, town, day) for day in range(60))
    single = [day for day in days if np.isin(day.dst, town.shops).sum() == 1]
    assert len(single) > 10
    for src, dst, cents, ts_us, *_ in single:
        assert len(set(src)) == len(src) >= 5
        assert set(dst[:-1]) == {src[-1]}
        assert cents[-1] == cents[:-1].sum()
        assert ts_us[-1] > ts_us[:-1].max()


def test_large_purchases_lie_on_both_sides_of_the_threshold(plan, town):
    payments = plan(everyday.large_purchases, 120)
    assert (payments.cents >= 10_000_00).sum() > 20
    assert ((payments.cents >= 7_000_00) & (payments.cents < 10_000_00)).sum() > 20
    fetched = payments.take(np.isin(payments.src, town.savings))
    assert len(fetched.src) > 20
    for buyer, cents, ts_us in zip(fetched.dst, fetched.cents, fetched.ts_us, strict=True):
        assert (
            (payments.src == buyer) & (payments.cents == cents) & (payments.ts_us > ts_us)
        ).any()
