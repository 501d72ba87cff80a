"""Changes of model in the engine. A village's day is a window."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from eddywatch.consumers.engine.rollout import MOST_REMEMBERED, DesiredModels, Rollout
from eddywatch.models.ensemble.contexts import translated
from eddywatch.models.scorer import Scorer
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.transactions import Transactions
from tests.consumers.alerts.test_feedback import review
from tests.consumers.engine.test_sharding import assert_same, engine_in, resharded, saved
from tests.consumers.engine.test_sharding import run as run_in
from tests.consumers.service.damaged_models import with_infinite_scores
from tests.consumers.toys import ToyModel
from tests.streams import CPU, snapshots
from tests.trained import alerts_of, engine_for, remembering, run

EVERYTHING = {"alert_threshold": 1e-9}
"""So that each window has alerts, which name its model."""

TIGHT = {"alert_rate": 0.004}


@pytest.fixture(scope="module")
def plain(plain_model):
    return plain_model.only(["arrival", "dominant", "patterns"])


@pytest.fixture(scope="module")
def other(plain_model):
    return plain_model.only(["arrival", "done", "patterns"])


@pytest.fixture(scope="module")
def labelled(labelled_model):
    return labelled_model.only(["arrival", "schemes", "trees", "patterns"])


@pytest.fixture
def days(village):
    """A few transactions of each day, one day after another."""
    return (replace(each, transactions=each.transactions.take(np.arange(5))) for each in village[0])


def alerting(engine, days, count):
    return [alerts_of(engine.push(next(days)))[0]["model"] for _ in range(count)]


def test_a_new_model_takes_over_after_ten_windows_and_stragglers_are_none(days, plain, other):
    engine = engine_for(plain, **EVERYTHING)
    engine.set_models(DesiredModels(other))
    assert alerting(engine, days, 9) == [plain.id] * 9
    assert alerting(engine, iter([replace(next(days), stragglers=True)]), 1) == [plain.id]
    assert alerting(engine, days, 3) == [plain.id, other.id, other.id]


@pytest.mark.parametrize(("shadowed", "waits"), [(10, 0), (7, 3)])
def test_windows_as_the_shadow_count(days, plain, other, shadowed, waits):
    engine = engine_for(plain, **EVERYTHING)
    engine.set_models(DesiredModels(plain, other))
    assert set(alerting(engine, days, shadowed)) == {plain.id}
    engine.set_models(DesiredModels(other))
    assert alerting(engine, days, waits + 1) == [plain.id] * waits + [other.id]


@pytest.mark.parametrize(
    ("after", "as_shadow", "waits"), [(9, False, 0), (10, False, 10), (12, True, 0)]
)
def test_going_back_is_immediate_while_the_old_model_is_warm(
    days, plain, other, after, as_shadow, waits
):
    engine = engine_for(plain, **EVERYTHING)
    engine.set_models(DesiredModels(other, plain if as_shadow else None))
    assert alerting(engine, days, 10 + after)[10:] == [other.id] * after
    engine.set_models(DesiredModels(plain))
    assert alerting(engine, days, waits + 1) == [other.id] * waits + [plain.id]


def test_only_the_latest_models_are_remembered_and_those_at_work():
    rollout = Rollout(ToyModel("first"))
    for number in range(2 * MOST_REMEMBERED):
        rollout.desire(DesiredModels(ToyModel(str(number))))
    assert len(rollout.remembered) == MOST_REMEMBERED
    assert {"first", str(number), str(number - 1)} <= {*rollout.remembered}


def test_a_shadow_changes_no_score_and_scores_as_it_would_alone(village, plain_model, labelled):
    windows, engine = village[0][:13], engine_for(plain_model, alert_rate=0.02)
    engine.set_models(DesiredModels(shadow=labelled))
    assert_same(
        run(engine, windows[:11]), run(engine_for(plain_model, alert_rate=0.02), windows[:11])
    )
    engine.set_models(DesiredModels(labelled))
    for got, alone in zip(
        run(engine, windows[11:]), run(engine_for(labelled), windows)[11:], strict=True
    ):
        np.testing.assert_array_equal(got.score, alone.score)
        np.testing.assert_array_equal(got.arrival_score, alone.arrival_score)


def test_agreement_is_high_for_a_like_model_and_low_for_another(village, plain, other):
    def agreement(shadow):
        engine = engine_for(plain, alert_rate=0.02)
        engine.set_models(DesiredModels(shadow=shadow))
        assert math.isnan(engine.rollout.challenger.agreement)
        run(engine, village[0][10:22])
        return engine.rollout.challenger.agreement

    assert agreement(plain.with_options("structuring", threshold=10_001)) > 0.95
    assert 0 <= agreement(other.only(["done"])) < 0.6


@pytest.mark.parametrize("order", [1, -1], ids=["to labelled", "to unlabelled"])
def test_a_tight_budget_is_spent_as_under_the_new_model_alone(village, plain, labelled, order):
    """Going by the old model's strengths, it would pass all that has evidence, or nothing."""
    (old, new), windows = [plain, labelled][::order], village[0][5:35]
    engine, alone = engine_for(old, **TIGHT), engine_for(new, **TIGHT)
    before = run(engine, windows[:10])
    engine.set_models(DesiredModels(new))
    before += run(engine, windows[10:20])
    after, expected = run(engine, windows[20:]), run(alone, windows)
    assert {alert["model"] for alert in alerts_of(after) if "held_until" not in alert} == {new.id}
    assert len(alerts_of(after)) == pytest.approx(len(alerts_of(expected[20:])), abs=5)
    assert len(alerts_of(before + after)) <= 0.004 * sum(len(w.transactions) for w in windows) + 1
    strengths = torch.tensor([[0.1, 1.0, 3.0]])
    shares = [each._policy.budget.strengths.share_above(strengths)[0] for each in (engine, alone)]
    np.testing.assert_allclose(*shares, atol=0.02, rtol=0.3)


