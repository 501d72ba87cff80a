"""Several workers against one, on the same windows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from eddywatch.consumers.engine import Engine, devices
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import owner_of, shards_of
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window, keys_of
from tests.streams import day, random_days, window_of
from tests.trained import alerts_of


def engine_in(leader, model, background=None, **settings):
    """`leader` is None for a single process."""
    settings = EngineSettings(**{"device": "cpu", "alert_rate": 0.02} | settings)
    return Engine(settings, DAY_US, model, runner=leader and leader.runner, background=background)


def run(engine, windows):
    """An analyst answers every alert."""
    results = []
    for window in windows:
        results += (new := engine.push(window))
        engine.learn(Labels.none(), [verdict_on(each, window) for each in alerts_of(new)])
    return results


def saved(leader, engine):
    """The engine's state, and that of each runner that has a shard."""
    state = unpack(pack(engine.state()))
    return state, leader.save() if leader else [pack(state["runner"])]


def resharded(leader, state, runners):
    """What `saved` gave, for the engine of another group."""
    own = leader.load(runners) if leader else reshard([*map(unpack, runners)], shards_of(0, 1))
    return state | {"runner": own}


def verdict_on(alert, window):
    is_fraud = alert["reasons"][0]["code"] in ("cycle", "chain", "structuring")
    return Verdict(alert["alert_id"], is_fraud, (window.index + 1) * DAY_US, "")


def alone(model, windows, **settings):
    return run(engine_in(None, model, **settings), windows)


