from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import workload
from eddywatch.consumers.engine import warm_up
from eddywatch.models.scorer import Scorer
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store import store
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import CPU, FIRST, day, snapshots, town
from tests.trained import alerts_of, engine_for, recorded, run

QUICK = {"detectors": "arrival,dominant,patterns", "alert_rate": 0.02}


def scores_of(results, name="score"):
    return np.concatenate([getattr(result, name) for result in results])


def assert_same(results, expected):
    for name in "score", "arrival_score":
        np.testing.assert_array_equal(scores_of(results, name), scores_of(expected, name))
    assert alerts_of(results) == alerts_of(expected)


def relabelled(windows, label_of):
    labels = (label_of(window).astype(np.int8) for window in windows)
    return [
        replace(window, transactions=window.transactions.with_columns(label=label))
        for window, label in zip(windows, labels, strict=True)
    ]


def test_a_cold_start_holds_its_first_windows_then_scores_them_all(village):
    engine, windows = engine_for(**QUICK), village[0][:24]
    pushes, progress = zip(
        *((engine.push(each), engine.warm_up_progress) for each in windows), strict=True
    )
    last = int(np.cumsum([len(each.transactions) for each in windows]).searchsorted(3000))
    assert [*map(len, pushes)] == [0] * last + [last + 1] + [1] * (len(windows) - last - 1)
    assert list(progress) == sorted(progress)
    assert 0 < progress[0] < progress[last - 1] < progress[last] == 1
    assert {alert["warm_up"] for alert in alerts_of(pushes[last][:-1])} == {True}
    assert sum(each.trained_on for results in pushes for each in results) == 3000
    assert {alert["warm_up"] for results in pushes[last + 1 :] for alert in alerts_of(results)} == {
        False
    }


def test_alerts_say_whether_a_given_model_was_trained_on_them(village, model):
    """It knows the village's first thirty days. Another town has the same dates."""
    model, elsewhere = model.only(["arrival", "patterns"]), town(seed=12, people=300, days=3)[0]
    assert elsewhere[0].index == village[0][0].index
    for windows, is_known in (
        (village[0][27:30], True),
        (village[0][30:33], False),
        (elsewhere, False),
    ):
        results = run(engine_for(model, alert_threshold=1e-9), windows)
        assert {alert["warm_up"] for alert in alerts_of(results)} == {is_known}
        assert all(each.trained_on == is_known * len(each.score) for each in results)


def test_the_warm_up_counts_transactions_and_not_windows(monkeypatch, village):
    monkeypatch.setattr(warm_up, "ENOUGH_TRANSACTIONS", len(village[0][0].transactions) + 1)
    engine = engine_for(**QUICK)
    assert [len(engine.push(window)) for window in village[0][:2]] == [0, 2]


@pytest.mark.parametrize("payments", [["A>B"], ["A>A 0", "A>A 0"], ["A>B 1e36", "B>C -5", "C>A"]])
def test_the_smallest_histories_get_finite_scores(payments, device):
    windows = [day(0, *payments), day(1), day(1_000_000, *payments)]
    results = run(engine_for(device=device.type), windows)
    assert sum(len(result.score) for result in results) == 2 * len(payments)
    for scores in scores_of(results), scores_of(results, "arrival_score"):
        assert ((scores >= 0) & (scores <= 1)).all()


def test_a_cold_start_repeats_whatever_the_order_of_records_and_global_randomness(village):
    def shuffled(window):
        order = np.random.default_rng(0).permutation(len(window.transactions))
        return Window(window.index, window.transactions.take(order).without_labels())

    windows, before = village[0][:5], torch.get_rng_state()
    expected = run(engine_for(alert_rate=0.05), windows)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3)
    assert_same(run(engine_for(alert_rate=0.05), map(shuffled, windows)), expected)
    assert alerts_of(expected)


def test_every_transaction_is_scored_once_or_is_a_duplicate(village, model):
    first, second = village[0][:2]
    again = Transactions.concat([first.transactions, second.transactions])
    empty = Window(second.index + 1, first.transactions)
    results = run(engine_for(model), [first, replace(second, transactions=again), empty])
    counts = [(len(result.score), result.duplicates) for result in results]
    once, twice = len(first.transactions), len(second.transactions)
    assert counts == [(once, 0), (twice, once), (0, once)]


def test_no_score_depends_on_a_later_window_or_a_label_not_yet_known(village, labelled_model):
    """The model's labels take two days, so day 11 knows those of day 8 and none of day 9."""
    windows = village[0][:12]

    def flipped_from(first):
        def label_of(window):
            return window.transactions["label"] ^ (window.index >= windows[first].index)

        return run(engine_for(labelled_model), relabelled(windows, label_of))

    expected = run(engine_for(labelled_model), village[0][:16])[:12]
    assert_same(flipped_from(9), expected)
    one_day_sooner = flipped_from(8)
    assert_same(one_day_sooner[:11], expected[:11])
    assert not np.allclose(one_day_sooner[11].score, expected[11].score)


def test_scoring_changes_nothing(village, model):
    scorer = Scorer(model, CPU)
    *earlier, last = snapshots(village[0][:4])
    for snapshot in earlier:
        scorer.advance(scorer.score(snapshot))
    before = pack(scorer.state())
    assert torch.equal(scorer.score(last).fused.score, scorer.score(last).fused.score)
    assert pack(scorer.state()) == before