def test_cases_carry_over(village, plain, other):
    engine, day = engine_for(plain, **EVERYTHING), village[0][0]
    days = (
        replace(day, index=day.index + n, transactions=Transactions.of([str(n)], ["A"], ["B"], 0))
        for n in range(12)
    )
    engine.set_models(DesiredModels(other))
    alerts = alerts_of(run(engine, days))
    assert {alert["model"] for alert in alerts} == {plain.id, other.id}
    assert len({alert["case_id"] for alert in alerts}) == 1


def test_a_threshold_holds_only_for_the_kind_of_model_that_it_was_chosen_for(
    village, plain, labelled
):
    """Without labels, far more scores are over 0.5."""
    windows, engine = village[0][20:], engine_for(labelled, alert_threshold=0.5, alert_rate=0.01)
    run(engine, windows[:1])
    engine.set_models(DesiredModels(plain))
    after = run(engine, windows[1:16])[10:]
    assert engine.threshold_is_set_aside
    assert 0 < len(alerts_of(after)) < 0.03 * sum(len(each.score) for each in after)

    restarted = engine_for(alert_threshold=0.6)
    restarted.restore(unpack(pack(engine.state())), plain, {plain.id: plain}.get)
    (result,) = restarted.push(windows[16])
    own = [each for each in result.alerts if "held_until" not in each]
    assert len(own) == (np.maximum(result.score, result.arrival_score) >= 0.6).sum() > 0


def test_a_threshold_for_ranks_is_not_used_on_likelihood_ratios(days, plain):
    engine = engine_for(plain.only(["dominant"]), **EVERYTHING)
    engine.push(next(days))
    engine.set_models(DesiredModels(plain))
    run(engine, [next(days) for _ in range(11)])
    assert (engine.model, engine.threshold_is_set_aside) == (plain, True)


def test_a_threshold_that_comes_with_a_new_model_is_not_used_on_the_old(village, plain, labelled):
    engine, restarted = engine_for(plain, alert_threshold=0.999), engine_for(alert_threshold=0.5)
    run(engine, village[0][:2])
    restarted.restore(unpack(pack(engine.state())), plain)
    restarted.push(village[0][2], alerted={})
    restarted.set_models(DesiredModels(labelled))
    *before, last = run(restarted, village[0][3:14])
    assert len(alerts_of(before)) < 10
    own = [each for each in last.alerts if "held_until" not in each]
    assert len(own) == (np.maximum(last.score, last.arrival_score) >= 0.5).sum() > 0


