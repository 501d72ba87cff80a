"""A strong case that the budget has no room for alerts when it has."""

import math

import numpy as np
import orjson
import pytest

from eddywatch.consumers.alerts import deferred, deferring
from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.consumers.alerts.rings import planted, planted_alerts, ring
from tests.consumers.alerts.test_schema import VALIDATOR
from tests.consumers.engine.test_erasure import traces
from tests.consumers.engine.test_sharding import assert_same, engine_in
from tests.consumers.service.test_simulation import differences
from tests.streams import Row, transactions_of
from tests.trained import alerts_of, engine_for, recorded, run

BURST = 10
"""The day of the rings."""


def rings(count, on=BURST, name="ring"):
    """Each is larger than the one before."""
    accounts = ([f"{name}-{n}-{at}" for at in "abcd"] for n in range(count))
    return [hop for n, own in enumerate(accounts) for hop in ring(on, own, 50_000 * 1.03**n)]


def number_of(alert):
    return int(alert["transaction"]["src"].split("-")[1])


def late(results):
    return [each for each in planted_alerts(results) if "held_until" in each]


@pytest.fixture
def quick_model(plain_model):
    return plain_model.only(["arrival", "patterns"])


@pytest.fixture
def after_burst(village, quick_model):
    """Gives an engine that has had the day of the rings, and the days that follow."""

    def after_burst(payments, days=6, engine=None):
        engine = engine or engine_for(quick_model, alerts_per_day=4, alert_carry_over=0)
        windows = [*planted(village[0][: BURST + 1 + days], payments)]
        for window in windows[:BURST]:
            engine.prime(window)
        return engine, engine.push(windows[BURST])[0], windows[BURST + 1 :]

    return after_burst


def test_of_200_rings_in_a_day_all_come_out_within_the_budget(after_burst, quick_model):
    engine = engine_for(quick_model, alerts_per_day=20)
    engine, burst, following = after_burst(rings(200), days=22, engine=engine)
    results = [burst, *run(engine, following)]
    assert burst.queued >= 180
    assert sorted({*map(number_of, planted_alerts(results))}) == [*range(200)]
    assert len({each["case_id"] for each in planted_alerts(results)}) == 200
    ids = [each["alert_id"] for each in alerts_of(results)]
    assert len(ids) == len({*ids})
    for days, total in enumerate(np.cumsum([len(each.alerts) for each in results]), 1):
        assert total <= math.ceil(20 * days)

    numbers = [*map(number_of, late(results))]
    assert np.mean(numbers[:50]) > np.mean(numbers[-50:]) + 50
    on_record = {each["alert_id"]: each for each in burst.held_back}
    for alert in orjson.loads(orjson.dumps(late(results))):
        VALIDATOR.validate(alert)
        record = on_record[alert["alert_id"]]
        assert (record["cause"], record["case_id"]) == ("budget", alert["case_id"])
        assert alert["reasons"][-1]["code"] == "held_back"
    for result in results:
        assert result.alerted.records() == [each["transaction"] for each in result.alerts]


def test_the_default_budget_is_not_left_unused_while_they_wait(after_burst, quick_model):
    engine, burst, following = after_burst(rings(30), days=29, engine=engine_for(quick_model))
    earned = 0.001 * sum(len(w.transactions) for w in following)
    results = run(engine, following)
    assert 0 < results[-1].queued < burst.queued
    assert len(alerts_of(results)) == pytest.approx(earned, abs=2)
    assert late(results)


def test_fresh_news_does_not_wait_behind_them(after_burst):
    engine, _, following = after_burst(rings(30) + ring(BURST + 2, "WXYZ", 20_000))
    results = run(engine, following)
    fresh = [each for each in planted_alerts(results) if each["transaction"]["src"] in [*"WXYZ"]]
    assert fresh
    assert "held_until" not in fresh[0]
    assert results[-1].queued > 0


def test_it_tells_where_the_money_has_gone_since_and_takes_a_verdict(after_burst):
    spent = [(BURST + 1, f"ring-{n}-a", "the-exit", 700.0) for n in range(12)]
    engine, _, following = after_burst(rings(12) + spent)
    *_, alert = late(run(engine, following[:-1]))
    funds = alert["funds"]
    assert [(each["to"], each["amount"]) for each in funds["moved_on"]] == [("the-exit", 700)]
    assert funds["remaining"] == pytest.approx(alert["transaction"]["amount"] - 700)
    assert funds["as_of"] == alert["held_until"] > alert["window"]["end"]
    assert "the-exit" in alert["accounts"] == [*alert["roles"]]

    known_us = following[-1].index * DAY_US - 1
    engine.learn(Labels.none(), [Verdict(alert["alert_id"], True, known_us, "")])
    assert not engine.push(following[-1])[0].unmatched
    assert engine.state()["policy"]["feedback"]["verdicts"] == 1


