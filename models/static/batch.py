"""A graph with its nodes' features: what every static detector reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from torch import Tensor

from eddywatch.models.static import checks
from eddywatch.models.static.standardiser import Standardiser
from eddywatch.stream.graph.adjacency import Graph

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True)
class SubgraphBatch:
    """A whole graph, or the part around some targets, which are its first nodes."""

    graph: Graph
    x: Tensor
    """[nodes, features], standardised."""

    smoothed: Tensor
    """These nodes' rows of Â x over the whole graph, so that a first GCN layer costs no hop."""

    keys: Tensor
    """A distinct int64 for each node, the same in every graph that the node is in."""

    y: Tensor | None = None
    """For each target 1 (anomalous), 0 (normal) or -1 (unknown)."""

    held_out: Tensor | None = None
    """For each target, whether its label is kept for validation."""

    @classmethod
    def of(cls, data: "Data", standardise: Standardiser | None = None) -> Self:
        """A whole PyG graph, checked, without its labels. By default it is its own standard."""
        raw = checks.features(data)
        graph = Graph.of(checks.edges(data), len(raw))
        x = (standardise or Standardiser.of(raw))(raw)
        return cls(graph, x, graph.propagate(x), checks.keys(data))

    @property
    def targets(self) -> int:
        """How many there are."""
        return self.graph.within(0)

    def own(self, hops: int = 0) -> Tensor:
        """The features of the nodes within `hops` of a target."""
        return self.x[: self.graph.within(hops)]

    def around(self, targets: Tensor, hops: int, fanout: int | None = None) -> "SubgraphBatch":
        """The part of a whole graph within `hops` of these distinct nodes: see `Graph.around`."""
        graph = self.graph.around(targets, hops, fanout)
        x, smoothed, keys = (
            values.index_select(0, graph.nodes) for values in (self.x, self.smoothed, self.keys)
        )
        y, held_out = (None if each is None else each[targets] for each in (self.y, self.held_out))
        return SubgraphBatch(graph, x, smoothed, keys, y, held_out)


@dataclass(frozen=True)
class SubgraphLoader:
    """Parts of a large graph, each cut when it is needed, so that only one is in memory."""

    whole: SubgraphBatch
    targets: tuple[Tensor, ...]
    hops: int
    fanout: int

    def __len__(self) -> int:
        return len(self.targets)

    def __iter__(self) -> Iterator[SubgraphBatch]:
        return (self.whole.around(targets, self.hops, self.fanout) for targets in self.targets)
