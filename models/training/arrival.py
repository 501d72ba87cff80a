"""Training the arrival pass, over the whole of a history."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.arrival.ensemble import ArrivalEnsemble
from eddywatch.models.arrival.examples import ArrivalExamples, PlantedRows, tabulate
from eddywatch.models.ensemble.fusion import ScoreFusion
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.profile_inputs import ProfileInputs
from eddywatch.models.training.lessons import Course, Lessons
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe, Track, Windows
from eddywatch.models.training.stacking import stack, stack_planted
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.times import NEVER

_UNLABELLED_ROWS = 150_000  # enough for the tails that a calibration remembers
_TEACHING = Course(validates=False, share=1, payments=25_000, rows=1_000_000)
_VALIDATION = Course(validates=True, share=0.25, payments=4_000, rows=200_000)
_DRAWS = 2  # of a real transaction over all rounds, on average. More would have it learned by heart

RowsOf: TypeAlias = Callable[[Batch], NDArray[np.float32]]


class ArrivalTraining:
    """The training of the detectors that score on arrival, and of the fusion of their scores."""

    def __init__(
        self,
        ensemble: ArrivalEnsemble,
        windows: Windows,
        recipe: Recipe,
        plan: Plan,
        lessons: Lessons,
        track: Track,
    ) -> None:
        self._ensemble, self._windows, self._recipe = ensemble, windows, recipe
        self._plan, self._lessons, self._track = plan, lessons, track
        self._random = np.random.default_rng(recipe.seed)

    def fit(self) -> ScoreFusion:
        """The fusion is fitted on transactions that the detectors did not learn from."""
        self._fit_detectors()
        task, ensemble, planted = "Calibrating the arrival pass", self._ensemble, None
        signals = ensemble.signals
        if fused := self._lessons.fused([*ensemble.detectors.values()]):
            ensemble = ArrivalEnsemble(fused)
            past, _ = self._planted(task, ensemble.score, _VALIDATION)
            planted = stack_planted(ensemble.signals, past, self._lessons.finder)
            planted = planted.among(ensemble.signals, signals)
            if not self._plan.labelled:
                return ScoreFusion.calibrated(signals, past.rows[past.labels == 0].T, None, planted)
        start = self._plan.validation_from if self._plan.labelled else NEVER
        sample = self._sample(task, self._ensemble.score, start)
        past = LabelledRows.join([rows for _, rows in sample])
        # Fraud is sampled more often than it occurs, and must not look common for that.
        is_typical = torch.rand(len(past.rows)) * past.weights.max() <= past.weights
        logistic = stack(signals, past) if self._plan.labelled else None
        return ScoreFusion.calibrated(signals, past.rows[is_typical].T, logistic, planted)

    def catch_up(self) -> None:
        """With labels, once every fusion is fixed."""
        for each in self._ensemble.detectors.values():
            each.catch_up(self._examples)

    def _fit_detectors(self) -> None:
        ensemble, profiles = self._ensemble, ProfileInputs.of(self._plan.fields)

        def rows_of(batch: Batch) -> NDArray[np.float32]:
            return tabulate(batch, ensemble.evidence(batch), profiles)

        self._examples = ArrivalExamples(
            ensemble.patterns,
            profiles,
            self._plan.labelled,
            self._recipe.seed,
            partial(self._split, "Training the arrival model", rows_of),
            partial(self._planted, "Teaching the arrival model with schemes", rows_of, _TEACHING),
        )
        for each in ensemble.detectors.values():
            each.fit(self._examples)

    def _split(self, task: str, rows_of: RowsOf) -> tuple[LabelledRows, LabelledRows | None]:
        """A sample of the rows that teach, and of any that validate."""
        plan, parts = self._plan, dict[bool, list[LabelledRows]]()
        for index, rows in self._sample(task, rows_of):
            parts.setdefault(index >= plan.validation_from, []).append(rows)
        later = LabelledRows.join(parts[True]) if plan.labelled else None
        return LabelledRows.join(parts[False]), later

    def _sample(
        self, task: str, rows_of: RowsOf, start: int = NEVER
    ) -> Iterator[tuple[int, LabelledRows]]:
        """One pass through a new store. From window `start` on, gives each index and some rows."""
        plan, chances = self._plan, self._chances()
        windows = self._track(self._windows(), task, len(plan.indexes))
        for cut in self._recipe.cuts(windows, labelled=plan.labelled, start=start):
            if cut.index >= start:
                labels = np.zeros(len(cut), np.int64)
                if plan.labelled:
                    labels = plan.targets(cut.index, cut.batch.transactions)
                for rows in self._drawn(cut.batch, labels, chances, rows_of):
                    yield cut.index, rows

    def _planted(self, task: str, rows_of: RowsOf, course: Course) -> PlantedRows:
        """The planted payments of some rounds, and a sample of the real ones."""
        rounds, parts, keys = self._lessons.in_blocks(course), list[LabelledRows](), list[int]()
        draws = min(_UNLABELLED_ROWS / self._plan.transactions, _DRAWS)
        chances = np.array([min(draws / len(rounds), 1), 1, 0], np.float32)
        for windows in self._track(rounds, task, len(rounds)):
            for cut in self._recipe.cuts(windows, labelled=False):
                labels = cut.batch.transactions["label"].astype(np.int64)
                parts += self._drawn(cut.batch, labels, chances, rows_of)
                keys += cut.batch.transactions["id_key"][labels == 1].tolist()
        return PlantedRows(LabelledRows.join(parts), [self._lessons.kinds[key] for key in keys])

    def _drawn(
        self, batch: Batch, labels: NDArray[np.int64], chances: NDArray[np.float32], rows_of: RowsOf
    ) -> list[LabelledRows]:
        if not len(rows := np.flatnonzero(self._random.random(len(batch)) < chances[labels])):
            return []
        columns = rows_of(batch.take(rows)), labels[rows], 1 / chances[labels[rows]]
        return [LabelledRows(*map(torch.from_numpy, columns))]

    def _chances(self) -> NDArray[np.float32]:
        """That a row is sampled: for the labels 0 and 1, and last for -1."""
        plan = self._plan
        if not plan.labelled:
            return np.array([min(_UNLABELLED_ROWS / plan.clean, 1), 0, 0], np.float32)
        fraud = min(plan.fraud, ROWS_KEPT // 2)
        return np.array(
            [min((ROWS_KEPT - fraud) / plan.clean, 1), fraud / plan.fraud, 0], np.float32
        )