def test_a_payment_that_came_before_its_window_is_taken_off_once(village, quick_model):
    """It is dated the next day, and was read before the ring closed."""
    engine = engine_for(quick_model, alerts_per_day=4, alert_carry_over=0)
    *history, today = planted(village[0][: BURST + 1], rings(12))
    for window in history:
        engine.prime(window)
    ts_us = (today.index + 1) * DAY_US
    early = [Row(f"early-{n}", f"ring-{n}-a", "the-exit", ts_us, 700.0) for n in range(12)]
    paid = today.transactions
    is_last = np.array([dst.startswith("ring") and dst.endswith("a") for dst in paid["dst"]])
    for part in paid.take(~is_last), transactions_of(early), paid.take(is_last):
        engine.score(part)
    engine.close(today.index)
    engine.decide()
    *_, alert = late(run(engine, village[0][BURST + 1 : BURST + 5]))
    assert [each["amount"] for each in alert["funds"]["moved_on"]] == [700]


def test_a_restart_and_a_repeated_decision_change_nothing(after_burst, village, quick_model):
    """The whole run's decisions are repeated as one, as after a long commit."""
    engine, burst, following = after_burst(rings(12))
    restored, repeating = (
        engine_for(quick_model, alerts_per_day=4, alert_carry_over=0) for _ in range(2)
    )
    restored.restore(unpack(pack(engine.state())), quick_model)
    results = run(engine, following)
    assert late(results)
    assert alerts_of(run(restored, following)) == alerts_of(results)

    windows, alerted = [*planted(village[0][: BURST + 7], rings(12))], alerts_of([burst, *results])
    for window in windows[:BURST]:
        repeating.prime(window)
    again = [each for w in windows[BURST:] for each in repeating.push(w, recorded(alerted))]
    assert alerts_of(again) == alerted
    assert not differences(repeating.state(), engine.state())


def test_one_that_is_erased_or_allowed_meanwhile_never_alerts(after_burst):
    engine, _, following = after_burst(rings(12), days=10)
    *others, paying, erased, allowed = map(number_of, late(run(engine, following)))

    spent = [(BURST + 1, f"ring-{paying}-a", "the-exit", 700.0)]
    engine, _, following = after_burst(rings(12) + spent, days=10)
    results = engine.push(following[0])
    engine.erase(accounts := ["the-exit", f"ring-{erased}-b"])
    assert traces(engine, accounts) == []
    entry = {"account": f"ring-{allowed}-a", "reason": "ours", "expires": "2099-01-01"}
    engine.allow(AllowList(allow=[entry]))
    assert [*map(number_of, late(results + run(engine, following[1:])))] == others


def test_the_queue_is_bounded_in_size_and_in_time(after_burst, monkeypatch):
    monkeypatch.setattr(deferred, "CAPACITY", 9)
    monkeypatch.setattr(deferring, "WAITING_PERIODS", 3)
    engine, burst, following = after_burst(rings(30))
    assert burst.queued == 9
    results = run(engine, following)
    assert late(results[:2])
    assert not late(results[2:])


def test_it_outlasts_the_model_that_scored_it(after_burst, quick_model, labelled_model):
    engine, _, following = after_burst(rings(60), days=16)
    engine.set_models(DesiredModels(other := labelled_model.only(["arrival", "patterns"])))
    *_, last = run(engine, following)
    assert engine.model.id == other.id
    assert {each["model"] for each in late([last])} == {quick_model.id}


def test_several_workers_release_alike(after_burst, group_of, quick_model):
    def outcome(leader):
        engine, _, following = after_burst(rings(40), days=2, engine=engine_in(leader, quick_model))
        return run(engine, following)

    with group_of(2) as leader:
        assert_same(outcome(leader), expected := outcome(None))
    assert late(expected)


def test_stragglers_release_nothing(after_burst):
    engine, burst, _ = after_burst(rings(12))
    engine.close(burst.index, sweep=burst.index)
    assert (engine.decide().alerts, burst.queued > 0) == ([], True)


def test_a_budget_too_small_to_halve_and_never_saved_still_lets_them_out(after_burst, quick_model):
    engine = engine_for(quick_model, alerts_per_day=1, alert_carry_over=0)
    engine, _, following = after_burst(rings(5), engine=engine)
    assert late(run(engine, following))


def test_nor_does_fresh_news_every_day_keep_them_from_their_turn(after_burst, quick_model):
    daily = [hop for n in range(1, 7) for hop in ring(BURST + n, [f"{n}{e}" for e in "wxyz"], 150)]
    engine = engine_for(quick_model, alerts_per_day=1)
    engine, _, following = after_burst(rings(9) + daily, engine=engine)
    results = run(engine, following)
    assert 2 <= len(late(results)) < len(alerts_of(results))


def test_after_a_refit_only_those_with_a_pattern_go_on_waiting(after_burst, quick_model):
    engine, burst, _ = after_burst(rings(12))
    state = engine.state()
    state["policy"]["deferred"]["figures"][0][-1] = False
    engine.restore(state, quick_model)
    engine.set_models(DesiredModels(quick_model.as_refit_of(quick_model.id)))
    waiting = engine.state()["policy"]["deferred"]["alerts"]
    assert waiting == state["policy"]["deferred"]["alerts"][1:]
    assert len(waiting) == burst.queued - 1 > 0
