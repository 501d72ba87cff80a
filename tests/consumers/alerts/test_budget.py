import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.consumers.alerts.budget import Budget, whole_alerts
from eddywatch.consumers.settings import AlertSettings
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.streams import Row, town, transactions_of
from tests.trained import alerts_of, engine_for, run


def spend(budget, index, transactions, wanted=math.inf):
    """As the window pass does."""
    alerts = min(wanted, whole_alerts(budget.settle(index, transactions)))
    budget.spend_settled(alerts)
    return alerts


def test_the_budget_is_used_and_never_passed_while_traffic_grows_tenfold():
    budget, sizes = Budget(AlertSettings(alert_rate=0.004), DAY_US), np.linspace(100, 1000, 200)
    alerts = np.cumsum([spend(budget, day, int(size)) for day, size in enumerate(sizes)])
    assert (alerts == np.floor(0.004 * sizes.astype(int).cumsum() + 0.999)).all()


@given(
    st.sampled_from([{"alert_rate": 0.07}, {"alerts_per_day": 1.7}]),
    st.sampled_from([0, 2, 100]),
    st.lists(st.tuples(st.integers(1, 3), st.lists(st.booleans(), max_size=30)), max_size=12),
    st.integers(0, 4),
)
def test_both_passes_together_never_pass_it_however_far_decisions_lag(
    settings, carry_over, windows, lag
):
    budget = Budget(AlertSettings(alert_carry_over=carry_over, **settings), DAY_US)
    closed, index, number, alerts = [], None, 0, 0

    def earned(days):
        return settings.get("alert_rate", 0) * number + settings.get("alerts_per_day", 0) * days

    for gap, wishes in windows:
        index = 0 if index is None else index + gap
        for place, wants_alert in enumerate(wishes):
            number, days = number + 1, index + place / len(wishes)
            if wants_alert and whole_alerts(balance := budget.balance(number, int(days * DAY_US))):
                budget.spend(balance)
                alerts += 1
            assert alerts <= math.ceil(earned(days))
        closed.append((index, len(wishes)))
        if len(closed) > lag:
            alerts += spend(budget, *closed.pop(0))
        assert alerts <= math.ceil(earned(index + 1))


def test_a_daily_budget_ignores_traffic():
    budget = Budget(AlertSettings(alerts_per_day=6), HOUR_US)
    assert sum(spend(budget, hour, 10 * hour + 10) for hour in range(240)) == 60


def test_a_daily_budget_is_earned_as_the_day_goes_by():
    budget = Budget(AlertSettings(alerts_per_day=24), DAY_US)
    spend(budget, 0, 1000)
    balances = [budget.balance(1001, DAY_US + hour * HOUR_US) for hour in (-5, 0, 1, 12)]
    assert [*map(whole_alerts, balances)] == [0, 0, 1, 12]


@pytest.mark.parametrize("settings", [{"alert_rate": 0.01}, {"alerts_per_day": 10}])
def test_unspent_budget_lets_a_burst_through_up_to_the_stated_amount(settings):
    budget = Budget(AlertSettings(alert_carry_over=40, **settings), DAY_US)
    assert sum(spend(budget, day, 1000, wanted=0) for day in range(30)) == 0
    assert spend(budget, 30, 1000) == 40 + 10


def test_a_long_gap_saves_no_more_than_that():
    budget = Budget(AlertSettings(alerts_per_day=10, alert_carry_over=40), DAY_US)
    spend(budget, 0, 1000)
    assert spend(budget, 1_000_000, 1000) == 40 + 10


def test_a_gap_does_not_lower_the_bar_for_evidence():
    budget = Budget(AlertSettings(alerts_per_day=10), DAY_US)
    for index in 0, 60:
        spend(budget, index, 1000)
    assert budget.share == pytest.approx(0.01)


