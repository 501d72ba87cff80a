"""What a backtest may know, and what it measures."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import unlabelled
from eddywatch.consumers import evaluation
from eddywatch.consumers.evaluation import Backtest
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.training.fitting import train
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import NO_TIME, Transactions, Window
from tests.streams import FIRST, snapshots

DAYS, VALIDATION, TEST, ROWS = 30, 21, 26, 60


def history(clean=0, clean_wait=None, fraud_wait=None):
    """Each day, six rows of fraud between strangers, and payments to one shop for the rest.
    A wait is the days to a `label_ts`."""
    windows, fraud = [], np.arange(ROWS) % 10 == 0
    for index in range(FIRST, FIRST + DAYS):
        ids, ts_us = [f"{index}.{n}" for n in range(ROWS)], index * DAY_US + np.arange(ROWS)
        stated = [NO_TIME if w is None else ts_us + w * DAY_US for w in (fraud_wait, clean_wait)]
        ends = np.where(fraud, [ids, [f"to-{id}" for id in ids]], [range(ROWS), ["shop"] * ROWS])
        label = np.where(fraud, 1, clean).astype(np.int8)
        rows = Transactions.of(ids, *ends.tolist(), ts_us, 10.0, label, np.where(fraud, *stated))
        windows.append(Window(index, rows))
    return windows


def relabelled(windows, days, change):
    return [
        replace(w, transactions=w.transactions.with_columns(label=change(w.transactions["label"])))
        if w.index - FIRST in days
        else w
        for w in windows
    ]


@pytest.fixture
def backtest(monkeypatch):
    """Gives the evaluation, each earlier day's training targets, and the model."""

    def backtest(windows, delay, observe=id, **settings):
        trained = []

        def recorded(past, recipe, plan, track):
            targets = [plan.labels_of(each).tolist() for each in snapshots(past())]
            trained.extend([targets, train(past, recipe, plan, track)])
            return trained[-1]

        monkeypatch.setattr(evaluation, "train", recorded)
        settings = EngineSettings(
            device="cpu", detectors="trees,patterns", label_delay=delay, **settings
        )
        split = FIRST + VALIDATION, FIRST + TEST
        return Backtest(lambda: windows, settings, DAY_US, split).run(observe), *trained

    return backtest


@pytest.mark.parametrize(
    ("labels", "delay"),
    [
        ({}, "10d"),
        ({"fraud_wait": 2}, "10d"),
        ({"fraud_wait": 2, "clean": -1}, "10d"),
        ({"fraud_wait": 2, "clean_wait": 10}, "0s"),
    ],
)
def test_only_windows_whose_clean_rows_are_known_are_targets(backtest, labels, delay):
    found, targets, _ = backtest(history(**labels), delay)
    assert [set(each) for each in targets] == [{0, 1}] * (TEST - 10) + [{-1}] * 10
    assert found.results["blend"]["f1"] == 1


def test_a_few_early_clean_labels_do_not_make_a_window_a_target(backtest):
    def reviewed(rows):
        stated_us = np.where(np.arange(ROWS) == 1, rows["ts_us"], rows["label_ts_us"])
        return rows.with_columns(label_ts_us=stated_us)

    windows = [replace(w, transactions=reviewed(w.transactions)) for w in history(fraud_wait=2)]
    assert backtest(windows, "10d")[1] == backtest(history(), "10d")[1]


def test_where_only_fraud_is_labelled_the_rest_is_measured_as_clean(backtest, caplog):
    shown = []
    found, *_ = backtest(history(clean=-1), "0s", shown.append)
    assert found == replace(backtest(history(), "0s")[0], only_fraud_is_labelled=True)
    assert "the other rows are taken for clean" in caplog.text
    assert set(shown[0].transactions["label"]) == {-1, 1}


def test_a_chargeback_that_has_yet_to_come_passes_for_clean(backtest):
    _, targets, _ = backtest(history(clean=-1, fraud_wait=3), "2d")
    assert [set(each) for each in targets[-4:]] == [{0, 1}, {0}, {-1}, {-1}]


def test_labels_that_were_not_yet_known_change_no_model_and_no_threshold(backtest):
    found, _, model = backtest(history(), "3d")
    pending, _, same = backtest(relabelled(history(), range(TEST - 3, TEST), np.ones_like), "3d")
    assert (same.id, pending.results["degree"]) == (model.id, found.results["degree"])
    flipped, _, same = backtest(relabelled(history(), range(TEST, DAYS), lambda y: 1 - y), "3d")
    assert (same.id, flipped.results["degree"]["roc_auc"]) == (model.id, 0)


def test_degree_takes_the_sign_that_earlier_labels_favour(backtest):
    for windows in history(), relabelled(history(), range(DAYS), lambda y: 1 - y):
        assert backtest(windows, "0s")[0].results["degree"]["roc_auc"] == 1


def test_with_no_fraud_to_validate_on_there_is_no_threshold(backtest, caplog):
    found, *_ = backtest(relabelled(history(), range(TEST), np.zeros_like), "0s")
    missing = {name for name, value in found.results["degree"].items() if math.isnan(value)}
    assert missing == {"precision", "recall", "f1", "weighted_f1", "accuracy"}
    assert "no LightGBM baseline" in caplog.text
    assert "--label-delay" not in caplog.text


def test_where_the_delay_leaves_too_few_labels_it_says_so(backtest, caplog):
    assert not backtest(history(), "25d")[0].trained_with_labels
    assert "sooner than after 25d" in caplog.text


def test_an_alert_that_was_held_back_counts_with_its_transaction(backtest, monkeypatch):
    def a_day_late(engine, windows):
        due = Transactions.concat([])
        for result in push_each(engine, windows):
            alerts = [{"transaction": record} for record in due.records()]
            yield replace(result, alerts=alerts, released=due)
            due = result.transactions[:1]

    push_each, observed = evaluation.Engine.push_each, []
    monkeypatch.setattr(evaluation.Engine, "push_each", a_day_late)
    figures, *_ = backtest(history(), "1d", observed.append)
    assert figures.alerts == figures.alerts_on_fraud == DAYS - TEST - 1
    assert [len(each.alerts) for each in observed] == [0, 1, 1, 1]


def test_unlabelled_rows_use_up_the_budget(backtest):
    def sparse(label):
        return np.where(np.arange(ROWS) < 10, label, -1).astype(np.int8)

    found, *_ = backtest(relabelled(history(), range(TEST, DAYS), sparse), "0s", alert_rate=0.2)
    assert found.results["degree"]["precision_at_budget"] == pytest.approx(0.5)


def test_the_benchmark_without_labels_sets_both_signs_of_degree_beside_the_run():
    settings = EngineSettings(device="cpu", detectors="patterns")
    transactions = Transactions.concat([each.transactions for each in history()])
    figures = unlabelled.figures(transactions, {}, DAY_US, settings)
    assert figures["Average precision of the lowest degree"] == 1
    assert figures["Average precision of the highest degree"] == pytest.approx(
        figures["Chance"], 0.5
    )
    assert figures["Budget used"] == 0
