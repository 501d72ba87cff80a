"""When tokens are few, the money at stake decides between cases that are equally suspicious."""

import numpy as np
import pytest

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.cases import ALERTS_PER_CASE, Cases
from eddywatch.consumers.alerts.choosing import Chooser
from tests.consumers.alerts.rings import planted, planted_alerts, ring
from tests.trained import engine_for, run, without_arrival_pass


@pytest.fixture(params=["both passes", "window pass"])
def alerts_on(request, village, plain_model):
    """Gives the alerts on some planted payments. The village's own accounts are allowed."""
    model = plain_model if request.param == "both passes" else without_arrival_pass(plain_model)

    def alerts_on(payments, **settings):
        engine = engine_for(model, **settings)
        engine.allow(all_of(village))
        windows = [*planted(village[0][:22], payments)]
        for window in windows[:14]:
            engine.prime(window)
        return planted_alerts(run(engine, windows[14:]))

    return alerts_on


def all_of(village):
    names = {name for window in village[0][:22] for name in window.transactions["src"]}
    entries = [{"account": name, "reason": "known", "expires": "2099-01-01"} for name in names]
    return AllowList.model_validate({"allow": entries})


def amounts(alerts):
    return [alert["transaction"]["amount"] for alert in alerts]


@pytest.mark.parametrize("per_day", [0.2, 0.4])
def test_a_small_ring_does_not_silence_a_large_one_on_the_same_accounts(alerts_on, per_day):
    alerts = alerts_on(ring(15, "FDBC", 50) + ring(20, "FDBC", 1e6), alerts_per_day=per_day)
    assert min(amounts(alerts)) <= 50
    assert max(amounts(alerts)) > 9e5
    assert len({alert["case_id"] for alert in alerts}) == 1


def test_far_more_money_in_an_open_case_needs_less_evidence(alerts_on, monkeypatch):
    """For the large ring, the bar is raised to twice its best score."""

    def least_strength(self, candidates, odds=1):
        large = candidates.strength[candidates.amounts > 9e5]
        return np.log1p(odds * (2 * np.expm1(large.max()) if len(large) else 20))

    monkeypatch.setattr(Chooser, "least_strength", least_strength)
    small, large = ring(15, "FDBC", 50), ring(20, "FDBC", 1e6)
    assert not alerts_on(large, alert_rate=0.1)
    assert max(amounts(alerts_on(small + large, alert_rate=0.1))) > 9e5


@pytest.mark.parametrize("small", [[50], [50, 50, 50], [50, 600]])
def test_small_rings_do_not_silence_a_large_one_on_the_same_day(alerts_on, small):
    rings = [hop for size in (*small, 1e6) for hop in ring(15, "FDBC", size)]
    alerts = alerts_on(rings, alerts_per_day=30)
    assert max(amounts(alerts)) > 9e5
    assert len(alerts) <= ALERTS_PER_CASE + len(set(small))


def test_a_case_that_is_full_from_earlier_windows_has_room_for_far_more_money(
    alerts_on, monkeypatch
):
    monkeypatch.setattr(Cases, "room", lambda *_: 0)
    alerts = alerts_on(ring(15, "FDBC", 50) + ring(20, "FDBC", 1e6), alerts_per_day=30)
    assert [amount > 9e5 for amount in amounts(alerts)] == [False, True]


def test_the_last_alert_goes_to_the_ring_with_more_money(alerts_on):
    alerts = alerts_on(ring(15, "FDBC", 50) + ring(15, "WXYZ", 1e6), alerts_per_day=0.1)
    assert [amount > 9e5 for amount in amounts(alerts)] == [True]


@pytest.mark.parametrize("order", [1, -1], ids=["rising", "falling"])
def test_of_many_rings_the_largest_alert_whenever_they_come(alerts_on, order):
    sizes = [20_000 * 2**n for n in range(10)][::order]
    rings = [hop for size in sizes for hop in ring(15, [f"{size}{at}" for at in "abcd"], size)]
    at_once = (each for each in alerts_on(rings, alerts_per_day=4) if "held_until" not in each)
    alerted = {int(each["transaction"]["src"][:-1]) for each in at_once}
    assert {*sorted(sizes)[-3:]} <= alerted
    assert len(alerted) < len(sizes)
