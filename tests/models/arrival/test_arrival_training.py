"""Labels teach the arrival model over all of a history, however short its windows are."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from eddywatch.models.arrival.model import ArrivalModel
from eddywatch.models.training.descent import Descent
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import FIRST
from tests.trained import engine_for, run

DAYS, MOST_WINDOWS, EACH = 60, 4, 60


@pytest.fixture(autouse=True)
def short_study(monkeypatch):
    monkeypatch.setattr("eddywatch.models.training.plan.MOST_WINDOWS", MOST_WINDOWS)


def history(has_fraud, days=range(DAYS)):
    """A tenth of the payments on the chosen days are fraud, which only its amount gives away: it
    is near 50, and so the most ordinary of all to a model that has no labels."""
    windows = []
    for number in days:
        random = np.random.default_rng(number)
        is_fraud = (np.arange(EACH) % 10 == 0) & has_fraud(number)
        amounts = random.uniform(1, 2, EACH) * random.choice([10, 200], EACH)
        amounts[is_fraud] = random.uniform(48, 52, is_fraud.sum())
        ids = [f"{number}.{n}" for n in range(EACH)]
        src, dst = ([f"a{n}" for n in each] for each in random.integers(80, size=(2, EACH)))
        ts_us = (FIRST + number) * DAY_US + random.integers(DAY_US, size=EACH)
        paid = Transactions.of(ids, src, dst, ts_us, amounts, is_fraud.astype(np.int8))
        windows.append(Window(FIRST + number, paid))
    return windows


def trained(windows, *detectors, use_labels=True):
    recipe = Recipe(DAY_US, DAY_US, detectors, descent=Descent(epochs=1))
    return train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=use_labels))


def precisions(model):
    """On later days: the average precision on arrival, and when the window has closed."""
    results = run(engine_for(model), history(lambda _: True, range(DAYS, DAYS + 5)))
    labels = np.concatenate([each.transactions["label"] for each in results])
    return [
        average_precision_score(labels, np.concatenate([getattr(each, name) for each in results]))
        for name in ("arrival_score", "score")
    ]


@pytest.fixture
def examples(monkeypatch):
    """What each arrival model is given to learn from."""
    given, fit = [], ArrivalModel.fit
    monkeypatch.setattr(ArrivalModel, "fit", lambda *both: given.append(both[1]) or fit(*both))
    return given


def test_both_passes_learn_from_labels_and_the_arrival_model_from_every_window(examples):
    model = trained(history(lambda _: True), "arrival", "trees")
    teaching, validation = examples[0].teaching, examples[0].validation
    assert len(teaching.labels) + len(validation.labels) == DAYS * EACH
    assert len(validation.labels) / (DAYS * EACH) == pytest.approx(15 / 85, abs=0.02)
    assert (model.supervised, model.detectors) == (True, ("trees", "arrival"))
    assert min(precisions(model)) > 0.9


def test_so_it_does_when_the_last_windows_hold_no_fraud_and_it_says_so(caplog):
    windows = history(lambda number: number < DAYS - MOST_WINDOWS)
    model = trained(windows, "arrival", "dyngcn", "specae", "fdgars", "trees", "patterns")
    assert "The window pass trains without labels" in caplog.text
    assert model.supervised
    assert "trees" not in model.detectors
    assert min(precisions(model)) > 0.9


def test_so_it_does_when_the_last_fifth_of_the_history_holds_none():
    """As where chargebacks take weeks, and rows count as clean until then."""
    model = trained(history(lambda number: number < DAYS * 0.8), "arrival")
    assert model.supervised
    assert min(precisions(model)) > 0.9


def test_without_labels_it_does_not_find_this_fraud():
    model = trained(history(lambda _: True), "arrival", use_labels=False)
    assert not model.supervised
    assert max(precisions(model)) < 0.3


def test_a_model_with_no_arrival_model_goes_by_the_last_windows_alone():
    windows = history(lambda number: number < DAYS - MOST_WINDOWS)
    assert not trained(windows, "specae", "patterns").supervised
    with pytest.raises(EddywatchError, match="Without labels, none of these detectors can learn"):
        trained(windows, "trees")


def test_a_large_history_is_sampled_and_keeps_its_fraud_and_its_base_rate(examples, monkeypatch):
    monkeypatch.setattr("eddywatch.models.training.arrival.ROWS_KEPT", 1000)
    model = trained(history(lambda _: True), "arrival")
    parts = examples[0].teaching, examples[0].validation
    assert sum(len(each.labels) for each in parts) == pytest.approx(1000, rel=0.1)
    assert sum(int(each.labels.sum()) for each in parts) == DAYS * EACH // 10
    assert sum(float(each.weights.sum()) for each in parts) == pytest.approx(DAYS * EACH, rel=0.1)
    assert model.arrival_scorer().fusion.logistic.base_rate == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("use_labels", [False, True])
def test_the_same_history_gives_the_same_model(use_labels):
    windows = history(lambda _: True, range(12))
    first, second = (trained(windows, "arrival", use_labels=use_labels) for _ in range(2))
    assert first == second
