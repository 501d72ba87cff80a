"""The input of every static detector: a graph or a subgraph, with its nodes' features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from torch import Tensor

from eddywatch.models.dense import dense
from eddywatch.models.scaling import Standardiser
from eddywatch.models.static import checks
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.rows import take_rows

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True)
class SubgraphBatch:
    """A whole graph, or the subgraph around some target nodes, with its features.

    The targets are the first nodes, as in a batch of PyG's `NeighborLoader`. In a whole graph,
    every node is a target.

    A detector reads the standardised features `x`, `own` and `smoothed`. Where it only multiplies
    them by a weight, it saves a pass over all nodes by reading the `raw` ones with `for_raw`.
    """

    graph: Graph
    raw: Tensor
    """[nodes, columns]: X before `scale`."""

    raw_smoothed: Tensor
    """[nodes, columns]: these nodes' rows of Â X in the whole graph. It saves a GCN one hop."""

    keys: Tensor
    """[nodes]: a distinct int64 for each node, the same in every graph that the node is in."""

    y: Tensor | None = None
    """For each target 1 (anomalous), 0 (normal) or -1 (unknown)."""

    held_out: Tensor | None = None
    """For each target, whether its label is kept for validation."""

    scale: Tensor | None = None
    """[columns, features]: the matrix that standardises the raw features, unless they are so."""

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
    def of_snapshot(cls, snapshot: Snapshot, part: Graph, columns: int | None = None) -> Self:
        """A part of a snapshot's graph, with the first so many account features, or with all."""
        shape = len(part.nodes), columns or snapshot.features.shape[1]
        raw, smoothed = (
            take_rows(each, part.nodes, each.new_empty(shape))
            for each in (snapshot.features, snapshot.frames.newest)
        )
        return cls(part, raw, smoothed, snapshot.keys.index_select(0, part.nodes))

    def times(self, scale: Tensor) -> Self:
        """With its features picked and scaled by a `FeatureScaler.short_matrix`."""
        raw, smoothed = (each[:, : len(scale)] for each in (self.raw, self.raw_smoothed))
        return replace(self, raw=raw, raw_smoothed=smoothed, scale=scale)

    @property
    def targets(self) -> int:
        """The number of target nodes."""
        return self.graph.within(0)

    @cached_property
    def x(self) -> Tensor:
        """[nodes, features], standardised."""
        return self.scaled(self.raw)

    @cached_property
    def smoothed(self) -> Tensor:
        """[nodes, features]: Â X, standardised."""
        return self.scaled(self.raw_smoothed)

    def own(self, hops: int = 0) -> Tensor:
        """The standardised features of the nodes within `hops` of a target."""
        return self.x[: self.graph.within(hops)] if hops else self._of_targets

    def scaled(self, raw: Tensor) -> Tensor:
        """Standardises raw features, or any weighted sums of them."""
        return raw if self.scale is None else dense(raw, self.scale.T)

    def for_raw(self, weight: Tensor) -> Tensor:
        """From a weight [outputs, features], to the one that gives the same from raw features."""
        return weight if self.scale is None else weight @ self.scale.T.to(weight.dtype)

    @cached_property
    def whole_degrees(self) -> Tensor:
        """For the nodes within one hop, their degrees in the whole graph, even where a part has
        only a sample of their neighbours."""
        graph = self.graph
        own_weights = graph.weights.index_select(0, graph.offsets[: graph.within(1)])
        return own_weights.reciprocal_().round_().sub_(1)

    @cached_property
    def entry_counts(self) -> Tensor:
        """How many of the whole graph's entries each of the targets' stands for: 1, unless the part
        has only a sample of the neighbours."""
        graph = self.graph
        counts = self.whole_degrees[: self.targets] / graph.degrees()
        counts = counts.index_select(0, graph.entries()[0])
        return counts.index_fill_(0, graph.offsets[: self.targets], 1)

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
        of_nodes = self.raw, self.raw_smoothed, self.keys
        raw, smoothed, keys = (each.index_select(0, graph.nodes) for each in of_nodes)
        y, held_out = (None if each is None else each[targets] for each in (self.y, self.held_out))
        return SubgraphBatch(graph, raw, smoothed, keys, y, held_out, self.scale)

    @cached_property
    def _of_targets(self) -> Tensor:
        return self.scaled(self.raw[: self.targets])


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
