"""One worker's part of the live graph."""

from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.stream.distributed.adjacency import WholeShardedGraph
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route
from eddywatch.stream.distributed.shards import owner_of
from eddywatch.stream.distributed.snapshot import ShardedSnapshot
from eddywatch.stream.edges import Edges
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import which


class ShardedLiveGraph(LiveGraph):
    """One worker's accounts, and every transaction that one of them is in.

    So a transaction between two workers' accounts has a twin, and both keep theirs in one order.
    All workers advance together. Each is given the whole window, and keeps its own part.
    """

    def __init__(self, window_us: int, device: torch.device, comm: Communicator) -> None:
        super().__init__(window_us, device)
        self._comm = comm

    def _own_rows(self, edges: Edges) -> Tensor:
        return which(self._owns(edges.ends).any(0))

    def _owns(self, keys: Tensor) -> Tensor:
        return self._owner(keys) == self._comm.rank

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        owners = self._owner(ends)
        other = (owners.sum(0) - self._comm.rank).masked_fill_(owners[0] == owners[1], -1)
        route = Route.to(self._comm, other, mutual=True)
        return values.index_add(0, route.rows, route.there(values))

    def _connect(self, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        graph, ends = WholeShardedGraph.of_keys(ends, self._comm)
        return graph.keys, ends, graph

    def _connected(self, snapshot: Snapshot, is_end: Tensor) -> Snapshot:
        assert isinstance(snapshot.graph, WholeShardedGraph)
        own = len(snapshot.graph.nodes)
        route = snapshot.graph.halos[0].only(is_end[own:])
        to_ends = replace(route, rows=is_end[:own].cumsum(0)[route.rows] - 1)
        return ShardedSnapshot(**vars(snapshot), comm=self._comm, to_ends=to_ends)

    def _owner(self, keys: Tensor) -> Tensor:
        return owner_of(keys, self._comm.size)
