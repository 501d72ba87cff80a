"""The base class of the comparison models, and their input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from eddywatch.models.dyngcn import Architecture
from eddywatch.models.scaling import FeatureScaler
from eddywatch.stream.features import ALL_FEATURES
from eddywatch.stream.graph.snapshot import Snapshot


class WeightedEdges(NamedTuple):
    """The entries of Â as PyG's layers take them: `edge_index` [2, n] and `edge_weight` [n]."""

    edge_index: Tensor
    edge_weight: Tensor


@dataclass(frozen=True)
class Scene:
    """A comparison model's input: a whole snapshot, in the form that PyG's layers take.

    Attributes:
        keys: [nodes]. Each live account's key, in ascending order.
        features: [nodes, features]. The accounts' unscaled features.
        whole: All the entries of Â.
        into_ends: The entries in the rows of the new transactions' accounts, which are all that a
            last layer needs.
        ends: [2, new transactions]. Each one's sender and receiver, as node numbers.
    """

    keys: Tensor
    features: Tensor
    whole: WeightedEdges
    into_ends: WeightedEdges
    ends: Tensor

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        """Converts a snapshot.

        Args:
            snapshot: The live graph at the end of a window.

        Example:
            >>> from eddywatch.models.temporal import Scene
            >>> from eddywatch.models.training.recipe import Recipe
            >>> from eddywatch.stream.times import DAY_US
            >>> from eddywatch.stream.transactions import Transactions, Window
            >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0)
            >>> (snapshot,) = Recipe(DAY_US, 0, ()).snapshots([Window(0, paid)], labelled=False)
            >>> scene = Scene.of(snapshot)
            >>> len(scene.keys), scene.ends.shape
            (3, torch.Size([2, 2]))
        """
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
    """The tensors that a model carries from one snapshot to the next. There are none at first."""

    def detach(self) -> "RecurrentState":
        return RecurrentState(each.detach() for each in self)


class ComparisonModel(nn.Module, ABC):
    """The base class of the comparison models: two graph layers, then a head on [z_u ; z_v].

    Its methods match DynGCN's, so one training loop fits both.

    Args:
        architecture: Gives the input features, the width and the dropout.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.scaling = FeatureScaler()
        self.head = nn.Linear(2 * architecture.width, 1)

    def fit_scaling(self, scenes: Sequence[Scene]) -> None:
        self.scaling.fit(torch.cat([scene.features[scene.ends.unique()] for scene in scenes]))

    def start(self) -> RecurrentState:
        """The state to pass in with the first snapshot."""
        return RecurrentState()

    def forward(
        self, scene: Scene, memory: RecurrentState, *, hide_labels: bool = False
    ) -> tuple[Tensor, RecurrentState]:
        """Scores a snapshot's new transactions. Call it as `network(scene, memory)`.

        Args:
            scene: The snapshot, from `Scene.of`.
            memory: The state that the last call returned, or else `start()`.
            hide_labels: Whether to zero the features that count known fraud.

        Returns:
            The log-odds of fraud [new transactions], and the state for the next call.
        """
        hidden = ALL_FEATURES.account_fraud if hide_labels else ()
        inputs = scene.features @ self.scaling.matrix(self.architecture.inputs, hidden)
        embedding, memory = self.embed(inputs, scene, memory)
        sides = [embedding.index_select(0, end) for end in scene.ends]
        return self.head(torch.cat(sides, 1)).flatten(), memory

    @abstractmethod
    def embed(
        self, inputs: Tensor, scene: Scene, memory: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        """The embeddings Z and the next state. Only the rows in `scene.ends` need be right."""

    def between_layers(self, hidden: Tensor) -> Tensor:
        return dropout(hidden.relu(), self.architecture.dropout, self.training)
