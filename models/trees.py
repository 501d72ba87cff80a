"""Boosted trees on each transaction's features, its accounts' and their neighbours' means."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from eddywatch.models.base_detector import Attribution
from eddywatch.models.boosting import Trees
from eddywatch.models.detector import Detection, DetectorInput, StreamDetector
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.profile_inputs import ProfileInputs
from eddywatch.stream.features import ALL_FEATURES, EDGE_FEATURES, FeatureSet, select
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.store.profiles.features import KNOWN_FRAUD

if TYPE_CHECKING:
    from eddywatch.models.training.run import TrainingRun

_PARTIES = ("sender", "receiver", "sender's neighbours", "receiver's neighbours")


def tabulate(snapshot: Snapshot, features: FeatureSet = ALL_FEATURES) -> Tensor:
    """A row for each new transaction: the features of each of `_PARTIES`, and then its own."""
    around = snapshot.neighbour_means_at_ends()
    accounts = (select(each, features.measured) for each in (*snapshot.features_at_ends(), *around))
    return torch.cat([*accounts, select(snapshot.edge_features, features.edges, EDGE_FEATURES)], 1)


class TreesDetector(StreamDetector):
    """Boosted trees on the features, the patterns' evidence and the profiles, as log-odds."""

    name = stage = "trees"
    kind = "log_odds"
    is_primary = needs_labels = reads_patterns = True
    trees: Trees
    _patterns: list[str]
    _profiles = ProfileInputs()

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        rows = self.rows(inputs, self._patterns)
        return Detection(self.trees(rows), working=rows)

    def rows(self, inputs: DetectorInput, patterns: Sequence[str]) -> Tensor:
        evidence = [inputs.arrived[name][:, None] for name in patterns]
        own = tabulate(inputs.snapshot, self.features)
        of_fields = self._profiles.parts(inputs.snapshot.profiles, len(own), own.device)
        return torch.cat([own, *evidence, *of_fields], 1)

    def sample(self, inputs: DetectorInput, run: "TrainingRun") -> tuple[bool, LabelledRows]:
        """Whether the window validates, and some of its rows."""
        plan, snapshot, self._patterns = run.plan, inputs.snapshot, inputs.patterns
        self._profiles = ProfileInputs.of(plan.fields)
        rows, limit = self.rows(inputs, self._patterns), ROWS_KEPT // len(plan.studied)
        drawn = LabelledRows.drawn(rows, plan.labels_of(snapshot), limit)
        return snapshot.index >= plan.validation_from, drawn

    def fit(self, samples: Sequence[tuple[bool, LabelledRows]], run: "TrainingRun") -> bool:
        training, validation = (
            LabelledRows.join([rows for validates, rows in samples if validates == wanted])
            for wanted in (False, True)
        )
        self.trees = Trees.fit(training, validation, run.recipe.seed, self._rising)
        return True

    def catch_up(self, samples: Sequence[tuple[bool, LabelledRows]], run: "TrainingRun") -> None:
        everything = LabelledRows.join([rows for _, rows in samples])
        self.trees = Trees.fit(everything, self.trees.rounds, run.recipe.seed, self._rising)

    def weights(self) -> State:
        return {
            "text": self.trees.text,
            "patterns": self._patterns,
            "profiles": self._profiles.names,
        }

    def load(self, weights: State, device: torch.device) -> None:
        self.trees, self._patterns = Trees(weights["text"]), list(weights["patterns"])
        self._profiles = ProfileInputs.restored(weights["profiles"])

    def attribute(self, inputs: DetectorInput, found: Detection, rows: Tensor) -> Attribution:
        return Attribution(self._names, self.trees.contributions(found.working[rows]))

    @property
    def _names(self) -> tuple[tuple[str, str], ...]:
        return (
            *((party, name) for party in _PARTIES for name in self.features.measured),
            *self.features.edges_by_party,
            *(("pattern", name) for name in self._patterns),
            *self._profiles.causes,
        )

    @property
    def _rising(self) -> list[bool]:
        known_fraud = {*self.features.account_fraud, *self.features.edge_fraud, *KNOWN_FRAUD}
        return [name in known_fraud for _, name in self._names]
