"""The models that the DynGCN paper compares itself with, on their libraries' own layers."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch_geometric.nn import GCNConv

from eddywatch.models.dyngcn import Architecture
from eddywatch.models.temporal.classifier import (
    ComparisonModel,
    RecurrentState,
    Scene,
    WeightedEdges,
)
from eddywatch.models.temporal.package import import_temporal


class GCN(ComparisonModel):
    """A static two-layer GCN (Kipf and Welling, 2017), which sees each snapshot by itself.

        Z = ReLU(Â ReLU(Â X W) V)

    Args:
        architecture: Gives the input features, the width and the dropout.

    Example:
        >>> from eddywatch.models.dyngcn import Architecture
        >>> from eddywatch.models.temporal import GCN, Scene
        >>> from eddywatch.models.training.recipe import Recipe
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0)
        >>> (snapshot,) = Recipe(DAY_US, 0, ()).snapshots([Window(0, paid)], labelled=False)
        >>> network = GCN(Architecture(width=8))
        >>> log_odds, memory = network(Scene.of(snapshot), network.start())
        >>> log_odds.shape, memory
        (torch.Size([2]), ())
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.first = GCNConv(len(architecture.inputs), architecture.width, normalize=False)
        self.second = GCNConv(architecture.width, architecture.width, normalize=False)

    def embed(
        self, inputs: Tensor, scene: Scene, memory: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        hidden = self.between_layers(self.first(inputs, *scene.whole))
        return self.second(hidden, *scene.into_ends).relu(), memory


class GCNGRU(ComparisonModel):
    """A GCN layer, then `TGCN` (Zhao et al., 2019): a GRU whose gates read a second GCN layer.

        Z_t = TGCN(Â_t, ReLU(Â_t X_t W), Z_(t-1))

    `TGCN` knows a node by its row, and rows change with every snapshot. So the state holds the
    accounts' keys [nodes] beside Z [nodes, width], and an account keeps its row of Z for as long as
    it has a live edge.

    Args:
        architecture: Gives the input features, the width and the dropout.

    Example:
        >>> from eddywatch.models.dyngcn import Architecture
        >>> from eddywatch.models.temporal import GCNGRU, Scene
        >>> from eddywatch.models.training.recipe import Recipe
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0)
        >>> (snapshot,) = Recipe(DAY_US, 0, ()).snapshots([Window(0, paid)], labelled=False)
        >>> network = GCNGRU(Architecture(width=8))
        >>> log_odds, (keys, z) = network(Scene.of(snapshot), network.start())
        >>> log_odds.shape, z.shape
        (torch.Size([2]), torch.Size([3, 8]))
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.first = GCNConv(len(architecture.inputs), architecture.width, normalize=False)
        self.second = import_temporal().TGCN(architecture.width, architecture.width)
        for convolution in self.second.conv_z, self.second.conv_r, self.second.conv_h:
            convolution.normalize = False  # TGCN does not offer the argument

    def embed(
        self, inputs: Tensor, scene: Scene, memory: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        hidden = self.between_layers(self.first(inputs, *scene.whole))
        states = self.second(
            hidden, *scene.whole, _rows_of(scene.keys, *memory) if memory else None
        )
        return states, RecurrentState((scene.keys, states))


class EvolveGCN(ComparisonModel):
    """EvolveGCN (Pareja et al., 2020): two GCN layers whose weights a GRU evolves.

        W_t = GRU(top_k(H_t), W_(t-1)) in variant H, or GRU(W_(t-1), W_(t-1)) in variant O
        H'_t = ReLU(Â_t H_t W_t)

    Args:
        architecture: Gives the input features, the width and the dropout.
        variant: "H" or "O".
        carried: If true, the weights go on evolving through the stream, as DynGCN's do. If false,
            each snapshot takes one step from the learned W_0, so they cannot drift to a fixed point
            of the GRU.

    Example:
        >>> from eddywatch.models.dyngcn import Architecture
        >>> from eddywatch.models.temporal import EvolveGCN, Scene
        >>> from eddywatch.models.training.recipe import Recipe
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0)
        >>> (snapshot,) = Recipe(DAY_US, 0, ()).snapshots([Window(0, paid)], labelled=False)
        >>> network = EvolveGCN(Architecture(width=8), "O", carried=True)
        >>> log_odds, weights = network(Scene.of(snapshot), network.start())
        >>> log_odds.shape, len(weights)
        (torch.Size([2]), 2)
    """

    def __init__(
        self, architecture: Architecture, variant: Literal["H", "O"], *, carried: bool
    ) -> None:
        super().__init__(architecture)
        self.carried = carried
        # The package's layers give as many columns as they take.
        self.widen = nn.Linear(len(architecture.inputs), architecture.width, bias=False)
        self.first, self.second = (_evolving(variant, architecture.width) for _ in range(2))

    def embed(
        self, inputs: Tensor, scene: Scene, memory: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        first, second = memory or (None, None)
        missing = max(self.architecture.width - len(inputs), 0)  # top-k needs `width` rows
        hidden = self.widen(pad(inputs, (0, 0, 0, missing)))
        hidden, first = _evolve(self.first, first, hidden, scene.whole)
        hidden, second = _evolve(self.second, second, self.between_layers(hidden), scene.into_ends)
        return hidden.relu(), RecurrentState((first, second) if self.carried else ())


def _rows_of(keys: Tensor, known_keys: Tensor, known_rows: Tensor) -> Tensor:
    """The row of each key, or zeros for a new one. `known_keys` ascend."""
    places = torch.searchsorted(known_keys, keys).where(torch.isin(keys, known_keys), -1)
    return pad(known_rows, (0, 0, 1, 0)).index_select(0, places + 1)


def _evolving(variant: Literal["H", "O"], width: int) -> nn.Module:
    package = import_temporal()
    if variant == "H":
        # It pools a share width / num_of_nodes of the rows, which breaks when their number changes.
        # PyG takes a "share" of 1 or more for a count, so this pools `width` rows of any number.
        layer = package.EvolveGCNH(num_of_nodes=1, in_channels=width, normalize=False)
    else:
        layer = package.EvolveGCNO(in_channels=width, normalize=False)
    with torch.no_grad():
        layer.recurrent_layer.bias_ih_l0[width : 2 * width] = 3  # nearly shut, as in DynGCN
    return layer


def _evolve(
    layer: Any, weight: Tensor | None, inputs: Tensor, adjacency: WeightedEdges
) -> tuple[Tensor, Tensor]:
    """Runs a layer one step on from `weight`, or from W_0. Returns its output and new weight.

    The layer would keep that weight in an attribute, outside `state_dict`, where it would leak from
    one epoch to the next and from training into testing. So it is passed in and out instead.
    """
    layer.weight = weight
    try:
        return layer(inputs, *adjacency), layer.weight
    finally:
        layer.reinitialize_weight()
