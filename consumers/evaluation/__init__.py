"""A backtest: train on the past, replay everything, and measure the last part."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress, takewhile

import numpy as np

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.engine.window_pass import window_pass_thread
from eddywatch.consumers.evaluation.baselines import degree_of, degree_sign, train_lightgbm
from eddywatch.consumers.evaluation.rule_hits import RuleFigures, RuleHits
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.quality import Column, best_threshold, precision_at, quality
from eddywatch.models.rules import RuleSet
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Track, Windows, untracked
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import known_us, matures_in
from eddywatch.stream.times import DAY_US, format_duration, format_instant
from eddywatch.stream.transactions import UNLABELLED, Transactions, Window

log = logging.getLogger(__name__)

VALIDATION_MARK, TEST_MARK = 0.70, 0.85
"""Validation and test begin with the windows that hold these shares of the transactions."""


@dataclass(frozen=True)
class Evaluation:
    """A backtest's figures."""

    test_from: str
    transactions: int
    """Those measured in the test period: the labelled ones, or all if only fraud is labelled."""

    fraud: int
    only_fraud_is_labelled: bool
    trained_with_labels: bool
    alerts: int
    alerts_on_fraud: int
    results: dict[str, dict[str, float]]
    """Each measure, for `blend`, `arrival_score`, each detector, and the baselines `degree` and
    `lightgbm`. NaN where the labels do not allow it."""

    rules: dict[str, RuleFigures] = field(default_factory=dict)
    """The hits of each rule, and of the watch-list, in the test period."""