def test_contexts_are_translated_into_the_new_models_terms(village, plain_model, labelled_model):
    snapshot = snapshots(village[0][:3])[-1]
    rows, signals = [*range(9)], ["dyngcn", "dominant"]
    old, new = (Scorer(each, CPU).score(snapshot) for each in (labelled_model, plain_model))
    was, expected = (each.contexts(rows, signals) for each in (old, new))
    got, now = translated(was, signals, old.ensemble, new.ensemble, same_kind=False)
    dyngcn = was.shape[-1] - len(signals)
    torch.testing.assert_close(got[..., :dyngcn], expected[..., :dyngcn], atol=1e-4, rtol=0)
    assert now == [*signals, *(name for name in plain_model.detectors if name not in signals)]
    assert was[..., dyngcn].any()
    assert not got[..., dyngcn].any()
    assert torch.equal(got[..., dyngcn + 1], was[..., dyngcn + 1])


def test_verdicts_carry_over(village, plain, labelled):
    (windows, schemes), engine = village, engine_for(plain, alert_rate=0.03)
    engine.set_models(DesiredModels(shadow=labelled))
    results = list(review(engine, windows[:16], schemes))
    engine.set_models(DesiredModels(labelled))
    results += review(engine, windows[16:20], schemes)
    assert not any(each.unmatched for each in results)
    assert engine.state()["policy"]["feedback"]["verdicts"] == len(alerts_of(results[:-2])) > 10


def test_accounts_outlast_the_label_delay_while_a_labelled_model_runs(days, plain, labelled):
    plain, labelled = (remembering(each, accounts=20) for each in (plain, labelled))
    engine = engine_for(plain, label_delay="50d", **EVERYTHING)

    def memory():
        return engine._passes.store.push(next(days)).account_windows

    assert memory() == 20
    engine.set_models(DesiredModels(labelled))
    assert memory() == 52
    engine.set_models(DesiredModels(plain))
    assert memory() == 20


def test_a_model_ends_a_warm_up_at_once(village, labelled):
    engine, windows = engine_for(alert_rate=0.02), village[0][:6]
    assert not any(engine.push(each) for each in windows)
    assert_same(
        engine.set_models(DesiredModels(labelled)),
        run(engine_for(labelled, alert_rate=0.02), windows),
    )


def test_a_model_whose_scores_are_not_finite_never_takes_over(days, plain, other):
    engine, broken = engine_for(plain, **EVERYTHING), with_infinite_scores(other)
    engine.set_models(DesiredModels(broken))
    assert set(alerting(engine, days, 12)) == {plain.id}
    assert (engine.rollout.unfit, engine.rollout.running) == ([broken.id], [plain])
    engine.set_models(DesiredModels(other))
    assert (engine.rollout.unfit, engine.rollout.running) == ([], [plain, other])


def test_several_workers_change_models_as_one_does_and_can_hand_over_midway(
    group_of, village, plain, labelled
):
    windows, find = village[0][20:44], {plain.id: plain, labelled.id: labelled}.get

    def changed(*groups):
        results, state = [], None
        for workers, part in zip(groups, [windows[:6], windows[6:]], strict=True):
            with group_of(workers) as group:
                engine = engine_in(group, plain)
                if state:
                    engine.restore(resharded(group, *state), plain, find)
                else:
                    engine.set_models(DesiredModels(labelled, plain))
                results += run_in(engine, part)
                state = saved(group, engine)
        return results, [engine.rollout.challenger.agreement, engine.drift.of_feature("amount")]

    (results, figures), (expected, expected_figures) = changed(1, 3), changed(1, 1)
    assert_same(results, expected)
    assert figures == pytest.approx(expected_figures, abs=0.01)
    assert {alert["model"] for alert in alerts_of(results)} == {plain.id, labelled.id}
