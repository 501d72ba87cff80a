"""The input of every static detector: a graph or a subgraph, with its nodes' features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from torch import Tensor

from eddywatch.models.scaling import Standardiser
from eddywatch.models.static import checks
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True)
class SubgraphBatch:
    """A whole graph, or the subgraph around some target nodes, with its features.

    The targets are the first nodes, as in a batch of PyG's `NeighborLoader`. In a whole graph,
    every node is a target.
    """

    graph: Graph
    x: Tensor
    """[nodes, features], standardised."""

    smoothed: Tensor
    """[nodes, features]: these nodes' rows of Â X in the whole graph. It saves a GCN one hop."""

    keys: Tensor
    """[nodes]: a distinct int64 for each node, the same in every graph that the node is in."""

    y: Tensor | None = None
    """For each target 1 (anomalous), 0 (normal) or -1 (unknown)."""

    held_out: Tensor | None = None
    """For each target, whether its label is kept for validation."""

    @classmethod
    def of(cls, data: "Data", standardise: Standardiser | None = None) -> Self:
        """Checks and converts a whole PyG graph, without its labels.

        Its features are standardised by `standardise`, or else by their own means and deviations.
        """
        raw = checks.features(data)
        graph = Graph.of(checks.edges(data), len(raw))
        x = (standardise or Standardiser.of(raw))(raw)
        return cls(graph, x, graph.propagate(x), checks.keys(data))

    @classmethod
    def of_snapshot(cls, snapshot: Snapshot, part: Graph) -> Self:
        """A part of a snapshot's graph, with all the accounts' features, unscaled."""
        columns = snapshot.features, snapshot.frames.newest, snapshot.keys
        return cls(part, *(each.index_select(0, part.nodes) for each in columns))

    def times(self, matrix: Tensor) -> Self:
        """With its features picked and scaled by a `FeatureScaler.matrix`."""
        return replace(self, x=self.x @ matrix, smoothed=self.smoothed @ matrix)

    @property
    def targets(self) -> int:
        """The number of target nodes."""
        return self.graph.within(0)

    def own(self, hops: int = 0) -> Tensor:
        """The features of the nodes within `hops` of a target."""
        return self.x[: self.graph.within(hops)]

    def around(self, targets: Tensor, hops: int, fanout: int | None = None) -> "SubgraphBatch":
        """Cuts the subgraph around some nodes out of a whole graph.

        Args:
            targets: [targets]. Distinct node numbers, which become the subgraph's first nodes.
            hops: How far from the targets it reaches.
            fanout: The most neighbours to sample for each node. By default all are kept.

        Example:
            >>> import torch
            >>> from torch_geometric.data import Data
            >>> from eddywatch.models.static import SubgraphBatch
            >>> _ = torch.manual_seed(0)
            >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
            >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
            >>> part = SubgraphBatch.of(data).around(torch.tensor([30]), hops=2)
            >>> part.targets, sorted(part.keys.tolist())
            (1, [28, 29, 30, 31, 32])
        """
        graph = self.graph.around(targets, hops, fanout)
        x, smoothed, keys = (
            values.index_select(0, graph.nodes) for values in (self.x, self.smoothed, self.keys)
        )
        y, held_out = (None if each is None else each[targets] for each in (self.y, self.held_out))
        return SubgraphBatch(graph, x, smoothed, keys, y, held_out)


@dataclass(frozen=True)
class SubgraphLoader:
    """A loader of mini-batches from a large graph, which cuts each subgraph when it is needed."""

    whole: SubgraphBatch
    targets: tuple[Tensor, ...]
    hops: int
    fanout: int

    def __len__(self) -> int:
        return len(self.targets)

    def __iter__(self) -> Iterator[SubgraphBatch]:
        return (self.whole.around(targets, self.hops, self.fanout) for targets in self.targets)
