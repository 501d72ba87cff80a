"""The part of a snapshot on which the scores of its new transactions depend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.frames import Frames
from eddywatch.stream.graph.snapshot import Snapshot


@dataclass(frozen=True)
class ReceptiveField:
    """DynGCN's receptive field: the transactions' ends, and their neighbours."""

    elapsed: int
    graph: Graph
    """The ends are its targets."""

    frames: Frames
    """S for the nodes within one hop."""

    features: Tensor
    """X for the targets."""

    ends: Tensor
    """[2, transactions], as places in `for_ends` of the targets."""

    edge_features: Tensor
    profiles: dict[str, Tensor]
    has_targets: bool
    """Anywhere in the whole graph."""

    for_ends: Callable[[Tensor], Tensor] = lambda values: values
    """As in `Snapshot`. Training keeps fields, and must not keep their snapshots with them."""

    @classmethod
    def of(cls, snapshot: Snapshot, affected: Graph | None = None) -> Self:
        """For scoring, `affected` is the graph around the touched accounts."""
        graph = affected or snapshot.graph.around(snapshot.touched, 1)
        field = cls._on(snapshot, graph, snapshot.new_ends, slice(None))
        return replace(field, for_ends=snapshot.for_ends) if affected else field

    @classmethod
    def sampled(cls, snapshot: Snapshot, chosen: Tensor, fanout: int) -> Self:
        """An estimate for training, from some of the new transactions and some neighbours."""
        targets, ends = snapshot.new_ends[:, chosen].unique(return_inverse=True)
        graph = snapshot.graph.around(snapshot.touched[targets], 1, fanout)
        return cls._on(snapshot, graph, ends, chosen)

    @classmethod
    def _on(cls, snapshot: Snapshot, graph: Graph, ends: Tensor, rows: Tensor | slice) -> Self:
        frames = snapshot.frames[graph.nodes[: graph.within(1)]]
        features = snapshot.features.index_select(0, graph.nodes[: graph.within(0)])
        has_targets = bool(snapshot.count(len(features)))
        profiles = {column: each[rows] for column, each in snapshot.profiles.items()}
        of_edges = ends, snapshot.edge_features[rows], profiles
        return cls(snapshot.elapsed, graph, frames, features, *of_edges, has_targets)
