"""Training the arrival pass, over the whole of a history."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.arrival.ensemble import ArrivalEnsemble
from eddywatch.models.arrival.examples import ArrivalExamples, tabulate
from eddywatch.models.ensemble.fusion import ScoreFusion
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe, Track, Windows
from eddywatch.models.training.stacking import stack
from eddywatch.stream.store.batch import Batch

_UNLABELLED_ROWS = 100_000  # enough for the tails that a calibration remembers


class ArrivalTraining:
    """The training of the detectors that score on arrival, and of the fusion of their scores."""

    def __init__(
        self, ensemble: ArrivalEnsemble, windows: Windows, recipe: Recipe, plan: Plan, track: Track
    ) -> None:
        self._ensemble, self._windows, self._recipe = ensemble, windows, recipe
        self._plan, self._track = plan, track

    def fit(self) -> ScoreFusion:
        """With labels, the fusion is fitted on windows that the detectors did not learn from."""
        ensemble, labelled = self._ensemble, self._plan.labelled
        if len(ensemble.detectors) > len(ensemble.patterns):
            teaching, validation = self._sample(
                "Training the arrival model",
                lambda batch: tabulate(batch, ensemble.evidence(batch)),
            )
            self._examples = ArrivalExamples(
                ensemble.patterns, teaching, validation, self._recipe.seed
            )
            for each in ensemble.detectors.values():
                each.fit(self._examples)
        earlier, later = self._sample("Calibrating the arrival pass", ensemble.score)
        past = later or earlier
        # Fraud is sampled more often than it occurs, and must not look common for that.
        is_typical = torch.rand(len(past.rows)) * past.weights.max() <= past.weights
        logistic = stack(ensemble.signals, past) if labelled else None
        return ScoreFusion.calibrated(ensemble.signals, past.rows[is_typical].T, logistic)

    def catch_up(self) -> None:
        """With labels, once every fusion is fixed."""
        if len(self._ensemble.detectors) > len(self._ensemble.patterns):
            for each in self._ensemble.detectors.values():
                each.catch_up(self._examples)

    def _sample(
        self, task: str, rows_of: Callable[[Batch], NDArray[np.float32]]
    ) -> tuple[LabelledRows, LabelledRows | None]:
        """One pass through a new store. Gives the rows that teach, and any that validate."""
        plan, random = self._plan, np.random.default_rng(self._recipe.seed)
        chances, parts = self._chances(), dict[bool, list[LabelledRows]]()
        windows = self._track(self._windows(), task, len(plan.indexes))
        for cut in self._recipe.cuts(windows, labelled=plan.labelled):
            labels = np.zeros(len(cut), np.int64)
            if plan.labelled:
                labels = plan.targets(cut.index, cut.batch.transactions)
            if len(rows := np.flatnonzero(random.random(len(cut)) < chances[labels])):
                columns = rows_of(cut.batch.take(rows)), labels[rows], 1 / chances[labels[rows]]
                validates = cut.index >= plan.validation_from
                parts.setdefault(validates, []).append(
                    LabelledRows(*map(torch.from_numpy, columns))
                )
        later = LabelledRows.join(parts[True]) if plan.labelled else None
        return LabelledRows.join(parts[False]), later

    def _chances(self) -> NDArray[np.float32]:
        """That a row is sampled: for the labels 0 and 1, and last for -1."""
        plan = self._plan
        if not plan.labelled:
            return np.array([min(_UNLABELLED_ROWS / plan.clean, 1), 0, 0], np.float32)
        fraud = min(plan.fraud, ROWS_KEPT // 2)
        return np.array(
            [min((ROWS_KEPT - fraud) / plan.clean, 1), fraud / plan.fraud, 0], np.float32
        )
