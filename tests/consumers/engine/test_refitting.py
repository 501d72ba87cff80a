"""A cold start's model is trained on its first transactions, and anew as the stream grows."""

import pickle
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from eddywatch.consumers.engine import Engine, recent_windows, refitting, warm_up
from eddywatch.consumers.engine.recent_windows import RecentWindows
from eddywatch.consumers.engine.refitting import RefitSchedule
from eddywatch.consumers.engine.rollout import TRIAL_WINDOWS, DesiredModels
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions, Window
from tests.consumers.engine.test_engine import assert_same
from tests.trained import alerts_of, engine_for, run

TAUGHT = {"detectors": "arrival,dominant,patterns", "alert_rate": 0.02}
QUICK = {"detectors": "patterns", "alert_threshold": 0.5}
ENOUGH = 1100


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    for module in warm_up, refitting:
        monkeypatch.setattr(module, "ENOUGH_TRANSACTIONS", ENOUGH)


@pytest.fixture(scope="module")
def days(village):
    """Enough for one refit, and a few days under it."""
    sizes = np.cumsum([len(each.transactions) for each in village[0]])
    return village[0][: sizes.searchsorted(2 * ENOUGH) + 4]


def joined(windows):
    return Transactions.concat([each.transactions for each in windows])


def models_in(results):
    return [model for model, _ in groupby(alert["model"] for alert in alerts_of(results))]


def refits_at(windows, per_window, every_us=None, suspects=lambda _: 0):
    schedule, found = RefitSchedule(), []
    for window in range(1, windows + 1):
        schedule.count(per_window, suspects(window), is_new_window=True)
        if schedule.is_due(every_us, DAY_US):
            schedule.restart()
            found.append(window)
    return found


def test_a_refit_is_due_as_the_stream_doubles_and_later_when_it_has_grown_by_half():
    assert refits_at(120, 1000) == [1, 2, 4, 8, 15, 23, 35, 53, 80, 120]


def test_a_young_stream_is_refitted_early_when_much_of_it_turns_suspect():
    assert refits_at(14, 1000, suspects=lambda _: 100) == [1, 2, 4, 8]
    assert refits_at(14, 1000, suspects=lambda window: 600 * (window == 10)) == [1, 2, 4, 8, 10]
    assert refits_at(20, 1000, suspects=lambda _: 1000) == [*range(1, 10), 11, 13, 15, 17, 20]
    assert refits_at(8, 600_000, suspects=lambda _: 600_000) == [1, 2]


def test_a_busy_stream_is_refitted_each_week_or_as_often_as_is_asked():
    assert refits_at(25, 600_000) == [1, 2, 9, 16, 23]
    assert refits_at(9, 600_000, HOUR_US) == [*range(1, 10)]


@pytest.mark.parametrize("merged_rows", [0, 500, 4096])
def test_only_the_latest_transactions_are_kept_in_their_windows(monkeypatch, days, merged_rows):
    monkeypatch.setattr(recent_windows, "MOST_TRANSACTIONS", most := len(joined(days[-3:])) + 5)
    monkeypatch.setattr(recent_windows, "_MERGED_ROWS", merged_rows)
    recent = RecentWindows.restored(unpack(pack(RecentWindows().state())))
    assert recent.windows() == []
    for each in days:
        recent = recent.added(each)
    assert recent.count <= 2 * most + merged_rows
    oldest = replace(days[-4], transactions=Transactions(days[-4].transactions.table[-5:]))
    for each in recent, RecentWindows.restored(unpack(pack(recent.state()))):
        assert each.windows() == [oldest, *days[-3:]]


def test_a_cold_start_trains_on_its_first_transactions_however_long_the_window(days):
    paid, month = joined(days), {"window_us": 1000 * DAY_US, **QUICK}
    index = int(paid["ts_us"][0]) // month["window_us"]
    whole = engine_for(**month)
    twice = Transactions.concat([paid, Transactions(paid.table[:50])])
    (result,) = whole.push(Window(index, twice))
    assert result.trained_on == ENOUGH
    arrived = result.arrivals.transactions
    assert whole.model.was_trained_on(arrived)[:ENOUGH].all()

    early, first = engine_for(**month), Transactions(arrived.table[: ENOUGH + 7])
    assert not early.warm_up.is_enough_with(Transactions(first.table[: ENOUGH - 1]))
    assert early.warm_up.is_enough_with(first)
    assert early.finish(ahead=Window(index, first)) == []
    rest = Transactions(arrived.table[len(first) :])
    alerts = early.score(first).alerts + early.score(rest).alerts
    assert early.model == whole.model
    assert alerts == result.arrivals.alerts
    assert {alert["warm_up"] for alert in alerts} == {True, False}


