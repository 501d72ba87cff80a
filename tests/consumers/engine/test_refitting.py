"""A cold start's model is trained anew as the stream grows."""

from itertools import groupby

import numpy as np
import pytest

from eddywatch.consumers.engine import Engine, refitting, warm_up
from eddywatch.consumers.engine.refitting import RecentWindows, RefitSchedule
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.consumers.engine.test_engine import assert_same
from tests.trained import alerts_of, engine_for, run

QUICK = {"detectors": "arrival,patterns", "alert_rate": 0.02}


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    for module in warm_up, refitting:
        monkeypatch.setattr(module, "ENOUGH_TRANSACTIONS", 1200)


@pytest.fixture(scope="module")
def days(village):
    return village[0][:16]


def refits_at(windows, per_window, every_us=None):
    schedule, found = RefitSchedule(), []
    for window in range(1, windows + 1):
        schedule.count(per_window, is_new_window=True)
        if schedule.is_due(every_us, DAY_US):
            schedule.restart()
            found.append(window)
    return found


def test_a_refit_is_due_as_the_stream_doubles_and_later_when_it_has_grown_by_half():
    assert refits_at(120, 1000) == [2, 4, 8, 15, 23, 35, 53, 80, 120]


def test_a_busy_stream_is_refitted_each_week_or_as_often_as_is_asked():
    assert refits_at(25, 600_000) == [1, 2, 9, 16, 23]
    assert refits_at(9, 600_000, HOUR_US) == [*range(1, 10)]
    assert refits_at(25, 600_000, 0) == []


def test_only_the_latest_windows_are_kept(monkeypatch, days):
    monkeypatch.setattr(refitting, "MOST_TRANSACTIONS", sum(len(w.transactions) for w in days[-3:]))
    kept = RecentWindows.restored(unpack(pack(RecentWindows(days).state())))
    assert [each.index for each in kept.windows] == [each.index for each in days[-3:]]


def test_a_refit_takes_over_at_once_and_a_restart_or_pushing_each_changes_nothing(days):
    engine = engine_for(**QUICK)
    results = [result for window in days[:8] for result in engine.push(window)]
    restored = engine_for(**QUICK)
    restored.restore(unpack(pack(engine.state())), engine.model)
    results += (later := run(engine, days[8:]))
    assert len([*groupby(alert["model"] for alert in alerts_of(results))]) == 2
    assert not engine.rollout.standbys
    assert_same(run(restored, days[8:]), later)
    assert_same([*engine_for(**QUICK).push_each(days)], results)


def test_planted_payments_reach_neither_the_graph_nor_an_alert(days):
    results, real = run(engine_for(**QUICK), days), [each.transactions for each in days]
    assert [each.live_edges for each in results[:10]] == np.cumsum([*map(len, real[:10])]).tolist()
    assert "planted" not in repr(alerts_of(results))
    assert alerts_of(results)


def test_there_is_no_refit_when_it_is_off_or_of_a_model_that_was_given(days, plain_model):
    changed = engine_for(**QUICK)
    run(changed, days[:2])
    changed.set_models(DesiredModels(plain_model.only(["arrival", "patterns"])))
    engines = [
        engine_for(refit_every="0s", **QUICK),
        Engine(EngineSettings(device="cpu", **QUICK), DAY_US, None, refits=False),
        engine_for(plain_model.only(["arrival", "patterns"]), **QUICK),
    ]
    for engine in engines:
        assert len({alert["model"] for alert in alerts_of(run(engine, days))}) == 1
    assert [each.state()["recent"] for each in (*engines, changed)] == [None] * 4
