"""Boosted trees on each transaction's features, its accounts' and their neighbours' means."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from eddywatch.models.detector import Attribution, Detection, DetectorInput, StreamDetector
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.threads import openmp_threads
from eddywatch.stream.features import ALL_FEATURES, EDGE_FEATURES, FeatureSet, select
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State

if TYPE_CHECKING:
    from lightgbm import Dataset

    from eddywatch.models.training.run import TrainingRun

_PARTIES = ("sender", "receiver", "sender's neighbours", "receiver's neighbours")
_PARAMETERS: dict[str, Any] = {
    "objective": "binary",
    "learning_rate": 0.04,
    "num_leaves": 15,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10.0,
    "max_delta_step": 2.0,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_MOST_ROUNDS, _PATIENCE = 600, 60


def tabulate(snapshot: Snapshot, features: FeatureSet = ALL_FEATURES) -> Tensor:
    """A row for each new transaction: the features of each of `_PARTIES`, and then its own."""
    around = snapshot.for_ends(snapshot.neighbour_means(snapshot.touched))[snapshot.new_ends]
    accounts = (select(each, features.measured) for each in (*snapshot.features_at_ends(), *around))
    return torch.cat([*accounts, select(snapshot.edge_features, features.edges, EDGE_FEATURES)], 1)


class TreesDetector(StreamDetector):
    """Boosted trees on the features and on the patterns' evidence. Their score is log-odds."""

    name = stage = "trees"
    kind = "log_odds"
    is_primary = needs_labels = reads_patterns = True
    trees: "Trees"
    _patterns: list[str]

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        rows = self.rows(inputs, self._patterns)
        return Detection(self.trees(rows), working=rows)

    def rows(self, inputs: DetectorInput, patterns: Sequence[str]) -> Tensor:
        evidence = [inputs.detection(name).scores[:, None] for name in patterns]
        return torch.cat([tabulate(inputs.snapshot, self.features), *evidence], 1)

    def sample(self, inputs: DetectorInput, run: "TrainingRun") -> tuple[bool, LabelledRows]:
        """Whether the window validates, and some of its rows."""
        plan, snapshot, self._patterns = run.plan, inputs.snapshot, inputs.patterns
        rows, limit = self.rows(inputs, self._patterns), ROWS_KEPT // len(plan.studied)
        drawn = LabelledRows.drawn(rows, plan.labels_of(snapshot), limit)
        return snapshot.index >= plan.validation_from, drawn

    def fit(self, samples: Sequence[tuple[bool, LabelledRows]], run: "TrainingRun") -> bool:
        training, validation = (
            LabelledRows.join([rows for validates, rows in samples if validates == wanted])
            for wanted in (False, True)
        )
        self.trees = Trees.fit(training, validation, run.recipe.seed)
        return True

    def catch_up(self, samples: Sequence[tuple[bool, LabelledRows]], run: "TrainingRun") -> None:
        everything = LabelledRows.join([rows for _, rows in samples])
        self.trees = Trees.fit(everything, self.trees.rounds, run.recipe.seed)

    def weights(self) -> State:
        return {"text": self.trees.text, "patterns": self._patterns}

    def load(self, weights: State, device: torch.device) -> None:
        self.trees, self._patterns = Trees(weights["text"]), list(weights["patterns"])

    def attribute(self, inputs: DetectorInput, found: Detection, rows: Tensor) -> Attribution:
        """By Shapley value."""
        names = (
            *((party, name) for party in _PARTIES for name in self.features.measured),
            *(("transaction", name) for name in self.features.edges),
            *(("pattern", name) for name in self._patterns),
        )
        return Attribution(names, self.trees.contributions(found.working[rows]))


class Trees:
    """A LightGBM booster. The library is imported only by a model that has labels."""

    def __init__(self, text: str) -> None:
        from lightgbm import Booster

        self.text = text
        with openmp_threads():
            self._booster: Booster = Booster(model_str=text)

    @classmethod
    def fit(cls, examples: LabelledRows, until: LabelledRows | int, seed: int) -> Self:
        """For so many rounds, or for as long as they rank these other examples better."""
        import lightgbm

        with openmp_threads() as threads:
            parameters = _PARAMETERS | {"seed": seed, "num_threads": threads}
            if isinstance(until, int):
                return cls(lightgbm.train(parameters, _dataset(examples), until).model_to_string())
            booster = lightgbm.train(
                parameters | {"metric": "binary_logloss"},
                _dataset(examples),
                _MOST_ROUNDS,
                valid_sets=[_dataset(until)],
                callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            )
            return cls(booster.model_to_string())

    @property
    def rounds(self) -> int:
        return self._booster.num_trees()

    def __call__(self, rows: Tensor) -> Tensor:
        """Each row's log-odds."""
        return self._predict(rows, raw_score=True) if len(rows) else rows.new_zeros(0)

    def contributions(self, rows: Tensor) -> Tensor:
        """What each column adds to each row's log-odds: its Shapley value."""
        return self._predict(rows, pred_contrib=True)[:, : rows.shape[1]]  # less the bias

    def _predict(self, rows: Tensor, **what: Any) -> Tensor:
        with openmp_threads() as threads:
            predicted = self._booster.predict(rows.cpu().numpy(), num_threads=threads, **what)
        return torch.as_tensor(predicted).to(rows)


def _dataset(examples: LabelledRows) -> "Dataset":
    from lightgbm import Dataset

    return Dataset(examples.rows.numpy(), examples.labels.numpy(), weight=examples.weights.numpy())
