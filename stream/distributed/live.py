"""One worker's part of the live graph."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.stream.distributed.adjacency import WholeShardedGraph
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route, deal
from eddywatch.stream.distributed.shards import owner_of
from eddywatch.stream.distributed.snapshot import ShardedSnapshot
from eddywatch.stream.edges import SENDER, Edges
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions


class ShardedLiveGraph(LiveGraph):
    """One worker's accounts, and every transaction and pair that one of them is in.

    So a transaction between two workers' accounts has a twin, and both keep theirs in one order.
    All workers advance together, each with any part of the window, and all get all labels.
    """

    def __init__(
        self, window_us: int, device: torch.device, memory: GraphMemory, comm: Communicator
    ) -> None:
        super().__init__(window_us, device, memory)
        self._comm = comm
        self._refs = torch.zeros(2, 0, dtype=torch.int64, device=device)  # see `ShardedSnapshot`
        self._dropped = 0

    def restore(self, state: State) -> None:
        super().restore(state)
        self._refs, self._dropped = self._refs[:, :0], 0
        self._refer_to(self._edges)

    def _receive(
        self, transactions: Transactions, now: int
    ) -> tuple[Transactions, Edges, Tensor, int]:
        """The owner of a payment's key finds its duplicates, and hands it to its accounts'."""
        owners = self._owner(torch.from_numpy(transactions.payment_keys))
        transactions = deal(self._comm, transactions, owners)
        transactions, edges, novel_keys, duplicates = super()._receive(transactions, now)

        transactions = deal(self._comm, transactions, *self._owner(edges.ends))
        arrived = Edges.of(transactions, now, self._admitted, self._device)
        order = arrived.in_time_order()
        self._refer_to(edges := arrived[order])
        return transactions.take(order.cpu().numpy()), edges, novel_keys, duplicates

    def _live_keys(self) -> Tensor:
        keys = self._edges.payment_keys[self._owns(self._edges.ends[SENDER])]
        return Route.to(self._comm, self._owner(keys)).there(keys)

    def _refer_to(self, edges: Edges) -> None:
        """Makes references to the next edges, and learns their twins'."""
        first, comm = self._dropped + self._refs.shape[1], self._comm
        positions = torch.arange(first, first + len(edges), device=self._device)
        refs = positions * comm.size + comm.rank
        refs = self._with_twins(edges.ends, refs.unsqueeze(1) * self._owns(edges.ends).T)
        self._refs = torch.cat([self._refs, refs.T], 1)

    def _drop_before(self, arrival: int) -> None:
        held = len(self._edges)
        super()._drop_before(arrival)
        count = held - len(self._edges)
        self._refs, self._dropped = self._refs[:, count:], self._dropped + count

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

    def _count(self, number: int) -> int:
        return self._comm.count(number)

    def _connected(self, snapshot: Snapshot, is_end: Tensor) -> Snapshot:
        assert isinstance(snapshot.graph, WholeShardedGraph)
        own = len(snapshot.graph.nodes)
        route = snapshot.graph.halos[0].only(is_end[own:])
        return ShardedSnapshot(
            **vars(snapshot),
            comm=self._comm,
            is_owned=snapshot.ends < own,
            references=pad(self._refs, (0, 1), value=-1),
            dropped=self._dropped,
            to_ends=replace(route, rows=is_end[:own].cumsum(0)[route.rows] - 1),
        )

    def _owner(self, keys: Tensor) -> Tensor:
        return owner_of(keys, self._comm.size)
