"""One worker's part of the live graph."""

from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.stream.distributed.adjacency import WholeShardedGraph
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route
from eddywatch.stream.distributed.shards import owner_of, runs_of
from eddywatch.stream.distributed.snapshot import ShardedSnapshot
from eddywatch.stream.edges import SENDER
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import pick, which


class ShardedLiveGraph(LiveGraph):
    """One worker's accounts, and every transaction that one of them is in.

    So a transaction between two workers' accounts has a twin, and both keep theirs in one order.
    All workers advance together. Each is given the whole window, and keeps its own part.
    """

    def __init__(self, window_us: int, device: torch.device, comm: Communicator) -> None:
        super().__init__(window_us, device)
        self._comm = comm

    def _own_part(self, window: ClosedWindow) -> ClosedWindow:
        return window[which((self._owner(window.ends) == self._comm.rank).any(0))]

    def _own(self, keys: Tensor) -> slice:
        return slice(*runs_of(keys, self._comm.size)[self._comm.rank :][:2])

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        owners = self._owner(ends)
        other = (owners.sum(0) - self._comm.rank).masked_fill_(owners[0] == owners[1], -1)
        route = Route.to(self._comm, other, mutual=True)
        return values.index_add(0, route.rows, route.there(values))

    def _connect(self, keys: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        graph, ends = WholeShardedGraph.of_keys(keys, ends, self._comm)
        return graph.keys, ends, graph

    def _divided(self, snapshot: Snapshot) -> Snapshot:
        assert isinstance(snapshot.graph, WholeShardedGraph)
        own, latest = len(snapshot.graph.nodes), snapshot.ends.index_select(1, snapshot.new)
        at_home = which(latest[SENDER] < own)
        new_ends = latest.index_select(1, at_home)
        # Our own accounts in any new transaction, and others' in those that are scored here.
        is_end = torch.zeros_like(snapshot.keys, dtype=torch.bool)
        is_end.scatter_(0, snapshot.touched, True)[own:] = False
        places = is_end.scatter_(0, new_ends.flatten(), True).cumsum(0).sub_(1)
        route = snapshot.graph.halos[0].only(is_end[own:])
        ours = replace(
            snapshot,
            new=pick(snapshot.new, at_home),
            window_rows=pick(snapshot.window_rows, at_home),
            touched=which(is_end[:own]),
            new_ends=pick(places, new_ends),
            edge_features=snapshot.edge_features.index_select(0, at_home),
            profiles={c: each.index_select(0, at_home) for c, each in snapshot.profiles.items()},
        )
        to_ends = replace(route, rows=pick(places, route.rows))
        return ShardedSnapshot(**vars(ours), comm=self._comm, to_ends=to_ends)

    def _owner(self, keys: Tensor) -> Tensor:
        return owner_of(keys, self._comm.size)
