import numpy as np
import pytest

from eddywatch.consumers.report.precision import ScoresByLabel


def test_the_histogram_agrees_with_sorting_where_scores_crowd_near_one():
    rng = np.random.default_rng(0)
    rarity = rng.exponential(2.5, 50_000)
    labels = (rng.random(50_000) < rarity / 25).astype(np.int8)
    labels[rng.random(50_000) < 0.3] = -1
    scores = ScoresByLabel()
    for part in np.split(np.arange(50_000), 5):
        scores.add(-np.expm1(-rarity[part]), labels[part])
    for operating_point in scores.at([0.002, 0.01, 0.1, 1]):
        top = labels[np.argsort(-rarity)][: round(operating_point.alerts)]
        assert operating_point.precision == pytest.approx(top[top >= 0].mean(), abs=0.01)
        assert operating_point.least_precision == pytest.approx((top == 1).mean(), abs=0.01)
        assert operating_point.recall == pytest.approx(
            (top == 1).sum() / (labels == 1).sum(), abs=0.001
        )


def test_ties_are_taken_pro_rata_whatever_their_order():
    scores = ScoresByLabel()
    scores.add(np.array([1.0] * 4 + [0.0] * 4), np.array([1, 0, 0, 0, 1, 0, 0, 0], np.int8))
    (operating_point,) = scores.at([0.25])
    assert (operating_point.alerts, operating_point.precision, operating_point.recall) == (
        2,
        0.25,
        0.25,
    )
