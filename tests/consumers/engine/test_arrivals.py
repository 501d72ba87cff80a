"""The arrival pass beside the window pass, as the service drives them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from threading import Event

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from eddywatch.consumers.alerts import choosing
from eddywatch.consumers.engine.engine import waiting_in
from eddywatch.consumers.engine.result import Arrivals
from eddywatch.consumers.engine.rollout import TRIAL_WINDOWS, DesiredModels
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.window_pass import window_pass_thread
from eddywatch.models.model import Model
from eddywatch.models.threads import limit_torch
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store import store
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions, Window
from tests.consumers.engine.test_engine import assert_same
from tests.streams import FIRST, Row, day, transactions_of
from tests.trained import alerts_of, engine_for, recorded, run, without_arrival_pass

LOOSE = {"alert_rate": 0.03}
NOTHING = Transactions.concat([])
PATIENCE_S = 60


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    for module in store, choosing:
        monkeypatch.setattr(module, "BLOCK", 256)


@pytest.fixture(scope="module", params=["plain_model", "labelled_model"])
def quick(request):
    return request.getfixturevalue(request.param).only(
        ["arrival", "schemes", "trees", "dominant", "patterns"]
    )


@pytest.fixture(scope="module")
def days(village):
    return [Window(each.index, in_arrival_order(each.transactions)) for each in village[0][30:36]]


@pytest.fixture(scope="module")
def disorder(days):
    """The days as a topic might have them: each is a little out of order, begins with some of the
    day before, which are late or duplicates, and ends with some of the next."""
    paid, random = (
        Transactions.concat([each.transactions for each in days]),
        np.random.default_rng(0),
    )
    rows = np.concatenate([np.arange(len(paid)), random.integers(len(paid), size=60)])
    rows = rows[(rows + random.normal(0, 15, len(rows))).argsort()]
    ends = np.cumsum([0, *(len(each.transactions) for each in days)]) * len(rows) // len(paid)
    return [
        Window(each.index, paid.take(rows[start:end]))
        for each, (start, end) in zip(days, pairwise(ends), strict=True)
    ]


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def part(transactions, start, end=None):
    return Transactions(transactions.table[start:end])


def serve(engine, windows, cuts=(), lag=0, alerted=None):
    """Scores each window's transactions in the order given, cut into calls at these rows, and
    decides each window so many closes later. Gives all the arrivals, and the results."""
    arrivals, results = [], []
    for window in windows:
        for start, end in pairwise([0, *sorted(cuts), None]):
            arrivals.append(engine.score(part(window.transactions, start, end), alerted))
        engine.close(window.index)
        results += [engine.decide(alerted) for _ in range(engine.undecided - lag)]
    results += [engine.decide(alerted) for _ in range(engine.undecided)]
    return Arrivals.join(arrivals), results


def assert_served_alike(got, expected):
    assert got[0].records() == expected[0].records()
    assert (got[0].alerts, got[0].duplicates) == (expected[0].alerts, expected[0].duplicates)
    assert_same(got[1], expected[1])
    assert [each.withheld for each in got[1]] == [each.withheld for each in expected[1]]


def restored_from(state, model, **settings):
    restored = engine_for(**settings)
    restored.restore(unpack(pack(state)), model)
    return restored


def test_nothing_depends_on_how_the_stream_is_cut_into_calls(quick, disorder):
    expected = serve(engine_for(quick, **LOOSE), disorder)
    assert all([expected[0].alerts, expected[0].duplicates, alerts_of(expected[1])])
    assert sum(each.late for each in expected[1])

    @settings(max_examples=5, phases=[Phase.generate])
    @given(st.lists(st.integers(0, 300), min_size=1, max_size=12))
    def holds(cuts):
        assert_served_alike(serve(engine_for(quick, **LOOSE), disorder, cuts), expected)

    holds()


def test_one_at_a_time_is_the_same_too(quick, disorder):
    windows = disorder[:3]
    engines = [engine_for(quick, alert_threshold=0.05 if quick.supervised else 0.98) for _ in "ab"]
    singly = serve(engines[0], windows, range(max(len(each.transactions) for each in windows)))
    assert_served_alike(singly, serve(engines[1], windows))
    assert singly[0].alerts


def test_cutting_the_stream_off_changes_no_earlier_arrival(quick, disorder):
    paid = Transactions.concat([each.transactions for each in disorder])
    whole = engine_for(quick, **LOOSE).score(paid)

    @settings(max_examples=6, phases=[Phase.generate])
    @given(st.integers(1, len(paid)))
    def holds(end):
        early = engine_for(quick, **LOOSE).score(part(paid, 0, end))
        assert early.records() == whole.records()[: len(early.score)]
        assert early.alerts == whole.alerts[: len(early.alerts)]

    holds()


def test_scoring_and_then_pushing_the_rest_is_pushing_all(model, days):
    engine, results = engine_for(model, **LOOSE), []
    for window, end in zip(days, [None, 100] * len(days), strict=False):
        early = engine.score(part(window.transactions, 0, end))
        (result,) = engine.push(Window(window.index, part(window.transactions, len(early.score))))
        results.append(replace(result, alerts=early.alerts + result.alerts))
    assert_same(results, run(engine_for(model, **LOOSE), days))


def test_a_transaction_alerts_once_at_most_and_says_in_which_pass(village, model):
    results = run(engine_for(model, **LOOSE), village[0][:25])
    ids = [alert["transaction"]["id"] for alert in alerts_of(results)]
    assert len(set(ids)) == len(ids)
    assert {alert["stage"] for alert in alerts_of(results)} == {"arrival", "window"}
    for result in results:
        scores = {"arrival": result.arrival_score, "window": result.score}
        assert result.arrivals.alerts == [a for a in result.alerts if a["stage"] == "arrival"]
        for alert in result.alerts:
            (row,) = np.flatnonzero(result.transactions["id"] == alert["transaction"]["id"])
            assert alert["score"] == pytest.approx(scores[alert["stage"]][row])


def test_each_arrival_has_a_record_that_names_its_alert(quick, days):
    paid = days[0].transactions
    threshold = float(np.sort(engine_for(quick).score(paid).score)[-5])
    arrivals = engine_for(quick, alert_threshold=threshold).score(Transactions.concat([paid, paid]))
    records, alert_ids = arrivals.records(), [alert["alert_id"] for alert in arrivals.alerts]
    assert [*records[0]] == ["id", "src", "dst", "ts", "arrival_score", "alert_id"]
    assert ([each["id"] for each in records], arrivals.duplicates) == ([*paid["id"]], len(paid))
    assert [each["alert_id"] for each in records if each["arrival_score"] >= threshold] == alert_ids
    assert sum(each["alert_id"] is not None for each in records) == len(alert_ids) >= 5


def test_a_transaction_waits_for_its_own_window_or_else_the_next_to_close(quick):
    engine, ids = engine_for(quick), []
    engine.push(day(0, "A>B"))
    days = {"late": -3, "timely": 1, "early": 2, "earlier": 4}
    engine.score(
        transactions_of([Row(id, "A", "B", (FIRST + n) * DAY_US) for id, n in days.items()])
    )
    assert sorted(waiting_in(engine.state())["id"]) == sorted(days)
    for index, sweep in (FIRST + 1, None), (FIRST + 1, FIRST + 2), (FIRST + 5, None):
        engine.close(index, sweep)
        result = engine.decide()
        ids.append((result.index - FIRST, [*result.transactions["id"]]))
    assert ids == [(1, ["late", "timely"]), (1, ["early"]), (5, ["earlier"])]
    assert not waiting_in(engine.state())


@pytest.mark.parametrize("budget", [LOOSE, {"alerts_per_day": 8}])
def test_a_restart_in_the_middle_of_a_window_changes_nothing(model, disorder, budget):
    engine, (*before, middle), after = engine_for(model, **budget), disorder[:3], disorder[3:]
    serve(engine, before)
    engine.score(part(middle.transactions, 0, 170))
    rest = [replace(middle, transactions=part(middle.transactions, 170)), *after]
    restored = restored_from(engine.state(), model, **budget)
    assert_served_alike(serve(restored, rest), expected := serve(engine, rest))
    assert expected[0].alerts


@pytest.mark.parametrize("lag", [0, 2])
def test_repeating_a_recorded_decision_leaves_the_same_state(quick, disorder, lag):
    engine, again = engine_for(quick, **LOOSE), engine_for(quick, **LOOSE)
    expected = serve(engine, disorder, lag=lag)
    alerted = recorded(expected[0].alerts + alerts_of(expected[1]))
    assert_served_alike(serve(again, disorder, lag=lag, alerted=alerted), expected)
    assert pack(again.state()) == pack(engine.state())


def test_a_record_that_nothing_alerted_is_repeated_too(quick, days):
    arrivals, results = serve(engine_for(quick, alert_threshold=1e-9), days[:2], alerted={})
    assert arrivals.alerts == alerts_of(results) == []


@pytest.mark.parametrize("lag", [0, 2])
def test_the_background_changes_nothing(model, disorder, background, lag):
    got = serve(engine_for(model, background=background, **LOOSE), disorder, lag=lag)
    assert_served_alike(got, serve(engine_for(model, **LOOSE), disorder, lag=lag))


@pytest.mark.parametrize("takes_ahead", [False, True])
@pytest.mark.parametrize("budget", [LOOSE, {"alerts_per_day": 8}])
def test_pushing_each_is_pushing_one_after_another(
    monkeypatch, model, disorder, background, budget, takes_ahead
):
    monkeypatch.setattr(ModelRunner, "takes_ahead", lambda _: takes_ahead)
    ahead, engine = engine_for(model, background=background, **budget), engine_for(model, **budget)
    results, expected = [*ahead.push_each(disorder)], run(engine, disorder)
    assert_same(results, expected)
    assert [each.withheld for each in results] == [each.withheld for each in expected]
    assert pack(ahead.state()) == pack(engine.state())


def test_no_window_enters_the_graph_before_one_that_was_closed_earlier(
    monkeypatch, quick, days, background
):
    monkeypatch.setattr(ModelRunner, "takes_ahead", lambda _: True)
    engine, (first, second), busy = engine_for(quick, background=background), days[:2], Event()
    engine.score(in_arrival_order(first.transactions))
    background.submit(busy.wait, 0.3)  # so the first window's pass begins late
    engine.close(first.index)
    results, _ = engine.advance(second)
    got, expected = [*results, engine.decide()], run(engine_for(quick), days[:2])
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_array_equal(one.score, other.score)


@pytest.mark.parametrize(("is_sharded", "threads"), [(False, 3), (True, 1)])
def test_the_window_pass_leaves_a_core_for_arrivals(is_sharded, threads):
    with limit_torch(4), window_pass_thread(is_sharded=is_sharded) as thread:
        assert thread.submit(torch.get_num_threads).result() == threads
        assert torch.get_num_threads() == 4


@pytest.mark.parametrize("takes_ahead", [False, True])
def test_pushing_each_loses_no_alert_if_it_is_cut_short(
    monkeypatch, quick, days, background, takes_ahead
):
    monkeypatch.setattr(ModelRunner, "takes_ahead", lambda _: takes_ahead)
    engine = engine_for(quick, background=background, **LOOSE)
    results = [next(engine.push_each(days)), *run(engine, days[2:])]
    assert_same(results, run(engine_for(quick, **LOOSE), days))
    assert results[1].arrivals.alerts


def test_pushing_each_goes_on_after_a_window_that_was_closed_by_hand(
    monkeypatch, quick, days, background
):
    monkeypatch.setattr(ModelRunner, "takes_ahead", lambda _: True)
    engine = engine_for(quick, background=background, **LOOSE)
    results = [next(engine.push_each(days))]
    engine.score(days[2].transactions)
    engine.close(days[2].index)
    results += engine.push_each(days[3:])
    for got, expected in zip(results, run(engine_for(quick, **LOOSE), days), strict=True):
        np.testing.assert_array_equal(got.score, expected.score)


def test_pushing_each_waits_for_a_verdict_or_a_new_model(plain_model, labelled_model, village):
    windows = village[0][: TRIAL_WINDOWS + 3]
    first, *_ = alerts_of(run(engine_for(plain_model, **LOOSE), windows[:8]))
    verdict = Verdict(first["alert_id"], True, windows[9].index * DAY_US - 1, "")

    def prepared():
        with_verdict, with_model = (engine_for(plain_model, **LOOSE) for _ in "ab")
        with_verdict.learn(Labels.none(), [verdict])
        with_model.set_models(DesiredModels(labelled_model))
        return with_verdict, with_model

    for ahead, engine in zip(prepared(), prepared(), strict=True):
        assert_same([*ahead.push_each(windows)], run(engine, windows))
        assert pack(ahead.state()) == pack(engine.state())
    assert ahead.model.id == labelled_model.id


def test_arrivals_go_on_while_the_window_pass_is_held_up(monkeypatch, quick, days, background):
    has_begun, may_end, score = Event(), Event(), ModelRunner.score

    def held_up(*arguments):
        has_begun.set()
        assert may_end.wait(PATIENCE_S)
        return score(*arguments)

    engine, (first, second) = (
        engine_for(quick, background=background, alert_threshold=1e-9),
        days[:2],
    )
    monkeypatch.setattr(ModelRunner, "score", held_up)
    engine.score(first.transactions)
    engine.close(first.index)
    assert has_begun.wait(PATIENCE_S)
    alerts = engine.score(second.transactions).alerts
    engine.close(second.index)
    counts = engine.undecided, engine.undecided_transactions, engine.can_decide
    may_end.set()
    assert counts == (2, len(first.transactions) + len(alerts), False)
    background.submit(int).result()
    assert engine.can_decide
    assert [engine.decide().index for _ in range(2)] == [first.index, second.index]


def test_a_state_is_that_of_the_moment_when_it_was_begun(quick, disorder, background):
    engine, may_copy = engine_for(quick, background=background, **LOOSE), Event()
    serve(engine, disorder[:1])
    engine.score(disorder[1].transactions)
    expected = restored_from(engine.state(), quick)
    background.submit(may_copy.wait, PATIENCE_S)
    saving = engine.begin_state()
    alerts = [
        alert for window in disorder[2:] for alert in engine.score(window.transactions).alerts
    ]
    engine.close(disorder[1].index)
    was_copied = saving.done()
    may_copy.set()
    engine.decide()
    assert alerts
    is_same = pack(restored_from(saving.result(), quick).state()) == pack(expected.state())
    assert (was_copied, is_same) == (False, True)


@pytest.mark.parametrize(
    "call",
    [
        lambda engine: engine.state(),
        lambda engine: engine.set_models(DesiredModels()),
        lambda engine: engine.prime(day(1, "A>B")),
    ],
    ids=["state", "set_models", "prime"],
)
def test_what_needs_every_window_decided_says_so(plain_model, call):
    engine = engine_for(plain_model)
    with pytest.raises(EddywatchError, match="No window is undecided"):
        engine.decide()
    engine.close(FIRST)
    with pytest.raises(EddywatchError, match="Call `decide` first"):
        call(engine)


@pytest.mark.parametrize("call", [lambda e: e.score(NOTHING), lambda e: e.close(FIRST)])
def test_a_cold_start_takes_only_whole_windows(call):
    with pytest.raises(EddywatchError, match="no model"):
        call(engine_for())


def test_a_model_without_an_arrival_pass_alerts_when_windows_close(plain_model, village):
    arrivals, results = serve(
        engine_for(without_arrival_pass(plain_model), **LOOSE), village[0][:20]
    )
    assert {each["arrival_score"] for each in arrivals.records()} == {None}
    assert all(np.isnan(each.arrival_score).all() for each in results)
    assert (arrivals.alerts, {alert["stage"] for alert in alerts_of(results)}) == ([], {"window"})
    assert {"cycle", "chain"} & {alert["reasons"][0]["code"] for alert in alerts_of(results)}


def test_a_shadow_that_comes_in_the_middle_of_a_window_changes_nothing(
    plain_model, labelled_model, days
):
    def served(shadow):
        engine, (first, *rest) = engine_for(labelled_model, **LOOSE), days[:4]
        engine.score(part(first.transactions, 0, 100))
        engine.set_models(DesiredModels(shadow=shadow))
        rest = [replace(first, transactions=part(first.transactions, 100)), *rest]
        return serve(engine, rest), [each.windows for each in engine.rollout.standbys.values()]

    (got, windows), (expected, _) = served(plain_model), served(None)
    assert_served_alike(got, expected)
    assert windows == [4]


@pytest.mark.parametrize("order", [1, -1], ids=["to arrivals", "from arrivals"])
def test_a_model_can_take_over_in_the_middle_of_a_window(village, quick, order):
    old, new = [Model(pack(unpack(quick.data) | {"arrival": None})), quick][::order]
    engine, (*trial, today) = (
        engine_for(old, alert_threshold=1e-9),
        [
            replace(each, transactions=part(each.transactions, 0, 20))
            for each in village[0][: TRIAL_WINDOWS + 1]
        ],
    )
    engine.set_models(DesiredModels(shadow=new))
    run(engine, trial)
    before = engine.score(part(today.transactions, 0, 8))
    engine.set_models(DesiredModels(new))
    restored = engine_for(alert_threshold=1e-9)
    restored.restore(unpack(pack(engine.state())), new, {old.id: old, new.id: new}.get)
    (result,) = restored.push(replace(today, transactions=part(today.transactions, 8)))
    alerts = sorted(before.alerts + result.alerts, key=lambda alert: alert["transaction"]["ts"])
    expected = [("window", new.id)] * 8 + [("arrival", new.id)] * 12
    if old.scores_on_arrival:
        expected = [("arrival", old.id)] * 8 + [("window", new.id)] * 12
    assert [(alert["stage"], alert["model"]) for alert in alerts] == expected
    assert np.isnan(result.arrival_score).tolist() == [stage == "window" for stage, _ in expected]


def test_a_result_says_how_far_the_capacity_cuts_each_memory_short(quick):
    def shortfalls(**capacity):
        engine, ids = engine_for(quick, **capacity), np.arange(3000)
        for number in range(5):
            names = [[f"{role}{number}.{each}" for each in ids] for role in "tab"]
            ts_us = (FIRST + number) * DAY_US + ids * HOUR_US // 200
            (result,) = engine.push(Window(FIRST + number, Transactions.of(*names, ts_us, 10.0)))
            assert np.isfinite([result.score, result.arrival_score]).all()
        return result.shortfall_us

    kept = {"accounts": 100, "pairs": 40, "transactions": 10, "payments": 100, "profiles": 0}
    assert shortfalls() == dict.fromkeys(kept, 0)
    days = {name: each / DAY_US for name, each in shortfalls(capacity=1000).items()}
    assert days == pytest.approx(kept, abs=4)
