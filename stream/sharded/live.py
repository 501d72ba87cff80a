"""One worker's part of the live graph."""

from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.stream.border import SENDER, Border
from eddywatch.stream.edges import Edges
from eddywatch.stream.graph import Graph
from eddywatch.stream.live import LiveGraph
from eddywatch.stream.memory import Memory
from eddywatch.stream.sharded.border import ShardBorder
from eddywatch.stream.sharded.exchange import Route, deal
from eddywatch.stream.sharded.graph import WholeShard
from eddywatch.stream.sharded.group import TorchGroup
from eddywatch.stream.shards import owner_of
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions


class LiveShard(LiveGraph):
    """It keeps the accounts that it owns, and every transaction and pair that one of them is in.

    So a transaction between two workers' accounts has a twin, and both keep theirs in one order.
    All workers advance together, each with any part of the window, and all learn all labels.
    """

    _group: TorchGroup

    def __init__(
        self, window_us: int, device: torch.device, memory: Memory, group: TorchGroup
    ) -> None:
        super().__init__(window_us, device, memory)
        self._group = group
        # A duplicate may name other accounts, so ids have owners of their own.
        self._ids = torch.zeros(2, 0, dtype=torch.int64, device=device)  # each, and its arrival
        self._names, self._dropped = self._ids, 0  # see `ShardBorder`

    def restore(self, state: State) -> None:
        super().restore(state)
        self._names, self._dropped = self._ids[:, :0], 0
        self._name(self._edges)
        at_home = self._edges[self._owns(self._edges.ends[SENDER])]
        route = Route.to(self._group, self._owner(at_home.ids))
        arrival, order = route.there(at_home.arrival).sort()
        self._ids = torch.stack([route.there(at_home.ids)[order], arrival])

    def _receive(self, transactions: Transactions, now: int) -> tuple[Transactions, Edges, int]:
        ids = torch.tensor(transactions["id_key"])
        transactions = deal(self._group, transactions, self._owner(ids))
        arrived = Edges.of(transactions, now, self._admitted, self._device)
        novel = arrived.novel(self._ids[0])
        edges, duplicates = arrived[novel], len(arrived) - len(novel)
        self._ids = torch.cat([self._ids, torch.stack([edges.ids, edges.arrival])], 1)

        transactions = transactions.take(novel.cpu().numpy())
        transactions = deal(self._group, transactions, *self._owner(edges.ends))
        arrived = Edges.of(transactions, now, self._admitted, self._device)
        order = arrived.in_time_order()
        self._name(edges := arrived[order])
        return transactions.take(order.cpu().numpy()), edges, duplicates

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
        self._ids = self._ids[:, int(torch.searchsorted(self._ids[1], arrival)) :]

    def _owns(self, keys: Tensor) -> Tensor:
        return self._owner(keys) == self._group.rank

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        owners = self._owner(ends)
        other = (owners.sum(0) - self._group.rank).masked_fill_(owners[0] == owners[1], -1)
        route = Route.to(self._group, other, mutual=True)
        return values.index_add(0, route.rows, route.there(values))

    def _connect(self, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        graph, ends = WholeShard.of_keys(ends, self._group)
        return graph.keys, ends, graph

    def _border(self, graph: Graph, ends: Tensor, is_end: Tensor) -> Border:
        assert isinstance(graph, WholeShard)
        own = len(graph.nodes)
        route = graph.halos[0].only(is_end[own:])
        route = replace(route, rows=is_end[:own].cumsum(0)[route.rows] - 1)  # among the touched
        return ShardBorder(ends < own, self._names, self._dropped, route)

    def _owner(self, keys: Tensor) -> Tensor:
        return owner_of(keys, self._group.size)
