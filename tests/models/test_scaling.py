"""Scaling that is folded into weights, against scaling the features themselves."""

import pytest
import torch
from torch.testing import assert_close

from benchmarks.static_data import STATIC_DETECTORS
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.static import SubgraphBatch
from eddywatch.stream.features import ALL_FEATURES, select
from tests.streams import random_days, snapshots, window_of

NAMES = ALL_FEATURES.account_behaviour


@pytest.fixture(scope="module")
def snapshot():
    days = random_days(0, [1] * 3, [30] * 3, accounts=25)
    return snapshots(window_of(*each) for each in days.items())[-1]


def test_the_short_matrix_follows_each_fit_and_load(snapshot):
    def check():
        matrix = scaler.short_matrix(NAMES)
        assert len(matrix) <= 1 + len(NAMES)
        assert_close(x[:, : len(matrix)] @ matrix, select(scaler(x), NAMES))

    scaler, x = FeatureScaler(), snapshot.features
    check()
    scaler.fit(x)
    check()
    scaler.load_state_dict(FeatureScaler().state_dict())
    check()


@pytest.mark.parametrize("name", STATIC_DETECTORS)
def test_a_static_detector_scores_raw_features_as_it_does_scaled_ones(snapshot, name):
    (scaler := FeatureScaler()).fit(snapshot.features)
    graph = snapshot.graph.around(snapshot.touched, 3)
    raw = SubgraphBatch.of_snapshot(snapshot, graph).times(scaler.short_matrix(NAMES))
    labels = torch.arange(raw.targets) % 2
    scaled = SubgraphBatch(graph, raw.x, raw.smoothed, raw.keys, labels)
    detector = STATIC_DETECTORS[name](width=8, steps=1).learn([scaled])
    assert_close(detector(raw), detector(scaled), rtol=1e-3, atol=1e-4)