class Backtest:
    """A backtest, in which every choice sees only the labels known when the test period began."""

    def __init__(
        self,
        windows: Windows,
        settings: EngineSettings,
        window_us: int,
        split: tuple[int, int],
        track: Track = untracked,
    ) -> None:
        """`split` has the indexes of the windows with which validation and test begin."""
        self._windows, self._settings, self._track = windows, settings, track
        self._recipe = recipe_of(settings, window_us)
        self._validation_from, self._test_from = split
        self._test_from_us = self._test_from * window_us
        has_clean = [(each.transactions["label"] == 0).any() for each in windows()]
        self._count, self._only_fraud = len(has_clean), not any(has_clean)
        self._past_labels, self._unsettled_from = self._labels_before_test()
        self._scores: dict[str, list[Column]] = defaultdict(list)

    def run(
        self, observe: Callable[[Result], object] = id, rules: RuleSet | None = None
    ) -> Evaluation:
        """`observe` is shown each result of the test period. `rules` change only the alerts."""
        self._check_labels()
        if self._only_fraud:
            log.warning("Only fraud is labelled, so the other rows are taken for clean.")
        plan = Plan.of(self._past, use_labels=True)
        if not plan.labelled:
            self._warn_of_too_few_labels()
        self._validation_from = min(self._validation_from, plan.validation_from)
        own_plan = Plan.of(self._past, use_labels=False) if self._settings.ignore_labels else plan
        model = train(self._past, self._recipe, own_plan, self._track)
        labels, tested, keys, alerted = [], [], [], []
        hits = RuleHits(rules := rules or RuleSet())
        for result in self._replay(model, rules):
            rows, is_test = result.transactions, result.index >= self._test_from
            labels.append(self._truth(rows) if is_test else self._settled(result.index, rows))
            tested.append(np.full(len(rows), is_test))
            keys.append(rows.payment_keys)
            alerted.append(result.alerted.payment_keys)
            if is_test:
                observe(self._without_earlier_alerts(result))
                hits.add(result)
        self._run_baselines(plan.of_latest)
        label, test = map(np.concatenate, (labels, tested))
        alert = np.isin(np.concatenate(keys), np.concatenate(alerted))  # perhaps windows later
        return Evaluation(
            test_from=format_instant(self._test_from_us),
            transactions=int((test & (label >= 0)).sum()),
            fraud=int((test & (label == 1)).sum()),
            only_fraud_is_labelled=self._only_fraud,
            trained_with_labels=model.supervised,
            alerts=int((test & alert).sum()),
            alerts_on_fraud=int((test & alert & (label == 1)).sum()),
            results=self._measured(label, test),
            rules=hits.figures(only_fraud_is_labelled=self._only_fraud),
        )

    def _replay(self, model: Model, rules: RuleSet) -> Iterator[Result]:
        """The results from the validation period on, whose scores it keeps."""
        settings, window_us = self._settings, self._recipe.window_us
        with window_pass_thread() as thread:
            engine = Engine(settings, window_us, model, background=thread, labels_by_id=False)
            engine.set_rules(rules)
            for result in engine.push_each(self._track(self._windows(), "Replaying", self._count)):
                if result.index >= self._validation_from:
                    for name, scores in _scores_of(result, model).items():
                        self._scores[name].append(scores)
                    yield result

    def _without_earlier_alerts(self, result: Result) -> Result:
        """Those on payments from before the test period, which were held back until now."""
        is_tested = result.alerted["ts_us"] >= self._test_from_us
        return replace(result, alerts=[*compress(result.alerts, is_tested)])

    def _truth(self, rows: Transactions) -> Column:
        """Where only fraud is labelled, there is no measuring without taking the rest for clean."""
        return rows["label"].clip(0) if self._only_fraud else rows["label"]

    def _known(self, rows: Transactions) -> Column:
        """The labels as they stood when the test period began. Where only fraud is labelled, a row
        that has waited out the delay passes for clean, even if its fraud comes to light later."""
        delay_us = self._recipe.label_delay_us
        label = np.where(self._in_time(known_us(rows, delay_us)), rows["label"], UNLABELLED)
        if self._only_fraud:
            label = np.where(self._in_time(rows["ts_us"] + delay_us), label.clip(0), label)
        return label.astype(np.int8)

    def _in_time(self, known_us: Column) -> Column:
        return matures_in(known_us, self._recipe.window_us) <= self._test_from

    def _settled(self, index: int, rows: Transactions) -> Column:
        """The known labels, but none where fraud is known ahead of the clean rows around it."""
        return self._known(rows) if index < self._unsettled_from else np.full(len(rows), UNLABELLED)

    def _labels_before_test(self) -> tuple[dict[int, Column], int]:
        """Each earlier window's labels to train on, and the first unsettled window.

        From that one on, most of each window's clean rows are unknown. Such a window keeps only
        its known fraud, which a `Plan` takes for no target.
        """
        labels, waiting = {}, list[int]()
        for window in self._before_test():
            labels[window.index] = known = self._known(window.transactions)
            if len(clean := known[self._truth(window.transactions) == 0]):
                waiting = [*waiting, window.index] if (clean < 0).mean() > 0.5 else []
        unsettled_from = min(waiting, default=self._test_from)
        for index, known in labels.items():
            if index >= unsettled_from:
                known[known == 0] = UNLABELLED
        return labels, unsettled_from

    def _before_test(self) -> Iterator[Window]:
        return takewhile(lambda window: window.index < self._test_from, self._windows())

    def _past(self) -> Iterator[Window]:
        for window in self._before_test():
            label = self._past_labels[window.index]
            yield replace(window, transactions=window.transactions.with_columns(label=label))

    def _check_labels(self) -> None:
        found = {False: set[int](), True: set[int]()}
        for window in self._windows():
            found[window.index >= self._test_from].update(
                np.unique(self._truth(window.transactions))
            )
        if not found[False]:
            raise EddywatchError(
                "The history fits in too few windows to split. Use a shorter --window."
            )
        if not {0, 1} <= found[True]:
            raise EddywatchError(
                f"The test period, the last {1 - TEST_MARK:.0%} of the history, needs both a row"
                " labelled 1 and a row labelled 0. --label names the column of labels."
            )

    def _warn_of_too_few_labels(self) -> None:
        message = "Too few labels to learn from, so there is no LightGBM baseline either."
        if self._recipe.label_delay_us and self._unsettled_from < self._test_from:
            message += (
                " The latest were not yet known when the test period began. If yours come sooner"
                f" than after {format_duration(self._recipe.label_delay_us)}, say so with"
                " --label-delay."
            )
        log.warning(message)

    def _run_baselines(self, plan: Plan) -> None:
        past = self._track(self._past(), "Training LightGBM", len(plan.indexes))
        recipe = self._recipe.for_sizes(plan.sizes)
        lightgbm = train_lightgbm(past, recipe, plan) if plan.labelled else None
        windows = self._track(self._windows(), "Running the baselines", self._count)
        labels, degrees = [], []
        for snapshot in recipe.snapshots(windows, labelled=True):
            degree = degree_of(snapshot)
            if snapshot.index < self._test_from:
                label = self._settled(snapshot.index, snapshot.transactions)
                labels.append(label[label >= 0])
                degrees.append(degree[label >= 0])
            if snapshot.index >= self._validation_from:
                self._scores["degree"].append(degree)
                if lightgbm:
                    self._scores["lightgbm"].append(lightgbm(snapshot).cpu().numpy())
        sign = degree_sign(np.concatenate(labels), np.concatenate(degrees))
        self._scores["degree"] = [sign * each for each in self._scores["degree"]]

    def _measured(self, label: Column, test: Column) -> dict[str, dict[str, float]]:
        tested, earlier = test & (label >= 0), ~test & (label >= 0)
        share = self._settings.alert_rate
        if per_day := self._settings.alerts_per_day:
            windows = max(each.index for each in self._windows()) - self._test_from + 1
            share = per_day * windows * self._recipe.window_us / DAY_US / test.sum()
        results = {}
        for name, parts in self._scores.items():
            scores = np.concatenate(parts)
            threshold = best_threshold(label[earlier], scores[earlier])
            at_budget = {"precision_at_budget": precision_at(label[test], scores[test], share)}
            results[name] = quality(label[tested], scores[tested], threshold) | at_budget
        return results


def _scores_of(result: Result, model: Model) -> dict[str, Column]:
    on_arrival = {"arrival_score": result.arrival_score} if model.scores_on_arrival else {}
    return {"blend": result.score, **on_arrival, **result.detectors}
