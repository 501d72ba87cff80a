"""One worker's part of the live graph."""

from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.stream.border import SENDER, Border
from eddywatch.stream.distributed.adjacency import WholeShardedGraph
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route, deal
from eddywatch.stream.distributed.shards import owner_of
from eddywatch.stream.distributed.snapshot import ShardBorder
from eddywatch.stream.edges import Edges
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions


class ShardedLiveGraph(LiveGraph):
    """It keeps the accounts that it owns, and every transaction and pair that one of them is in.

    So a transaction between two workers' accounts has a twin, and both keep theirs in one order.
    All workers advance together, each with any part of the window, and all learn all labels.
    """

    _group: Communicator

    def __init__(
        self, window_us: int, device: torch.device, memory: GraphMemory, group: Communicator
    ) -> None:
        super().__init__(window_us, device, memory)
        self._group = group
        self._names = torch.zeros(2, 0, dtype=torch.int64, device=device)  # see `ShardBorder`
        self._dropped = 0

    def restore(self, state: State) -> None:
        super().restore(state)
        self._names, self._dropped = self._names[:, :0], 0
        self._name(self._edges)

    def _receive(
        self, transactions: Transactions, now: int
    ) -> tuple[Transactions, Edges, Tensor, int]:
        """The owner of a payment's key finds its duplicates, and hands it to its accounts'."""
        owners = self._owner(torch.from_numpy(transactions.payment_keys))
        transactions = deal(self._group, transactions, owners)
        transactions, edges, novel_keys, duplicates = super()._receive(transactions, now)

        transactions = deal(self._group, transactions, *self._owner(edges.ends))
        arrived = Edges.of(transactions, now, self._admitted, self._device)
        order = arrived.in_time_order()
        self._name(edges := arrived[order])
        return transactions.take(order.cpu().numpy()), edges, novel_keys, duplicates

    def _live_keys(self) -> Tensor:
        keys = self._edges.payment_keys[self._owns(self._edges.ends[SENDER])]
        return Route.to(self._group, self._owner(keys)).there(keys)

    def _name(self, edges: Edges) -> None:
        """Names the next edges, and learns what their twins are called."""
        first, group = self._dropped + self._names.shape[1], self._group
        positions = torch.arange(first, first + len(edges), device=self._device)
        names = positions * group.size + group.rank
        names = self._with_twins(edges.ends, names.unsqueeze(1) * self._owns(edges.ends).T)
        self._names = torch.cat([self._names, names.T], 1)

    def _drop_before(self, arrival: int) -> None:
        held = len(self._edges)
        super()._drop_before(arrival)
        count = held - len(self._edges)
        self._names, self._dropped = self._names[:, count:], self._dropped + count

    def _owns(self, keys: Tensor) -> Tensor:
        return self._owner(keys) == self._group.rank

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        owners = self._owner(ends)
        other = (owners.sum(0) - self._group.rank).masked_fill_(owners[0] == owners[1], -1)
        route = Route.to(self._group, other, mutual=True)
        return values.index_add(0, route.rows, route.there(values))

    def _connect(self, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        graph, ends = WholeShardedGraph.of_keys(ends, self._group)
        return graph.keys, ends, graph

    def _border(self, graph: Graph, ends: Tensor, is_end: Tensor) -> Border:
        assert isinstance(graph, WholeShardedGraph)
        own = len(graph.nodes)
        route = graph.halos[0].only(is_end[own:])
        route = replace(route, rows=is_end[:own].cumsum(0)[route.rows] - 1)  # among the touched
        return ShardBorder(ends < own, self._names, self._dropped, route)

    def _owner(self, keys: Tensor) -> Tensor:
        return owner_of(keys, self._group.size)
