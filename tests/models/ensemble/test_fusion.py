import numpy as np
import pytest
import torch

from eddywatch.models.base_detector import Signal
from eddywatch.models.ensemble.ecdf import StreamingECDF, histogram
from eddywatch.models.ensemble.ensemble import new_detector
from eddywatch.models.ensemble.fusion import Logistic, ScoreFusion
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.quality import precision_at
from eddywatch.models.training.stacking import stack, stack_planted
from eddywatch.stream.features import ALL_FEATURES

STATIC = ("dominant", "done", "alarm", "specae")


def signals_of(names):
    return tuple(new_detector(name, ALL_FEATURES, {}).signal for name in names)


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_ecdf_estimates_the_share_as_high_or_higher():
    shares = StreamingECDF.of(noise(1, 100_000)).share_from(torch.tensor([[0.0, 1.645, 3.09]]))
    assert shares[0].tolist() == pytest.approx([0.5, 0.05, 0.001], rel=0.2)


def test_scores_past_any_seen_still_rank():
    shares = StreamingECDF.of(noise(1, 1000)).share_from(torch.tensor([[5.0, 10, 100, 1000]]))
    assert (shares.diff() < 0).all()
    assert (shares > 0).all()


def test_rarity_is_counted_where_it_can_be_and_rises_slowly_beyond():
    ecdf = StreamingECDF.of(noise(1, 100_000))
    assert [ecdf.one_in(each) for each in (0, 3.09)] == pytest.approx([2, 1000], rel=0.2)
    far = [ecdf.one_in(each) for each in (3.5, 4, 6, 20, 40)]
    assert far == sorted(set(far))
    assert 100_000 < far[3] < 1e7


def test_mostly_zero_scores():
    ecdf, scores = StreamingECDF.of((noise(1, 10_000) > 2.33) * 4.0), torch.tensor([[0.0, 4.0]])
    assert ecdf.share_from(scores)[0, 0] == pytest.approx(1, abs=1e-3)
    assert ecdf.share_above(scores)[0].tolist() == pytest.approx([0.01, 0], abs=0.003)


def test_the_top_of_the_past_is_known_once_it_holds_a_whole_score():
    assert StreamingECDF.of(noise(1, 100_000)).top(0.01) == pytest.approx(2.33, abs=0.05)
    assert StreamingECDF.of(torch.ones(1, 1000)).top(0.01) > 1  # or every tie would be in it
    assert StreamingECDF.of(noise(1, 99)).top(0.01) == np.inf


def test_an_attack_does_not_teach_the_tail_but_a_lasting_change_does():
    ecdf, shares = StreamingECDF.of(noise(1, 50_000)), []
    for window in range(200):
        ecdf = ecdf.learned(
            histogram(noise(1, 2000, seed=window) + 6 * (torch.arange(2000) < 1000))
        )
        shares.append(float(ecdf.share_from(torch.tensor([[4.0]]))))
    assert shares[2] < 0.003
    assert shares[-1] > 0.2


def test_four_static_detectors_do_not_outvote_dyngcn():
    past = torch.cat([noise(1, 20_000), noise(1, 20_000, seed=1).expand(4, -1)])
    fusion = ScoreFusion.calibrated(signals_of(["dyngcn", *STATIC]), past, None)
    signals = {"dyngcn": torch.tensor([3.0, 0])} | dict.fromkeys(STATIC, torch.tensor([0, 2.5]))
    first, second = fusion(signals).score
    assert first > second


def test_stacking_learns_a_probability_and_gives_noise_no_say():
    signal = noise(20_000)
    labels = torch.rand(20_000, generator=torch.Generator().manual_seed(2)) < (signal - 2).sigmoid()
    names, raw = (
        ("dyngcn", "trees", "done"),
        torch.stack([3 * signal, -signal, noise(20_000, seed=1)]),
    )
    logistic = stack(signals_of(names), LabelledRows(raw.T, labels.long(), torch.ones(20_000)))
    fusion = ScoreFusion.calibrated(signals_of(names), raw, logistic)
    score = fusion(dict(zip(names, raw, strict=True))).score
    np.testing.assert_allclose(score, (signal - 2).sigmoid(), atol=0.07)
    assert min(logistic.weights) >= 0


