"""What the comparison models share with each other, and with DynGCN in its paper's settings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from eddywatch.models.dyngcn import Architecture
from eddywatch.models.scaling import FeatureScaler
from eddywatch.stream.features import ACCOUNT_FEATURES, KNOWN_FRAUD, columns
from eddywatch.stream.graph.snapshot import Snapshot


class WeightedEdges(NamedTuple):
    """Entries of Â, already normalised, as PyG's operators take them."""

    edge_index: Tensor
    edge_weight: Tensor


@dataclass(frozen=True)
class Scene:
    """A whole snapshot: to a comparison model what a `Field` is to DynGCN."""

    keys: Tensor
    features: Tensor
    whole: WeightedEdges
    into_ends: WeightedEdges
    """Only the rows of the new transactions' ends, which is all that a last layer needs."""

    ends: Tensor
    """[2, new transactions], as nodes."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        rows, neighbours = snapshot.graph.entries()
        edge_index, weights = torch.stack([neighbours, rows]), snapshot.graph.weights
        wanted = torch.isin(rows, snapshot.touched)
        return cls(
            snapshot.keys,
            snapshot.features,
            WeightedEdges(edge_index, weights),
            WeightedEdges(edge_index[:, wanted], weights[wanted]),
            snapshot.touched[snapshot.new_ends],
        )


class RecurrentState(tuple[Tensor, ...]):
    """What a model carries from one snapshot to the next. It is empty at the start."""

    def detach(self) -> "RecurrentState":
        return RecurrentState(each.detach() for each in self)


class Comparison(nn.Module, ABC):
    """Two graph layers, then a linear head on [z_u ; z_v].

    The architecture gives the inputs, the width and the dropout. The calls are DynGCN's, so one
    training loop fits both.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.scaling = FeatureScaler(len(ACCOUNT_FEATURES))
        self.head = nn.Linear(2 * architecture.width, 1)

    def fit_scaling(self, scenes: Sequence[Scene]) -> None:
        self.scaling.fit(torch.cat([scene.features[scene.ends.unique()] for scene in scenes]))

    def start(self) -> RecurrentState:
        return RecurrentState()

    def forward(
        self, scene: Scene, memory: RecurrentState, *, hide_labels: bool = False
    ) -> tuple[Tensor, RecurrentState]:
        """Each new transaction's log-odds, and the memory to pass in with the next snapshot."""
        scale = self.scaling.matrix()
        if hide_labels:
            scale[columns(KNOWN_FRAUD)] = 0
        inputs = scene.features @ scale[:, columns(self.architecture.inputs)]
        embedding, memory = self.embed(inputs, scene, memory)
        sides = [embedding.index_select(0, end) for end in scene.ends]
        return self.head(torch.cat(sides, 1)).flatten(), memory

    @abstractmethod
    def embed(
        self, inputs: Tensor, scene: Scene, memory: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        """Z, in which the rows of `scene.ends` count, and the next memory."""

    def between_layers(self, hidden: Tensor) -> Tensor:
        return dropout(hidden.relu(), self.architecture.dropout, self.training)