def test_a_refit_takes_over_at_once_and_a_restart_or_pushing_each_changes_nothing(days):
    engine, restored = engine_for(**TAUGHT), engine_for(**TAUGHT)
    results = [result for window in days[:-5] for result in engine.push(window)]
    restored.restore(unpack(pack(engine.state())), first := engine.model)
    results += (later := run(engine, days[-5:]))
    assert models_in(results) == [first.id, engine.model.id]
    assert (engine.model.refit_of, engine.rollout.standbys) == (first.id, {})
    assert_same([*restored.push_each(days[-5:])], later)

    real = np.cumsum([len(each.transactions) for each in days[:10]]).tolist()
    assert [each.live_edges for each in results[:10]] == real  # so none that was planted
    evidence = {leg["id"] for alert in alerts_of(results) for leg in alert["evidence"]}
    assert evidence <= {*joined(days)["id"]}


def test_only_a_refit_of_the_model_in_force_skips_the_trial(days, plain_model):
    old = plain_model.only({*plain_model.detectors} - {"done"})
    for new in plain_model, plain_model.as_refit_of("another"), plain_model.as_refit_of(old.id):
        engine = engine_for(old)
        engine.set_models(DesiredModels(new))
        assert engine.model == (new if new.refit_of == old.id else old)


def test_a_refit_inherits_what_is_known_of_each_account(village, plain_model):
    def known():
        (scorer,) = engine.state()["runner"]["scorers"].values()
        state = scorer["ensemble"]
        return pack({"usual": state["baselines"]["own"]} | state["replicated"]["association"])

    engine, refit = engine_for(plain_model), plain_model.as_refit_of(plain_model.id)
    run(engine, village[0][:5])
    before = known()
    engine.set_models(DesiredModels(refit))
    assert (engine.model, known()) == (refit, before)


def test_a_refit_with_fixed_weights_has_a_trial_which_no_other_cuts_short(village):
    engine = engine_for(refit_every="1d", **QUICK)
    results = run(engine, village[0][:35])
    lives = [len([*same]) for _, same in groupby(each.alerts[0]["model"] for each in results)]
    assert len(lives) > 2
    assert set(lives[1:-1]) == {TRIAL_WINDOWS}


def test_primed_history_is_learned_from_by_the_first_refit(days):
    engine = engine_for(**QUICK)
    for each in days[:-1]:
        engine.prime(each)
    engine.push(days[-1])
    assert engine.rollout.desired.model.was_trained_on(joined(days[:-1])).all()


def test_there_is_no_refit_when_it_is_off_or_of_a_model_that_was_given(days, plain_model):
    given, changed = plain_model.only(["patterns"]), engine_for(**QUICK)
    run(changed, days[:2])
    changed.set_models(DesiredModels(given))
    for engine in engine_for(refit_every="0s", **QUICK), engine_for(given, **QUICK), changed:
        run(engine, days[2:])
        assert engine.rollout.desired.model in (None, given)
        assert engine.state()["refitter"]["recent"] is None


def test_a_caller_can_run_the_refits_itself(days):
    inline = engine_for(**QUICK)
    engine = Engine(EngineSettings(device="cpu", **QUICK), DAY_US, None, refits=False)
    for each in days:
        if engine.refitter.is_due:
            engine.set_models(DesiredModels(engine.refitter.job().run()))
        assert alerts_of(engine.push(each)) == alerts_of(inline.push(each))
    assert engine.rollout.desired.model == inline.rollout.desired.model is not None


def test_a_history_of_slices_is_pickled_at_its_own_size(village):
    table, recent = joined(village[0]).table.combine_chunks(), RecentWindows()
    for index, start in enumerate(range(0, len(table) - 2100, 2100)):
        recent = recent.added(Window(index, Transactions(table[start : start + 2100])))
    assert len(data := pickle.dumps(recent)) < 1.2 * table.nbytes
    assert joined(pickle.loads(data).windows()).table == joined(recent.windows()).table


def test_a_model_is_not_refitted_on_less_than_it_learned_from(village, plain_model):
    engine = Engine(
        EngineSettings(device="cpu"), DAY_US, plain_model.only(["patterns"]), refits=False
    )
    engine.refitter.start()
    due = [engine.push(window) and engine.refitter.is_due for window in village[0][:31]]
    assert due.index(True) == 29
