from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from eddywatch.models.arrival import kinds
from eddywatch.models.boosting import Trees
from eddywatch.models.dyngcn import ReceptiveField
from eddywatch.models.dyngcn.batches import TrainingBatch
from eddywatch.models.threads import limit_torch
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.models.training.subgraphs import account_labels
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window
from tests.streams import CPU, day, random_days, snapshots, town, window_of
from tests.trained import alerts_of, engine_for, run


def unseen(model, windows):
    """Labels, and each detector's scores, for the days that the model was not trained on."""
    results = run(engine_for(model), windows)[30:]
    scores = [{"fused": result.score, **result.detectors} for result in results]
    labels = np.concatenate([result.transactions["label"] for result in results])
    return labels, {name: np.concatenate([each[name] for each in scores]) for name in scores[0]}


def with_labels(windows, change):
    return [
        replace(w, transactions=w.transactions.with_columns(label=change(w.transactions["label"])))
        for w in windows
    ]


def test_without_labels_planted_schemes_teach_the_detectors_to_find_fraud(village, plain_model):
    labels, scores = unseen(plain_model, village[0])
    for name in "arrival", "association", "dyngcn", "csgnn":
        assert roc_auc_score(labels, scores[name]) > 0.7, name
    assert average_precision_score(labels, scores["fused"]) > 10 * labels.mean()


def test_with_labels_the_supervised_detectors_and_their_fusion_find_fraud(village, labelled_model):
    labels, scores = unseen(labelled_model, village[0])
    for name, least in {"dyngcn": 0.75, "trees": 0.75, "fdgars": 0.65, "csgnn": 0.65}.items():
        assert roc_auc_score(labels, scores[name]) > least, name
    assert average_precision_score(labels, scores["fused"]) > 10 * labels.mean()


def test_the_window_pass_adds_to_the_arrival_score(plain_model):
    """Not in the village, where nearly every account has had a part in some scheme."""
    windows, _ = town(seed=13, people=1000, days=40, scheme_rate=1.5)
    results = run(engine_for(plain_model), windows)[15:]
    labels = np.concatenate([result.transactions["label"] for result in results])
    on_arrival, at_close = (
        average_precision_score(labels, np.concatenate([getattr(each, name) for each in results]))
        for name in ("arrival_score", "score")
    )
    assert at_close > on_arrival


def test_labels_that_cover_only_one_kind_of_fraud_do_not_silence_the_others(village):
    windows, schemes = village
    kinds = [np.array([schemes.get(id, "") for id in each.transactions["id"]]) for each in windows]
    covered = [np.char.startswith(each, "structuring").astype(np.int8) for each in kinds]
    past = [
        replace(each, transactions=each.transactions.with_columns(label=label))
        for each, label in zip(windows, covered, strict=True)
    ]
    recipe = Recipe(DAY_US, 2 * DAY_US, ("arrival", "schemes", "association", "patterns"))
    model = train(lambda: past[:30], recipe, Plan.of(lambda: past[:30], use_labels=True))
    assert model.supervised
    alerts = alerts_of(run(engine_for(model, alert_rate=0.01), past)[30:])
    caught = {schemes.get(alert["transaction"]["id"], "").rpartition("-")[0] for alert in alerts}
    assert caught >= {"cycle", "chain", "scatter-gather"}


def test_confirmed_fraud_never_lowers_a_later_score(village, labelled_model):
    """The town's mules are mostly used once, so its labels would teach just that."""
    scores = {}
    for is_known in False, True:
        windows = with_labels(village[0][:25], lambda label, known=is_known: label * known)
        results = run(engine_for(labelled_model), windows)
        named = [
            {"fused": r.score, "on arrival": r.arrival_score, **r.detectors} for r in results[:25]
        ]
        scores[is_known] = {name: np.concatenate([e[name] for e in named]) for name in named[0]}
    for name in "fused", "on arrival", "arrival", "trees", "dyngcn", "fdgars", "csgnn":
        assert (scores[True][name] >= scores[False][name] - 1e-7).all(), name
    assert (scores[True]["fused"] > scores[False]["fused"]).any()


def test_planted_payments_reach_no_result(village):
    days = village[0][:25]
    results = run(engine_for(detectors="arrival,association,patterns", alert_threshold=0.9), days)
    assert "planted-" not in repr(alerts_of(results))
    assert alerts_of(results)
    assert [len(each.transactions) for each in results] == [len(each.transactions) for each in days]
    assert results[-1].live_edges == sum(len(each.transactions) for each in days[-10:])


def test_a_model_still_works_when_labels_stop_coming(village, labelled_model):
    labels, scores = unseen(labelled_model, village[0])
    _, starved = unseen(labelled_model, with_labels(village[0], lambda label: label * 0 - 1))
    assert roc_auc_score(labels, starved["fused"]) > roc_auc_score(labels, scores["fused"]) - 0.05


