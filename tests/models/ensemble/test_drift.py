import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from eddywatch.models.ensemble.drift import STEADY_FEATURES, Drift
from eddywatch.models.scorer import Scorer
from eddywatch.stream.transactions import keys_of
from tests.streams import CPU, snapshots

DETECTORS = ("dyngcn", "dominant", "patterns")


@pytest.fixture(scope="module")
def drift_over(plain_model):
    def drift_over(windows):
        scorer = Scorer(plain_model.only(DETECTORS), CPU)
        for snapshot in snapshots(windows):
            scorer.advance(scorer.score(snapshot))
        return scorer.drift

    return drift_over


def changed_from(day, windows, columns):
    return windows[:day] + [
        replace(each, transactions=each.transactions.with_columns(**columns(each.transactions)))
        for each in windows[day:]
    ]


def test_an_unchanged_stream_does_not_drift(drift_over, village):
    drift = drift_over(village[0])
    assert all(0 <= drift.of_feature(name) < 0.1 for name in STEADY_FEATURES)
    assert all(0 <= drift.of_detector(name) < 0.25 for name in ("dominant", "patterns"))
    assert math.isnan(drift.of_detector("trees"))


def test_it_is_unknown_until_there_are_enough_transactions(drift_over, village):
    assert math.isnan(drift_over(village[0][:14]).of_feature("amount"))


def test_other_amounts_drift(drift_over, village):
    drift = drift_over(changed_from(30, village[0], lambda paid: {"amount": paid["amount"] * 5}))
    assert drift.of_feature("amount") > 0.25
    assert drift.of_feature("common_neighbours") < 0.1


def test_another_mix_drifts(drift_over, village):
    def half_to_one_shop(paid):
        receivers = np.where(paid["id_key"] % 2 == 0, "shop", paid["dst"])
        return {"dst": receivers, "dst_key": keys_of(receivers)}

    drift = drift_over(changed_from(30, village[0], half_to_one_shop))
    assert drift.of_feature("receiver_pause") > 0.25
    assert drift.of_feature("amount") < 0.1


def test_paying_new_accounts_drifts_the_scores(drift_over, village):
    def to_new_accounts(paid):
        return {"dst": paid["id"], "dst_key": keys_of(paid["id"])}

    days = village[0][:40]  # later on, the graph's age alone moves DynGCN's scores
    drift = drift_over(changed_from(30, days, to_new_accounts))
    assert drift.of_detector("dyngcn") > 0.25 > drift_over(days).of_detector("dyngcn")
    assert max(map(drift.of_feature, STEADY_FEATURES)) > 0.1  # or the rule would not fire


def test_the_index_of_a_value_that_most_share_by_hand():
    values = (torch.arange(1000) >= 950).float().expand(len(STEADY_FEATURES), -1)
    trained = Drift.since((), STEADY_FEATURES, [values])
    recent = torch.zeros_like(trained.recent)
    recent[:, 0], recent[:, -1] = 1500, 1500
    index = (0.5 - 0.95) * math.log(0.5 / 0.95) + (0.5 - 0.05) * math.log(0.5 / 0.05)
    assert replace(trained, recent=recent).of_feature("refund") == pytest.approx(index, rel=0.01)
