"""The part of a snapshot on which the scores of its new transactions depend."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from eddywatch.stream.border import Border
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.frames import Frames
from eddywatch.stream.graph.snapshot import Snapshot


@dataclass(frozen=True)
class ReceptiveField:
    """DynGCN's receptive field: the transactions' ends, and their neighbours."""

    elapsed: int
    border: Border
    graph: Graph
    """The ends are its targets."""

    frames: Frames
    """S for the nodes within one hop."""

    features: Tensor
    """X for the targets."""

    ends: Tensor
    """[2, transactions], as positions in `border.at_ends` of the targets."""

    edge_features: Tensor

    @classmethod
    def of(cls, snapshot: Snapshot, affected: Graph | None = None) -> Self:
        """`affected` is the graph around the touched accounts, where it is already at hand."""
        graph = affected or snapshot.graph.around(snapshot.touched, 1)
        return cls._on(snapshot, graph, snapshot.new_ends, snapshot.edge_features)

    @classmethod
    def sampled(cls, snapshot: Snapshot, chosen: Tensor, fanout: int) -> Self:
        """An estimate for training, from some of the new transactions and some neighbours."""
        targets, ends = snapshot.new_ends[:, chosen].unique(return_inverse=True)
        graph = snapshot.graph.around(snapshot.touched[targets], 1, fanout)
        return cls._on(snapshot, graph, ends, snapshot.edge_features[chosen])

    @classmethod
    def _on(cls, snapshot: Snapshot, graph: Graph, ends: Tensor, edge_features: Tensor) -> Self:
        frames = snapshot.frames[graph.nodes[: graph.within(1)]]
        features = snapshot.features.index_select(0, graph.nodes[: graph.within(0)])
        return cls(snapshot.elapsed, snapshot.border, graph, frames, features, ends, edge_features)