@pytest.mark.parametrize("stop", [7, 23])
def test_a_restored_engine_goes_on_as_the_saved_one_does(village, stop):
    engine, windows = engine_for(**QUICK), village[0][:28]
    for window in windows[:stop]:
        engine.push(window)
    state, model, restored = engine.state(), engine.model, engine_for(**QUICK)
    expected = run(engine, windows[stop:])
    restored.restore(unpack(pack(state)), model)
    assert_same(run(restored, windows[stop:]), expected)


def test_a_recorded_decision_is_repeated(village, plain_model):
    window = village[0][0]
    keys = window.transactions.payment_keys[:3].tolist()
    chosen = dict(zip(keys, ["window", "arrival", "window"], strict=True))
    (result,) = engine_for(plain_model).push(window, chosen | {1: "arrival", 2: "window"})
    assert recorded(result.alerts) == chosen
    assert set(result.alerted.payment_keys) == set(chosen)


def test_a_payment_sent_again_after_it_is_forgotten_never_alerts_again(
    monkeypatch, village, plain_model
):
    monkeypatch.setattr(store, "BLOCK", 64)
    engine, first = engine_for(plain_model, alert_threshold=1e-9), village[0][0]
    (before,), restored = engine.push(first), engine_for(alert_threshold=1e-9)
    restored.restore(unpack(pack(engine.state())), plain_model)
    for number, count in (2500, 600), (5000, 2000):  # enough to move the store's clock
        restored.prime(day(number, *(f"a{n}>b{n}" for n in range(count))))
    (after,) = restored.push(replace(first, index=FIRST + 5001))
    assert len(before.alerts) == len(after.transactions) == after.late == len(first.transactions)
    assert (before.late, after.alerts) == (0, [])


def test_duplicates_change_neither_when_a_cold_start_trains_nor_what_it_learns(village):
    clean = village[0][:22]
    twice = [
        replace(each, transactions=Transactions.concat([each.transactions, before.transactions]))
        for each, before in zip(clean, clean[:1] + clean, strict=False)
    ]
    options = {"detectors": "dyngcn,patterns", "alert_rate": 0.02}
    expected = alerts_of(run(engine_for(**options), clean))
    assert alerts_of(run(engine_for(**options), twice)) == expected != []


def test_a_ring_cannot_hide_behind_one_id(village, plain_model):
    ring = day(60, "R1>R2 6000", "R2>R3 5950", "R3>R4 5900", "R4>R1 5850").transactions
    ring = Transactions.of(["1"] * 4, *(ring[name] for name in ("src", "dst", "ts_us", "amount")))
    windows = [*village[0][:12], Window(village[0][12].index, ring)]
    last = run(engine_for(plain_model, alert_rate=0.05), windows)[-1]
    assert (len(last.transactions), last.duplicates) == (4, 0)
    assert "cycle" in {reason["code"] for alert in last.alerts for reason in alert["reasons"]}


def test_priming_fills_the_graph_without_alerts(village, model):
    primed, windows = engine_for(model), village[0][:8]
    for window in windows[:5]:
        primed.prime(window)
    expected = run(engine_for(model), windows)[5:]
    np.testing.assert_array_equal(scores_of(run(primed, windows[5:])), scores_of(expected))


def test_a_cold_start_trains_on_primed_windows_and_scores_only_the_rest(village):
    engine = engine_for(**QUICK)
    for window in village[0][:18]:
        engine.prime(window)
    results = run(engine, village[0][18:22])
    assert [result.index for result in results] == [window.index for window in village[0][18:22]]


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu_and_state_moves_between_them(village, model):
    windows = village[0][:24]
    expected = run(engine_for(model, alert_rate=0.02), windows)
    results, state = [], None
    for start, name in zip(range(0, 24, 8), ["cuda", "cpu", "cuda"], strict=True):
        engine = engine_for(model, alert_rate=0.02, device=name)
        if state:
            engine.restore(unpack(state), model)
        results += run(engine, windows[start : start + 8])
        state = pack(engine.state())
    # A tree's split or a histogram's bin can turn the last bit of a sum into a visible step.
    assert np.quantile(abs(scores_of(results) - scores_of(expected)), 0.99) < 2e-3
    ids, expected_ids = ({each["alert_id"] for each in alerts_of(r)} for r in (results, expected))
    assert len(ids & expected_ids) >= 0.95 * len(ids | expected_ids) > 0


@pytest.mark.cuda
def test_running_out_of_gpu_memory_is_explained_and_loses_nothing(village, plain_model):
    engine, (first, second) = engine_for(plain_model, device="cuda"), village[0][:2]
    engine.push(first)
    state = pack(engine.state())
    large = next(workload.windows("medium", 1)).transactions
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)  # of this process, so only what it holds
    try:
        with pytest.raises(EddywatchError, match="ran out of memory"):
            engine.push(Window(second.index, large))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    resumed = engine_for(plain_model)
    resumed.restore(unpack(state), plain_model)
    assert len(resumed.push(Window(second.index, large))[0].score) == len(large)


@pytest.mark.cuda
def test_recovery_on_a_gpu_repeats_no_alert_and_loses_none(village, plain_model):
    """As the service recovers: from a checkpoint, through the journal's record of what alerted."""
    settings, windows = {"device": "cuda", "alert_rate": 0.02}, village[0][:30]
    engine, recovered = engine_for(plain_model, **settings), engine_for(plain_model, **settings)
    run(engine, windows[:10])
    recovered.restore(unpack(pack(engine.state())), plain_model)
    for window in windows[10:20]:
        recovered.push(window, recorded(alerts_of(engine.push(window))))
    expected, got = (
        [(a["alert_id"], a["case_id"]) for a in alerts_of(run(each, windows[20:]))]
        for each in (engine, recovered)
    )
    assert got == expected != []
