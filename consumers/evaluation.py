"""A backtest: train on the past, replay everything, and measure the last part."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from eddywatch.consumers.baselines import baseline_scores, train_lightgbm
from eddywatch.consumers.engine import Engine, Result
from eddywatch.consumers.settings import EngineSettings
from eddywatch.consumers.setup import recipe_of
from eddywatch.models.model import Model
from eddywatch.models.quality import Column, best_threshold, precision_at, quality
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Track, Windows, untracked
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import known_us
from eddywatch.stream.times import DAY_US, format_duration, format_instant
from eddywatch.stream.transactions import UNLABELLED, Window, keys_of

log = logging.getLogger(__name__)

VALIDATION_MARK, TEST_MARK = 0.70, 0.85
"""Validation and test begin with the windows that hold these shares of the transactions."""


@dataclass(frozen=True)
class Evaluation:
    test_from: str
    transactions: int
    """The labelled ones in the test period."""

    fraud: int
    trained_with_labels: bool
    alerts: int
    alerts_on_fraud: int
    results: dict[str, dict[str, float]]
    """Each measure, for `blend`, each detector, and the baselines `degree` and `lightgbm`."""


class Backtest:
    """Training sees only the labels that were known when the test period began."""

    def __init__(
        self,
        windows: Windows,
        settings: EngineSettings,
        window_us: int,
        split: tuple[int, int],
        track: Track = untracked,
    ) -> None:
        """`split` has the indexes of the windows with which validation and test begin."""
        self._given, self._settings, self._track = windows, settings, track
        self._recipe = recipe_of(settings, window_us)
        self._validation_from, self._test_from = split
        tallies = [np.bincount(each.transactions["label"] + 1, minlength=3) for each in windows()]
        self._count, self._only_fraud = len(tallies), not any(each[1] for each in tallies)
        self._scores: dict[str, list[Column]] = defaultdict(list)

    def run(self, observe: Callable[[Result], object] = id) -> Evaluation:
        """`observe` is shown each result of the test period."""
        self._check_labels()
        plan = Plan.of(self._past, use_labels=True)
        if not plan.labelled:
            log.warning(
                "Too few labels were known when the test period began, so nothing learns from them"
                " and there is no LightGBM baseline. If yours come sooner than after"
                f" {format_duration(self._recipe.label_delay_us)}, say so with --label-delay."
            )
        own_plan = Plan.of(self._past, use_labels=False) if self._settings.ignore_labels else plan
        model = train(self._past, self._recipe, own_plan, self._track)
        labels, tested, alerted = [], [], []
        for result in self._replay(model):
            labels.append(result.transactions["label"])
            tested.append(np.full(len(result.score), result.index >= self._test_from))
            ids = keys_of([alert["transaction"]["id"] for alert in result.alerts])
            alerted.append(np.isin(result.transactions["id_key"], ids))
            if result.index >= self._test_from:
                observe(result)
        self._run_baselines(plan)
        label, test, alert = map(np.concatenate, (labels, tested, alerted))
        return Evaluation(
            test_from=format_instant(self._test_from * self._recipe.window_us),
            transactions=int((test & (label >= 0)).sum()),
            fraud=int((test & (label == 1)).sum()),
            trained_with_labels=model.supervised,
            alerts=int((test & alert).sum()),
            alerts_on_fraud=int((test & alert & (label == 1)).sum()),
            results=self._measured(label, test),
        )

    def _replay(self, model: Model) -> Iterator[Result]:
        """The results from the validation period on, whose scores it keeps."""
        engine = Engine(self._settings, self._recipe.window_us, model)
        for window in self._track(self._windows(), "Replaying", self._count):
            (result,) = engine.push(window)
            if result.index >= self._validation_from:
                for name, scores in {"blend": result.score, **result.detectors}.items():
                    self._scores[name].append(scores)
                yield result

    def _windows(self) -> Iterator[Window]:
        """Where only fraud is labelled, there is no measuring without taking the rest for clean."""
        for window in self._given():
            if self._only_fraud:
                label = window.transactions["label"].clip(0)
                window = replace(window, transactions=window.transactions.with_columns(label=label))
            yield window

    def _past(self) -> Iterator[Window]:
        recipe = self._recipe
        for window in self._windows():
            if window.index >= self._test_from:
                return
            known = known_us(window.transactions, recipe.label_delay_us)
            in_time = known < self._test_from * recipe.window_us
            label = np.where(in_time, window.transactions["label"], UNLABELLED).astype(np.int8)
            yield replace(window, transactions=window.transactions.with_columns(label=label))

    def _check_labels(self) -> None:
        found = {False: set[int](), True: set[int]()}
        for window in self._windows():
            found[window.index >= self._test_from] |= set(np.unique(window.transactions["label"]))
        if not found[False]:
            raise EddywatchError(
                "The history fits in too few windows to split. Use a shorter --window."
            )
        if not {0, 1} <= found[True]:
            raise EddywatchError(
                f"The test period, the last {1 - TEST_MARK:.0%} of the history, needs both a row"
                " labelled 1 and a row labelled 0. --label names the column of labels."
            )

    def _run_baselines(self, plan: Plan) -> None:
        past = self._track(self._past(), "Training LightGBM", len(plan.indexes))
        lightgbm = train_lightgbm(past, self._recipe, plan) if plan.labelled else None
        windows = self._track(self._windows(), "Running the baselines", self._count)
        for snapshot in self._recipe.snapshots(windows, labelled=True):
            if snapshot.index >= self._validation_from:
                for name, scores in baseline_scores(snapshot, lightgbm).items():
                    self._scores[name].append(scores.cpu().numpy())

    def _measured(self, label: Column, test: Column) -> dict[str, dict[str, float]]:
        tested, earlier = test & (label >= 0), ~test & (label >= 0)
        share = self._settings.alert_rate
        if per_day := self._settings.alerts_per_day:
            windows = max(each.index for each in self._given()) - self._test_from + 1
            share = per_day * windows * self._recipe.window_us / DAY_US / test.sum()
        results = {}
        for name, parts in self._scores.items():
            scores = np.concatenate(parts)
            usable = label[earlier].any()
            threshold = best_threshold(label[earlier], scores[earlier]) if usable else np.inf
            at_budget = {"precision_at_budget": precision_at(label[tested], scores[tested], share)}
            results[name] = quality(label[tested], scores[tested], threshold) | at_budget
        return results
