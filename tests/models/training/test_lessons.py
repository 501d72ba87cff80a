"""What planted schemes teach, in the cases where they could teach too little."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from eddywatch.models.base_detector import Signal
from eddywatch.models.ensemble.fusion import Logistic, ScoreFusion
from eddywatch.models.training import fitting, lessons
from eddywatch.models.training.fitting import train
from eddywatch.models.training.lessons import PLANTED_SHARE, Course, Lessons
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import Labels
from eddywatch.stream.times import DAY_US, MINUTE_US
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.typologies.registry import typologies
from eddywatch.stream.typologies.scheme import Scheme
from tests.streams import CPU, day
from tests.trained import engine_for, run


def trained(windows, window_us, *detectors, **more):
    recipe = Recipe(window_us, 0, detectors, **more)
    return train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=False))


def weights_of(model):
    return dict(zip(model.detectors, model.on(CPU)[1].planted.weights, strict=True))


def recut(days, window_us):
    paid = Transactions.concat([each.transactions for each in days])
    indexes = paid["ts_us"] // window_us
    return [Window(int(each), paid.take(indexes == each)) for each in np.unique(indexes)]


def test_association_has_a_say_in_windows_that_hold_few_transactions(village):
    windows = recut(village[0][:20], window_us := 20 * MINUTE_US)
    assert weights_of(trained(windows, window_us, "arrival", "association"))["association"] > 0.1


def test_in_thin_windows_the_fusion_learns_from_the_schemes_of_the_whole_history(
    village, monkeypatch
):
    planted, stack = [], fitting.stack_planted

    def noted(signals, examples, finder):
        planted.append(int(examples.labels.sum()))
        return stack(signals, examples, finder)

    monkeypatch.setattr(fitting, "stack_planted", noted)
    windows = recut(village[0], window_us := 180 * MINUTE_US)
    trained(windows, window_us, "arrival", "association")
    assert planted[0] > 0.8 * PLANTED_SHARE * sum(len(each.transactions) for each in windows)


def lessons_of(windows, use_labels):
    plan = Plan.of(lambda: windows, use_labels=use_labels)
    return Lessons(lambda: windows, Recipe(DAY_US, 0, ()), plan), plan


def test_a_long_history_leaves_enough_schemes_for_its_last_windows(village, monkeypatch):
    monkeypatch.setattr(lessons, "_ENOUGH_PLANTED", 100)
    start, course = village[0][-20].index, Course(True, share=1, payments=150, rows=1)
    (only_round,) = lessons_of(village[0], False)[0].in_windows(course, start)
    assert sum((w.transactions["label"] == 1).sum() for w in only_round if w.index >= start) > 80


def test_planted_schemes_teach_on_all_days_but_those_whose_labels_validate(village):
    later = [replace(each, transactions=each.transactions.without_labels()) for each in village[0]]
    taught, plan = lessons_of(days := village[0][:30] + later[30:], True)
    (only_round,) = taught.in_blocks(Course(False, share=1, payments=100, rows=1))
    rows = Transactions.concat([each.transactions for each in only_round])
    untaught = {each.index for each in days} - {*rows["ts_us"][rows["label"] >= 0] // DAY_US}
    assert {*range(plan.validation_from, days[30].index)} == untaught != set()


def test_a_typology_can_be_left_out(village, monkeypatch):
    planted, draw = set(), Scheme.drawn

    def noted(*given):
        planted.add((scheme := draw(*given)).typology)
        return scheme

    monkeypatch.setattr(Scheme, "drawn", noted)
    trained(village[0][:10], DAY_US, "arrival", left_out=("cycle",))
    assert planted == typologies().keys() - {"cycle", "device_ring"}
    with pytest.raises(EddywatchError, match="expected typologies, got circle"):
        Recipe(DAY_US, 0, ("arrival",), left_out=("circle",))


@pytest.mark.parametrize("labelled", [False, True])
def test_another_packages_pattern_alerts_though_no_planted_scheme_showed_it(labelled):
    signals = Signal("arrival", "log_odds"), Signal("cycle", "evidence"), Signal("own", "evidence")
    learned = Logistic([0, 0, 0], [1, 1e-3, 1e-3], -5, 0.01)
    planted = replace(learned, base_rate=0.5)
    fusion = ScoreFusion.calibrated(
        signals, torch.zeros(3, 120_000), learned if labelled else None, planted
    )
    raw = dict(
        zip(("arrival", "cycle", "own"), torch.tensor([[0.0, 0], [30, 0], [0, 12]]), strict=True)
    )
    assert (fusion(raw).strength >= fusion.least_strength(0.001)).tolist() == [False, True]


def test_without_association_the_window_pass_keeps_what_taught_the_arrival_pass(plain_model):
    fewer = plain_model.only({*plain_model.detectors} - {"association"})
    assert weights_of(fewer)["arrival"] == fewer.arrival_scorer().fusion.planted.weights[0]


def test_without_any_of_those_rare_scores_stay_rare(plain_model, village):
    results = run(engine_for(plain_model.only(["dyngcn", "fdgars", "csgnn"])), village[0])
    assert (np.concatenate([each.score for each in results]) > 0.999).mean() < 0.003


def test_known_fraud_does_not_make_a_pair_that_was_long_silent_look_familiar(plain_model):
    scores = []
    for is_known in False, True:
        engine = engine_for(plain_model.only(["arrival", "patterns"]))
        engine.push(first := day(0, "victim>mule 5000"))
        paid = first.transactions.with_columns(label=np.array([is_known], np.int8))
        engine.learn(Labels.of_history(replace(first, transactions=paid), DAY_US, 0))
        scores.append(engine.push(day(150, "victim>mule 5000"))[0].score)
    assert scores[0] == scores[1]


def test_dyngcn_abstains_at_a_hub_that_is_busier_than_any_that_it_was_shown(plain_model):
    fans = (day(0, *(f"{n}>hub 5000" for n in range(size))) for size in (12, 5000))
    small, vast = (run(engine_for(plain_model), [fan])[0].detectors["dyngcn"] for fan in fans)
    assert vast.max() < 0.011 < small.mean()
