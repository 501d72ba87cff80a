import math

import numpy as np
import pytest
import torch

from eddywatch.consumers.alerts.budget import Budget
from eddywatch.consumers.settings import AlertSettings
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.trained import alerts_of, engine_for, run

SHAPES = {
    "continuous": lambda random, size: random.exponential(1, size),
    "all tied": lambda random, size: np.full(size, 9.0),
    "mostly zero": lambda random, size: 9.0 * (random.random(size) < 0.03),
}


def spend(budget, strength, windows=1):
    strength = torch.from_numpy(strength)
    budget.earn(len(strength), windows)
    alerts = min(int((budget.worth_it(strength) & (strength > 0)).sum()), budget.left)
    budget.spend(alerts, histogram(strength[None]))
    return alerts


@pytest.mark.parametrize("shape", SHAPES)
def test_the_budget_is_used_and_never_passed_while_traffic_grows_tenfold(shape):
    budget, random = Budget(AlertSettings(alert_rate=0.004), DAY_US), np.random.default_rng(0)
    sizes = np.linspace(100, 1000, 200).astype(int)
    alerts = np.cumsum([spend(budget, SHAPES[shape](random, size)) for size in sizes])
    assert (alerts <= np.ceil(0.004 * sizes.cumsum())).all()
    assert alerts[-1] > 0.9 * 0.004 * sizes.sum()


def test_a_daily_budget_ignores_traffic():
    budget = Budget(AlertSettings(alerts_per_day=6), HOUR_US)
    assert sum(spend(budget, np.full(10 * hour + 10, 9.0)) for hour in range(240)) == 60


@pytest.mark.parametrize("settings", [{"alert_rate": 0.01}, {"alerts_per_day": 10}])
def test_unspent_budget_lets_a_burst_through_up_to_the_stated_amount(settings):
    budget = Budget(AlertSettings(alert_carry_over=40, **settings), DAY_US)
    assert sum(spend(budget, np.zeros(1000)) for _ in range(30)) == 0
    assert spend(budget, np.full(1000, 9.0)) == 40 + 10


def test_a_long_gap_saves_no_more_than_that():
    budget = Budget(AlertSettings(alerts_per_day=10, alert_carry_over=40), DAY_US)
    assert spend(budget, np.full(1000, 9.0), windows=1_000_000) == 40 + 10


@pytest.mark.parametrize("rate", [0.0005, 0.005])
def test_the_engine_keeps_to_it_and_counts_what_it_holds_back(village, model, rate):
    results = run(engine_for(model, alert_rate=rate), village[0])
    assert 0 < len(alerts_of(results)) <= math.ceil(rate * len(village[1]))
    assert sum(result.withheld for result in results) > 0


def test_a_fixed_threshold_takes_its_place(village, plain_model):
    for result in run(engine_for(plain_model, alert_threshold=0.98), village[0][:6]):
        ids = {alert["transaction"]["id"] for alert in result.alerts}
        assert ids == set(result.transactions["id"][result.score >= 0.98])
    assert ids


def test_a_gap_does_not_lower_the_bar_for_evidence():
    budget = Budget(AlertSettings(alerts_per_day=10), DAY_US)
    spend(budget, np.zeros(1000), windows=60)
    assert budget.share == 0.01


def test_alerts_under_a_fixed_threshold_leave_no_debt():
    budget = Budget(AlertSettings(alert_rate=0.01), DAY_US)
    budget.spend(5000, histogram(torch.zeros(1, 1000)))
    assert spend(budget, np.full(1000, 9.0)) == 10
