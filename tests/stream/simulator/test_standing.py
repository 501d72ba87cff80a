import numpy as np
import pytest

from eddywatch.stream.simulator.payments import Payments
from eddywatch.stream.simulator.standing import MONTHLY, WEEKLY, Schedule, standing_orders
from eddywatch.stream.times import DAY_US

MONDAY = 20_094  # 6 January 2025


@pytest.fixture
def paid(rng, town):
    """Twelve weeks of each kind of standing order."""
    return {
        kind: Payments.concat(orders.pay(rng, MONDAY + day) for day in range(84))
        for kind, orders in standing_orders(rng, town).items()
    }


def dates_due(period, phase, days):
    schedule = Schedule(np.array([period]), np.array([phase]), np.array([0]))
    due = [day for day in range(MONDAY, MONDAY + days) if len(schedule.due(day))]
    return [str(np.datetime64(day, "D")) for day in due]


def test_orders_follow_the_calendar_and_wait_out_weekends():
    assert dates_due(MONTHLY, 0, 90) == ["2025-02-03", "2025-03-03", "2025-04-01"]
    assert dates_due(WEEKLY, 1, 14) == ["2025-01-10", "2025-01-17"]


def test_wages_are_weekly_fortnightly_or_monthly(paid):
    _, pay_days = np.unique(paid["wages"].dst, return_counts=True)
    assert {3, 6, 12} <= set(pay_days) <= {2, 3, 6, 12}


def test_a_payroll_is_an_honest_fan_out_of_money_just_received(paid, town):
    wages, revenue = paid["wages"], paid["revenue"]
    firm = max(town.firms, key=lambda each: (wages.src == each).sum())
    funded_us = revenue.ts_us[revenue.dst == firm].min()
    run = wages.take((wages.src == firm) & (wages.ts_us // DAY_US == funded_us // DAY_US))
    assert len(set(run.dst)) > 30
    assert run.ts_us.min() > funded_us


def test_some_rent_is_an_honest_pass_through_of_wages(paid):
    wages, rent = paid["wages"], paid["rent on pay day"]
    assert len(set(rent.src)) > 200
    for tenant, ts_us in zip(rent.src[::10], rent.ts_us[::10], strict=True):
        since_us = ts_us - wages.ts_us[wages.dst == tenant]
        assert ((since_us > 0) & (since_us < 2.1 * DAY_US)).any()


def test_rent_is_an_honest_fan_in_of_steady_amounts(paid):
    rent = paid["rent"]
    assert len(set(rent.src[rent.dst == np.bincount(rent.dst).argmax()])) > 30
    assert len(set(zip(rent.src, rent.dst, rent.cents, strict=True))) == len(set(rent.src))


def test_people_save_into_their_own_account(paid, town):
    assert len(paid["savings"].src) > 1000
    assert (paid["savings"].dst == town.savings[paid["savings"].src]).all()
