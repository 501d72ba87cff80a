"""A static detector in the stream: it re-scores the subgraph that each window affects."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from eddywatch.models.detector import AccountDetector, Detection, DetectorInput
from eddywatch.models.static.base import Detector, Views
from eddywatch.models.static.batch import SubgraphBatch
from eddywatch.models.threads import one_training_thread
from eddywatch.stream.features import FeatureSet, columns
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.state import State

if TYPE_CHECKING:
    from eddywatch.models.training.run import TrainingRun


class StaticAdapter(AccountDetector):
    """Any `Detector` of one attributed graph, as a `StreamDetector`."""

    vote = "static"

    def __init__(self, network: type[Detector], features: FeatureSet) -> None:
        super().__init__(features, self.Options())
        self.name, self.learns_from_schemes = network.name, network.supervised
        self.kind = "log_odds" if network.supervised else "anomaly"
        # Not known fraud, from which a network could learn to lower a score.
        self._inputs = features.account_behaviour
        self.network = network.for_stream(self._views)
        self.hops = self.network.hops

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        scaled = inputs.shared(_scaled_parts)
        if self._inputs not in scaled:
            scaled[self._inputs] = self.read(inputs, inputs.affected)
        return Detection(self.network(scaled[self._inputs]))

    def read(self, inputs: DetectorInput, part: Graph) -> SubgraphBatch:
        """A part of the window's graph, with the features that this detector reads."""
        scale = inputs.scaler.short_matrix(self._inputs)
        return SubgraphBatch.of_snapshot(inputs.snapshot, part, len(scale)).times(scale)

    @one_training_thread()
    def fit(self, samples: Sequence[Any], run: "TrainingRun") -> bool:
        parts = run.subgraphs.labelled if self.learns_from_schemes else run.subgraphs.unlabelled
        if not parts:
            return False
        scale = run.scaler.short_matrix(self._inputs)
        self.network = self.network.for_stream(self._views, run.recipe.seed)
        self.network.learn([part.times(scale) for part in parts])
        self.network.forget_nodes()
        return True

    def weights(self) -> State:
        return self.network.state() | {"inputs": self._inputs}

    def load(self, weights: State, device: torch.device) -> None:
        self.network = self.network.from_state(weights).to(device)
        self.hops, self._inputs = self.network.hops, (*weights["inputs"],)

    @property
    def _views(self) -> Views:
        return [columns(view, self._inputs) for view in self.features.views.values()]


def _scaled_parts(inputs: DetectorInput) -> dict[tuple[str, ...], SubgraphBatch]:
    """The affected subgraph, for all the detectors that read the same features."""
    return {}