@torch.no_grad()
def test_quality_holds_after_the_weights_have_evolved_for_thousands_of_windows(
    village, labelled_model
):
    ensemble, _, _ = labelled_model.on(CPU)
    network, seen = ensemble.detectors["dyngcn"].network, snapshots(village[0])
    fields = [ReceptiveField.of(snapshot) for snapshot in seen]
    small = [ReceptiveField.sampled(snapshot, torch.arange(20), 2) for snapshot in seen]
    labels = np.concatenate([snapshot.transactions["label"] for snapshot in seen[30:]])

    def quality(earlier):
        gru_state, scores = network.start(), []
        for field in earlier + fields:
            logits, gru_state = network(field, gru_state)
            scores.append(logits)
        return roc_auc_score(labels, torch.cat(scores[-20:]))

    assert quality(small * 40) > quality([]) - 0.01


def test_training_on_either_device_gives_a_model_for_the_cpu(village, device):
    windows = village[0][:22]
    recipe = Recipe(DAY_US, 0, ("dyngcn", "fdgars", "trees"), device=device)
    recipe = replace(recipe, descent=replace(recipe.descent, epochs=1))
    model = train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=True))
    assert set(run(engine_for(model), windows[:1])[0].detectors) == set(recipe.detectors)


def test_the_networks_train_on_one_thread_and_the_trees_on_all(village, monkeypatch):
    threads, windows = defaultdict(set), village[0][:12]

    def note(owner, name):
        original = getattr(owner, name)

        def noted(*arguments, **named):
            threads[name].add(torch.get_num_threads())
            return original(*arguments, **named)

        monkeypatch.setattr(owner, name, noted)

    note(torch.autograd, "backward")
    note(kinds, "cross_entropy")
    note(Trees, "boosted")
    recipe = Recipe(DAY_US, 0, ("dyngcn", "dominant", "arrival"))
    with limit_torch(2):
        model = train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=False))
        assert torch.get_num_threads() == 2
    assert model.detectors == recipe.detectors
    assert threads == {"backward": {1}, "cross_entropy": {1}, "boosted": {2}}


def test_a_large_window_is_sampled_and_keeps_its_fraud(village):
    snapshot = snapshots(village[0][:12])[-1]
    labels = (torch.arange(len(snapshot.transactions)) < 5).long()
    batch = TrainingBatch.of(snapshot, labels, node_limit=160)
    assert (len(batch.labels), batch.labels.sum()) == (20, 5)
    assert float(batch.weights.sum()) == pytest.approx(len(labels))


def test_an_account_is_fraud_when_half_of_its_labelled_transactions_are():
    (snapshot,) = snapshots([day(0, "A>shop", "B>shop", "C>shop", "D>E", "A>B")])
    found = account_labels(snapshot, torch.tensor([1, 0, 0, -1, 0]))[snapshot.new_ends]
    assert found.tolist() == [[1, 0, 0, -1, 1], [0, 0, 0, -1, 0]]


def test_too_few_labels_are_not_used_and_it_says_so(village, caplog):
    assert not Plan.of(lambda: village[0][:2], use_labels=True).labelled
    assert "Training without labels" in caplog.text


def test_where_only_fraud_is_labelled_the_rest_stands_in_for_clean(village, caplog):
    windows = with_labels(village[0], lambda label: label * 2 - 1)
    plan = Plan.of(lambda: windows, use_labels=True)
    assert plan.labelled
    assert plan.labels_of(snapshots(windows[:1])[0]).min() == 0
    assert "Only fraud is labelled" in caplog.text


def test_nothing_to_train_on():
    with pytest.raises(EddywatchError, match="no transactions"):
        Plan.of(lambda: [day(0)], use_labels=True)


def test_duplicates_do_not_count_as_labels_to_validate_on(village):
    first = village[0][:12]
    again = [Window(each.index + 3, each.transactions) for each in first[-3:]]
    plan = Plan.of(lambda: first + again, use_labels=True)
    assert plan.validation_from < again[0].index


def test_fraud_that_is_labelled_ahead_of_the_clean_rows_is_no_target(village):
    settled, recent = village[0][:30], with_labels(village[0][30:], lambda label: label * 2 - 1)
    plan, alone = (Plan.of(lambda w=w: w, use_labels=True) for w in (settled + recent, settled))
    assert (plan.labelled, plan.validation_from) == (True, alone.validation_from)
    last, first = snapshots([settled[-1], recent[0]])
    assert (plan.labels_of(last).min(), plan.labels_of(first).max()) == (0, -1)


def test_cutting_distant_windows_together_hardly_changes_the_snapshots_that_are_studied():
    """A usual amount is a ratio of two faded sums, so a trace of the distant past stays in it."""
    days = random_days(3, [1] * 60 + [1500, 1, 1, 2], [12] * 64, accounts=30)
    minute_us, start = DAY_US // 1440, max(days) - 4
    windows = [
        window_of(index, [row._replace(ts_us=row.ts_us // 1440) for row in rows])
        for index, rows in days.items()
    ]
    recipe = Recipe(minute_us, 3 * minute_us, ())
    assert len([*recipe.cuts(windows, labelled=True, start=start)]) < 10
    expected = [*recipe.snapshots(windows, labelled=True)][-4:]
    for got, want in zip(
        recipe.snapshots(windows, labelled=True, start=start), expected, strict=True
    ):
        error = (got.frames.gather() - want.frames.gather()).abs().amax((0, 1))
        assert {ACCOUNT_FEATURES[at] for at in (error > 1e-5).nonzero()} <= {
            "usual_paid",
            "usual_earned",
        }
        assert error.max() < 0.05
        torch.testing.assert_close(got.edge_features, want.edge_features)
