"""The arrival model."""

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import ArrivalDetector, Evidence
from eddywatch.models.arrival.examples import ArrivalExamples, tabulate
from eddywatch.models.arrival.rarity import ODD_WAYS, TailRarity
from eddywatch.models.base_detector import Attribution
from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import columns
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import ARRIVAL_FEATURES


class ArrivalModel(ArrivalDetector):
    """A model of the arrival features.

    With labels it is boosted trees, which also read the patterns' evidence, and its score is the
    log-odds of fraud. Without labels it is their `TailRarity`.
    """

    name = stage = "arrival"
    kind = "log_odds"
    is_primary = True

    _model: Trees | TailRarity
    _features: tuple[str, ...]
    _patterns: list[str]

    def score(self, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
        rows = self._rows(batch, patterns)
        if isinstance(self._model, Trees):
            return self._model(torch.from_numpy(rows)).numpy()
        return sum(self._model(rows).T, np.zeros(len(rows), np.float32))

    def fit(self, examples: ArrivalExamples) -> None:
        if examples.validation:
            trees = Trees.fit(examples.teaching, examples.validation, examples.seed)
            self._use(trees, ARRIVAL_FEATURES, examples.patterns)
        else:
            rows = examples.teaching.rows.numpy()[:, columns(ODD_WAYS, ARRIVAL_FEATURES)]
            signs = np.array([*ODD_WAYS.values()], np.float32)
            self._use(TailRarity.fit(rows, signs), (*ODD_WAYS,), [])

    def catch_up(self, examples: ArrivalExamples) -> None:
        assert isinstance(self._model, Trees)
        assert examples.validation
        everything = LabelledRows.join([examples.teaching, examples.validation])
        self._model = Trees.fit(everything, self._model.rounds, examples.seed)

    def weights(self) -> State:
        model = self._model
        learned = {"trees": model.text} if isinstance(model, Trees) else {"rarity": vars(model)}
        return learned | {"features": self._features, "patterns": self._patterns}

    def load(self, weights: State, device: torch.device) -> None:
        if unknown := [name for name in weights["features"] if name not in ARRIVAL_FEATURES]:
            raise EddywatchError(
                "The arrival model reads features that this release does not compute:"
                f" {', '.join(unknown)}. Use the release that trained it, or train again."
            )
        model = Trees(weights["trees"]) if "trees" in weights else TailRarity(**weights["rarity"])
        self._use(model, (*weights["features"],), [*weights["patterns"]])

    def attribute(self, batch: Batch, patterns: Evidence) -> Attribution:
        """By Shapley value, or by each feature's rarity."""
        rows, model = self._rows(batch, patterns), self._model
        names = [*self._features, *(f"pattern.{name}" for name in self._patterns)]
        features = tuple(name.partition(".")[::2] for name in names)
        if isinstance(model, Trees):
            return Attribution(features, model.contributions(torch.from_numpy(rows)))
        return Attribution(features, torch.from_numpy(model(rows)))

    def _use(
        self, model: Trees | TailRarity, features: tuple[str, ...], patterns: list[str]
    ) -> None:
        self._model, self._features, self._patterns = model, features, patterns
        self.reads_patterns = bool(patterns)

    def _rows(self, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
        return tabulate(batch, {name: patterns[name] for name in self._patterns}, self._features)
