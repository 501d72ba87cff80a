"""The arrival model, with labels and without, and its way through a saved model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from eddywatch.models.arrival.model import ArrivalModel
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import ARRIVAL_FEATURES
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from tests.streams import day
from tests.trained import engine_for, run


@pytest.fixture(scope="module")
def store(village):
    """A store that has seen the whole town, and the batches that it gave."""
    (store := GraphStore(DAY_US)).wait_for_labels(2 * DAY_US)
    return store, [store.push(window).batch for window in village[0]]


@pytest.fixture(scope="module")
def unseen(store):
    """The days that the models were not trained on."""
    store, batches = store
    return Batch.join(batches[30:], store.log, store.spans.horizon_us)


def strengths(model, batch):
    return model.arrival_scorer().score(batch).fused.strength.numpy()


def detector_of(model):
    return model.arrival_scorer().ensemble.detectors["arrival"]


def test_with_labels_it_finds_fraud_and_its_score_is_a_probability(labelled_model, unseen):
    labels, fused = (
        unseen.transactions["label"],
        labelled_model.arrival_scorer().score(unseen).fused,
    )
    assert roc_auc_score(labels, fused.detectors["arrival"]) > 0.85
    assert average_precision_score(labels, fused.score) > 10 * labels.mean()
    assert labels.mean() / 2 < fused.score.mean() < 2 * labels.mean()


def test_without_labels_a_spree_of_large_payments_to_strangers_stands_out(plain_model, village):
    store, victim = GraphStore(DAY_US), village[0][20].transactions["src"][0]
    *_, ordinary = (store.push(window).batch for window in village[0][:30])
    spree = day(0, *(f"{victim}>stranger{n} 40000" for n in range(6))).transactions
    index = village[0][30].index
    spree = spree.with_columns(ts_us=index * DAY_US + np.arange(6))
    batch = store.push(replace(village[0][30], transactions=spree)).batch
    usual = np.quantile(strengths(plain_model, ordinary), 0.99)
    assert strengths(plain_model, batch)[-1] > usual


def test_a_rows_score_depends_neither_on_its_batch_nor_on_what_has_come_since(model, store, unseen):
    _, batches = store
    whole, first = strengths(model, unseen), batches[30]
    np.testing.assert_array_equal(strengths(model, first), whole[: len(first)])
    scorer, rows = model.arrival_scorer(), [*range(40), *whole.argsort()[-40:]]
    singly = [scorer.score(unseen.take(np.array([row]))).fused.strength.item() for row in rows]
    np.testing.assert_array_equal(singly, whole[rows])


def test_the_calibration_moves_only_at_a_blocks_end_and_is_saved_in_between(plain_model, unseen):
    model = plain_model.only(["patterns"])  # whose evidence is held near to its rarity
    scorer, restored = model.arrival_scorer(), model.arrival_scorer()
    scorer.advance(before := scorer.score(unseen))
    assert torch.equal(scorer.score(unseen).fused.strength, before.fused.strength)
    restored.restore(unpack(pack(scorer.state())))
    for each in scorer, restored:
        each.end_block()
    after, again = (each.score(unseen).fused.strength for each in (scorer, restored))
    assert torch.equal(after, again)
    assert not torch.equal(after, before.fused.strength)
    assert torch.equal(scorer.strengths.counts, restored.strengths.counts)


def test_rows_that_came_before_the_model_are_scored_later_as_they_would_have_been(model, unseen):
    ensemble, batch = model.arrival_scorer().ensemble, unseen.take(np.arange(300))
    raw = ensemble.score(batch)
    partly = np.where(np.arange(300)[:, None] < 100, np.float32("nan"), raw)
    for given in None, partly, raw:
        np.testing.assert_array_equal(ensemble.completed(batch, given), raw)
    dropped = replace(batch, log=EdgeLog(first=int(batch.numbers.max()) + 1))
    np.testing.assert_array_equal(ensemble.completed(dropped, partly), np.nan_to_num(partly))


def test_its_attributions_add_up_to_its_score_less_a_constant(model, unseen):
    ensemble, batch = model.arrival_scorer().ensemble, unseen.take(np.arange(200))
    detector, patterns = ensemble.detectors["arrival"], ensemble.evidence(batch)
    features, parts = detector.attribute(batch, patterns)
    assert parts.shape == (200, len(features))
    rest = np.sort(detector.score(batch, patterns) - parts.sum(1).numpy())
    assert (np.diff(rest) > 1e-4).sum() == (not model.supervised)  # a cascade has one a stage


def test_missing_and_extreme_amounts_get_finite_scores(model):
    sums = ["A>B", "B>C 0", "C>A -5", "A>A 1e300", "A>B 1e300", "B>C 1e300", "C>D 1e-300", "D>A"]
    assert np.isfinite(strengths(model, GraphStore(DAY_US).push(day(0, *sums)).batch)).all()


def test_a_saved_model_scores_as_it_did(model, unseen, tmp_path):
    model.save(tmp_path)
    np.testing.assert_array_equal(strengths(Model.load(tmp_path), unseen), strengths(model, unseen))


def test_it_can_be_taken_from_a_model_with_the_patterns(model, unseen):
    np.testing.assert_array_equal(
        strengths(model.only(["arrival", "schemes", "patterns"]), unseen), strengths(model, unseen)
    )


def test_it_goes_with_the_patterns_and_association_with_it(model):
    assert model.only(["dyngcn", "arrival", "schemes", "association"]).detectors == ("dyngcn",)


@pytest.mark.parametrize(("detectors", "scores"), [(["dyngcn"], False), (["patterns"], True)])
def test_a_model_scores_on_arrival_if_any_of_its_detectors_does(
    plain_model, village, detectors, scores
):
    fewer = plain_model.only(detectors)
    *_, result = run(engine_for(fewer), village[0][:2])
    assert fewer.scores_on_arrival == scores
    assert set(np.isfinite(result.arrival_score)) == {scores}
    assert np.isfinite(result.score).all()


def test_it_reads_its_features_by_name(plain_model, unseen):
    detector, evidence = (
        detector_of(plain_model),
        plain_model.arrival_scorer().ensemble.evidence(unseen),
    )
    weights, before = detector.weights(), detector.score(unseen, evidence)
    other = {"sender": "receiver", "receiver": "sender", "transaction": "transaction"}
    names = [
        f"{other[party]}.{name}" for party, name in (n.split(".") for n in weights["features"])
    ]
    detector.load(weights | {"features": names}, None)
    swapped = unseen.features.copy()
    swapped["sender"], swapped["receiver"] = unseen.features["receiver"], unseen.features["sender"]
    assert detector.score(replace(unseen, features=swapped), evidence).tolist() == before.tolist()


def test_one_that_reads_an_unknown_feature_is_refused_by_name(labelled_model):
    state = unpack(labelled_model.data)
    features = state["detectors"]["arrival"]["weights"]["features"]
    assert (*features,) == ARRIVAL_FEATURES
    features[-1] = "transaction.moon_phase"
    with pytest.raises(EddywatchError, match=r"does not compute: transaction\.moon_phase"):
        engine_for(Model(pack(state)))


@pytest.mark.parametrize("given", [np.zeros(1, np.float32), torch.zeros(2)])
def test_a_detector_that_gives_the_wrong_shape_is_named(plain_model, unseen, monkeypatch, given):
    monkeypatch.setattr(ArrivalModel, "score", lambda *_: given)
    with pytest.raises(EddywatchError, match=r"arrival must give a NumPy array of shape \[2\]"):
        strengths(plain_model, unseen.take(np.arange(2)))