def test_precision_at_a_budget_averages_a_tie():
    labels, scores = np.array([1, 1, 0, 0, 0, 0]), np.array([9, 5, 5, 5, 5, 1])
    assert precision_at(labels, scores, 0.5) == (1 + 2 / 4) / 3


def test_precision_at_a_budget_is_of_the_labelled_rows_that_it_pays_for():
    labels, scores = np.array([-1, 0, 1, -1, 1, 1]), -np.arange(6)
    assert precision_at(labels, scores, 0.5) == 0.5
    assert np.isnan(precision_at(labels, scores, 0.1))


def test_labels_that_never_covered_a_pattern_do_not_silence_it():
    names, past = ("trees", "cycle"), torch.cat([noise(1, 50_000), torch.zeros(1, 50_000)])
    logistic = Logistic([0, 0], [1, 0], -6, base_rate=0.004)
    fusion = ScoreFusion.calibrated(signals_of(names), past, logistic)
    fused = fusion({"trees": torch.zeros(3), "cycle": torch.tensor([0.0, 4, 25])})
    assert (fused.strength > fusion.least_strength(0.001)).tolist() == [False, False, True]
    assert fused.drivers["cycle"][2] > fused.drivers["trees"][2]


def taught_fusion():
    planted = Logistic([0, 0], [1, 0], 0, base_rate=0.5)
    return ScoreFusion.calibrated(signals_of(["arrival", "done"]), noise(2, 200_000), None, planted)


def test_rarity_reorders_no_scores_until_it_is_rare_enough_to_alert():
    fusion = taught_fusion()
    fused = fusion({"arrival": torch.tensor([-3.0, -2, -3]), "done": torch.tensor([3.3, 0, 9])})
    assert fused.strength[0] < fused.strength[1] < fusion.least_strength(0.001) < fused.strength[2]


@pytest.mark.parametrize(("top", "needed"), [(np.inf, 200), (900, 200), (50, 50), (0.1, 10)])
def test_a_streams_very_top_scores_need_less_evidence_but_still_some(top, needed):
    least = taught_fusion().least_strength(0.001, top=np.log1p(top))
    assert np.expm1(least) == pytest.approx(needed)


def test_no_allowance_brings_that_down_to_a_ratio_which_is_no_evidence():
    fusion = taught_fusion()
    assert np.expm1(fusion.least_strength(0.02, top=0)) == pytest.approx(2)
    assert np.expm1(fusion.least_strength(0.005, 0.1, top=0)) == pytest.approx(4)
    assert np.expm1(fusion.least_strength(0.05, 0.1)) == pytest.approx(2)


@pytest.mark.parametrize("real_share", [0, 0.02])
def test_real_fraud_among_the_clean_rows_does_not_mute_the_ratio_from_planted_schemes(real_share):
    """Fraud is N(3, 1) and the rest N(0, 1), so the log-likelihood ratio is 3 x - 4.5."""
    random, signals = np.random.default_rng(0), (Signal("arrival", "log_odds"),)
    is_planted = np.arange(110_000) < 10_000
    x = random.normal(3 * (is_planted | (random.random(110_000) < real_share)))
    rows, labels = torch.tensor(x[:, None]).float(), torch.tensor(is_planted).long()
    logistic = stack_planted(signals, LabelledRows(rows, labels, torch.ones(len(x))), "arrival")
    ratios, _ = logistic(torch.tensor([[1.0, 4.0]]), rate=0.5)
    assert ratios.tolist() == pytest.approx([-1.5, 7.5], abs=0.5)
