"""A model reads the features that it names, wherever they stand in a snapshot."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.engine.setup import load_model
from eddywatch.consumers.settings import DETECTOR_NAMES, EngineSettings
from eddywatch.models import registry
from eddywatch.models.ensemble.attribution import CAUSES
from eddywatch.models.model import Model
from eddywatch.models.scorer import Scorer
from eddywatch.models.training.descent import Descent
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ACCOUNT_FEATURES, ALL_FEATURES, FeatureSet
from eddywatch.stream.features.accounts import AccountFeatures
from eddywatch.stream.graph import live
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.streams import CPU, snapshots
from tests.trained import alerts_of, engine_for, run

SUBSET = FeatureSet(
    views={
        "counterparties": ("neighbours", "new_senders_now", "new_receivers_now"),
        "money": ("earned_now", "usual_paid", "paid_now"),
        "activity": ("age", "sent_live"),
    },
    account_fraud=("fraud_received_lately", "fraud_sent_ever"),
    edge_behaviour=("first_contact", "sender_pause", "amount", "pair_before"),
    edge_fraud=("reverse_fraud",),
)


def trained(windows, features, detectors=DETECTOR_NAMES):
    recipe = Recipe(DAY_US, 2 * DAY_US, detectors, descent=Descent(epochs=2), features=features)
    return train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=True))


@pytest.fixture(scope="module")
def narrow_model(village):
    return trained(village[0][:30], SUBSET)


def test_by_default_a_model_reads_every_feature(model):
    assert model.features == ALL_FEATURES


def test_the_set_is_saved_in_its_order(narrow_model, tmp_path):
    narrow_model.save(tmp_path)
    loaded = load_model(tmp_path, EngineSettings(), DAY_US)
    of_five_fields = [each for each in registry.expand(DETECTOR_NAMES) if each != "shared_entity"]
    assert (loaded.supervised, [*loaded.detectors]) == (True, of_five_fields)
    for each in loaded, loaded.only(["dyngcn", "alarm"]):
        assert (each.features, each.features.accounts) == (SUBSET, SUBSET.accounts)


def test_it_finds_fraud_explains_its_alerts_and_takes_verdicts(narrow_model, village):
    engine = engine_for(narrow_model, alert_rate=0.02)
    results = run(engine, village[0][:40])[30:]
    labels = np.concatenate([each.transactions["label"] for each in results])
    assert roc_auc_score(labels, np.concatenate([each.score for each in results])) > 0.75
    alerts = alerts_of(results)
    assert alerts
    assert all(alert["reasons"] and all(r["text"] for r in alert["reasons"]) for alert in alerts)
    engine.learn(Labels.none(), [Verdict(alert["alert_id"], True, 0, "") for alert in alerts])
    assert not any(each.unmatched for each in run(engine, village[0][40:42]))
    assert not engine.labels.pop_verdicts(village[0][-1].index)


@pytest.mark.parametrize("order", [1, -1])
def test_it_takes_over_from_a_model_that_reads_more_and_gives_way_to_one(
    narrow_model, labelled_model, village, order
):
    """With a verdict on every alert, since GraphUCB's contexts have the model's features."""
    first, second = [narrow_model, labelled_model][::order]
    engine, results = engine_for(first, alert_rate=0.02), []
    for number, window in enumerate(village[0][:30]):
        if number == 12:
            engine.set_models(DesiredModels(second))
        results += (latest := engine.push(window))
        verdicts = [Verdict(alert["alert_id"], True, 0, "") for alert in alerts_of(latest)]
        engine.learn(Labels.none(), verdicts)
    assert [*dict.fromkeys(alert["model"] for alert in alerts_of(results))] == [first.id, second.id]
    assert not any(each.unmatched for each in results)


def test_scores_are_attributed_only_to_features_that_it_reads(narrow_model, village):
    snapshot = snapshots(village[0][:12])[-1]
    details = Scorer(narrow_model, CPU).score(snapshot).details([*range(50)])
    parts = torch.tensor([each.causes for each in details]).sum(0)
    named = {name for (_, name), part in zip(CAUSES, parts, strict=True) if part}
    assert {"amount", "neighbours"} <= named <= {*SUBSET.measured, *SUBSET.edges}


def distort(monkeypatch, name):
    """From now on the live graph computes this feature of accounts, or of pairs, differently."""
    of_accounts, of_pairs = AccountFeatures.features, live.pair_features

    def features(*given):
        values = of_accounts(*given).clone()
        values[:, ACCOUNT_FEATURES.index(name)] += 3
        return values

    def pair_features(*given):
        strangers, values = of_pairs(*given)
        return strangers, values | {name: values[name] + 3}

    if name in ACCOUNT_FEATURES:
        monkeypatch.setattr(AccountFeatures, "features", features)
    else:
        monkeypatch.setattr(live, "pair_features", pair_features)


@pytest.mark.parametrize(
    ("names", "moved"),
    [
        (["quiet", "paid_live", "fraud_received_ever", "pair_now", "pair_fraud"], set()),
        (["pair_before"], {"dyngcn", "trees"}),
        (["fraud_sent_ever"], {"dyngcn", "trees"}),
        (["paid_now"], set(DETECTOR_NAMES) - {"patterns", "arrival", "schemes", "association"}),
    ],
)
def test_only_the_features_that_it_reads_move_its_scores(
    narrow_model, village, monkeypatch, names, moved
):
    """The arrival pass reads the store and not the snapshot, so none of these moves it."""

    def scores():
        return run(engine_for(narrow_model), village[0][:4])[-1].detectors

    before = scores()
    for name in names:
        distort(monkeypatch, name)
    assert {name for name, each in scores().items() if (each != before[name]).any()} == moved


@pytest.mark.parametrize("group", ["account_fraud", "edge_behaviour"])
def test_a_model_that_reads_an_unknown_feature_is_refused_by_name(plain_model, tmp_path, group):
    state = unpack(plain_model.data)
    state["features"][group][-1] = "moon_phase"
    Model(pack(state)).save(tmp_path)
    with pytest.raises(EddywatchError, match="does not compute: moon_phase"):
        load_model(tmp_path, EngineSettings(), DAY_US)
    with pytest.raises(EddywatchError, match="does not compute: moon_phase"):
        engine_for(Model.load(tmp_path))


def test_so_is_a_recipe(village):
    with pytest.raises(EddywatchError, match="moon_phase"):
        trained(village[0][:30], replace(SUBSET, edge_fraud=("moon_phase",)))


def test_a_model_may_read_nothing_that_comes_from_labels_or_that_drift_watches(village):
    features = replace(SUBSET, account_fraud=(), edge_behaviour=("first_contact",), edge_fraud=())
    model = trained(village[0][:22], features, ("dyngcn", "trees"))
    assert all(np.isfinite(each.score).all() for each in run(engine_for(model), village[0][:12]))