def assert_same(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert got.transactions.records() == want.transactions.records()
        for name in "duplicates", "live_edges", "live_accounts", "affected_accounts", "withheld":
            assert getattr(got, name) == getattr(want, name)
        np.testing.assert_allclose(got.score, want.score, rtol=0, atol=1e-4)
        np.testing.assert_array_equal(got.arrival_score, want.arrival_score)
        for name, scores in want.detectors.items():
            np.testing.assert_allclose(got.detectors[name], scores, rtol=0, atol=1e-4, err_msg=name)
        figures = dict.fromkeys(("score", "detectors", "probability", "one_in"))
        assert [each | figures for each in got.alerts] == [each | figures for each in want.alerts]


def with_hubs(windows):
    """A third of all payments go to one account, and a tenth come from another."""
    for window in windows:
        paid = window.transactions
        lot = paid["id_key"] % 30
        ends = {"src": np.where(lot < 3, "payer", paid["src"])}
        ends["dst"] = np.where(lot >= 20, "shop", paid["dst"])
        keys = {f"{end}_key": keys_of(names) for end, names in ends.items()}
        yield replace(window, transactions=paid.with_columns(**ends, **keys))


@pytest.mark.parametrize(("workers", "trained"), [(2, "plain_model"), (3, "labelled_model")])
def test_a_town_gets_the_same_scores_alerts_and_cases(request, group_of, village, workers, trained):
    model, windows = request.getfixturevalue(trained), village[0][20:]
    expected = alone(model, windows)
    with group_of(workers) as group:
        assert_same(run(engine_in(group, model), windows), expected)
    codes = {reason["code"] for alert in alerts_of(expected) for reason in alert["reasons"]}
    patterns = {"cycle", "chain", "scatter_gather", "fan_in", "fan_out", "structuring"}
    assert len(codes & patterns) >= 4  # which of them fit the budget is up to the model


def test_so_it_does_with_the_window_pass_in_the_background(group_of, village, plain_model):
    def served(leader, background):
        engine, results = engine_in(leader, plain_model, background), []
        for window in village[0][20:32]:
            alerts = engine.score(window.transactions).alerts
            if engine.undecided:
                result = engine.decide()
                results.append(replace(result, alerts=result.alerts + alerts))
            engine.close(window.index)
        return [*results, engine.decide()]

    with group_of(2) as leader, ThreadPoolExecutor(1) as background:
        assert_same(served(leader, background), expected := served(None, None))
    assert {alert["stage"] for alert in alerts_of(expected)} == {"arrival", "window"}


def test_all_shards_move_to_another_device_together(monkeypatch, group_of, village, plain_model):
    windows = village[0][:4]
    expected = alone(plain_model, windows)
    with group_of(3) as group:
        engine = engine_in(group, plain_model)
        results = run(engine, windows[:2])
        for name in "GPU_FROM", "CPU_BELOW":
            monkeypatch.setattr(devices, name, 0)
        monkeypatch.setattr(devices, "device_of", lambda _: torch.device("cpu", 0))
        group.runner.chooser = devices.DeviceChooser("auto")
        assert_same(results + run(engine, windows[2:]), expected)
        assert str(engine.device) == "cpu:0"


def test_hubs_and_ties_in_time_change_nothing(group_of, village, labelled_model):
    windows = [
        replace(each, transactions=each.transactions.with_columns(ts_us=ts_us - ts_us % DAY_US))
        for each in with_hubs(village[0][:6])
        for ts_us in [each.transactions["ts_us"]]
    ]
    expected = alone(labelled_model, windows, alert_threshold=0.3)
    with group_of(4) as group:
        engine = engine_in(group, labelled_model, alert_threshold=0.3)
        assert_same(run(engine, windows), expected)
    assert alerts_of(expected)


@pytest.mark.parametrize(("workers", "trained"), [(3, "labelled_model"), (4, "plain_model")])
def test_empty_shards_gaps_stragglers_and_duplicates_change_nothing(
    request, group_of, workers, trained
):
    model = request.getfixturevalue(trained)
    days = random_days(workers, [1, 1, 2, 1, 9, 1, 1, 30, 1], [1, 0, 25, 2, 12, 1, 25, 5, 25])
    windows = []
    for index, rows in days.items():
        twice = [*rows[::3], *(row._replace(src=f"other {row.src}") for row in rows[1::3])]
        windows += [window_of(index, rows + twice), window_of(index, rows[:2], stragglers=True)]
        late = [row._replace(id=f"late {row.id}") for row in rows[:4]]
        windows.append(window_of(index, late, stragglers=True))
    expected = alone(model, windows, alert_threshold=1e-9)
    with group_of(workers) as group:
        assert_same(run(engine_in(group, model, alert_threshold=1e-9), windows), expected)
    assert sum(each.duplicates for each in expected) > 30


def test_a_ring_through_all_workers_is_found(group_of, village, plain_model):
    ring = day(60, "R1>R5 6000", "R5>R6 5950", "R6>R11 5900", "R11>R1 5850")
    windows = [*village[0][:12], Window(village[0][12].index, Transactions.concat([]))]
    ts_us = ring.transactions["ts_us"] + (windows[-1].index - ring.index) * DAY_US
    windows[-1] = replace(windows[-1], transactions=ring.transactions.with_columns(ts_us=ts_us))
    assert {*owner_of(ring.transactions["src_key"], 3)} == {0, 1, 2}
    with group_of(4) as group:
        last = run(engine_in(group, plain_model, alert_threshold=0.99), windows)[-1]
    assert last.alerts[-1]["reasons"][0]["text"].startswith(
        "5,850.00 returned to R1 through R5, R6"
    )


def test_a_cold_start_gives_the_same_model_and_alerts(group_of, village):
    windows, quick = village[0][:24], {"detectors": "arrival,dominant,patterns"}
    with group_of(2) as group:
        expected = alone(None, windows, **quick)
        assert_same(run(engine_in(group, None, **quick), windows), expected)
    assert alerts_of(expected)


def test_state_moves_between_any_numbers_of_workers(group_of, village, labelled_model):
    windows, results, state = village[0][10:30], [], None
    for workers, start in zip([1, 3, 2, 4, 1], range(0, 20, 4), strict=True):
        with group_of(workers) as group:
            engine = engine_in(group, labelled_model)
            if state:
                engine.restore(resharded(group, *state), labelled_model)
            again = replace(windows[start - 1], stragglers=True)
            for result in run(engine, [again] if state else []):
                assert result.duplicates == len(again.transactions)
            results += run(engine, windows[start : start + 4])
            state = saved(group, engine)
    repeated = [
        [replace(windows[n - 1], stragglers=True)] * (n > 0 and n % 4 == 0) + [window]
        for n, window in enumerate(windows)
    ]
    expected = alone(labelled_model, [window for each in repeated for window in each])
    assert_same(results, [each for each in expected if len(each.transactions)])


def test_snapshots_do_not_pile_up(group_of, village, plain_model):
    with group_of(2) as leader:
        assert alerts_of(run(engine_in(leader, plain_model), village[0][:12]))
        assert leader.comm.call_followers(leader.scored_windows) == [1]