def test_alerts_under_a_fixed_threshold_leave_no_debt():
    budget = Budget(AlertSettings(alert_rate=0.01), DAY_US)
    for number in range(1, 1001):
        budget.spend(budget.balance(number, 0))
    budget.settle(0, 1000)
    budget.spend_settled(5000)
    assert spend(budget, 1, 1000) == 10


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("settings", [{"alert_rate": 0.002}, {"alerts_per_day": 0.5}])
def test_the_engine_keeps_to_it_and_counts_what_it_holds_back(village, model, settings, lag):
    engine, alerts, results, seen = engine_for(model, **settings), [], [], 0
    for days, window in enumerate(village[0][:35], 1):
        alerts += engine.score(window.transactions).alerts
        engine.close(window.index)
        if engine.undecided > lag:
            results.append(engine.decide())
            alerts += results[-1].alerts
        seen += len(window.transactions)
        earned = settings.get("alert_rate", 0) * seen + settings.get("alerts_per_day", 0) * days
        assert len(alerts) <= math.ceil(earned)
    assert len(alerts) > 0.7 * earned
    assert sum(result.withheld for result in results) > 0


@pytest.mark.parametrize("settings", [{"alert_rate": 0.002}, {"alerts_per_day": 0.5}])
def test_a_wrong_clock_can_borrow_from_the_next_horizon_and_no_further(
    village, plain_model, settings
):
    """Each day, ten rings claim to be years ahead."""
    engine, alerts, seen = engine_for(plain_model, **settings), [], 0
    for window in village[0][:14]:
        ahead_us = (window.index + 1000) * DAY_US
        rings = [
            Row(
                f"{hop}", f"{name}.{hop}", f"{name}.{(hop + 1) % 4}", ahead_us + n * HOUR_US, amount
            )
            for ring in range(10)
            for hop in range(4)
            for name, n, amount in [(f"{window.index}.{ring}", hop, 3000 * 1.5**ring * 0.99**hop)]
        ]
        alerts += engine.score(transactions_of(rings)).alerts + alerts_of(engine.push(window))
        seen += len(rings) + len(window.transactions)
    earned = settings.get("alert_rate", 0) * seen + settings.get("alerts_per_day", 0) * (14 + 11)
    assert 0 < len(alerts) <= math.ceil(earned)


def test_alerts_catch_as_many_schemes_as_a_whole_budget_of_top_scores(village, plain_model):
    (windows, schemes), engine = village, engine_for(plain_model, alert_rate=0.005)
    for window in windows[:30]:
        engine.prime(window)
    results = run(engine, windows[30:])
    ids = np.concatenate([each.transactions["id"] for each in results])
    ranked = ids[np.concatenate([-each.score for each in results]).argsort()]
    at_top = {schemes[id] for id in ranked[: round(0.005 * len(ids))]} - {""}
    caught = {schemes[alert["transaction"]["id"]] for alert in alerts_of(results)} - {""}
    assert len(caught) >= 0.95 * len(at_top) > 0


def test_clean_traffic_stays_well_under_the_ceiling(plain_model):
    windows, _ = town(seed=13, people=300, days=40, scheme_rate=0)
    results = run(engine_for(plain_model, alert_rate=0.005), windows)
    assert len(alerts_of(results)) < 0.5 * 0.005 * sum(len(each.score) for each in results)


def test_history_earns_nothing(village, plain_model):
    engine = engine_for(plain_model, alert_rate=0.002)
    for window in village[0][:20]:
        engine.prime(window)
    results = run(engine, village[0][20:30])
    assert len(alerts_of(results)) <= math.ceil(0.002 * sum(len(each.score) for each in results))
    assert sum(each.withheld for each in results)


def test_a_fixed_threshold_takes_its_place_in_both_passes(village, model):
    threshold, stages = 0.1 if model.supervised else 0.98, set()
    for result in run(engine_for(model, alert_threshold=threshold), village[0][:12]):
        ids, at_once = result.transactions["id"], result.arrival_score >= threshold
        expected = [(id, "arrival") for id in ids[at_once]]
        expected += [(id, "window") for id in ids[(result.score >= threshold) & ~at_once]]
        got = [(alert["transaction"]["id"], alert["stage"]) for alert in result.alerts]
        assert sorted(got) == sorted(expected)
        stages |= {stage for _, stage in got}
    assert stages == {"arrival", "window"}
