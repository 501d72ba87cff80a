"""One worker's rows of the graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route
from eddywatch.stream.distributed.shards import owner_of, runs_of
from eddywatch.stream.graph.adjacency import Graph, codes_of, links_of, rows_of
from eddywatch.stream.tensors import contains, locate, pick, which


@dataclass(frozen=True)
class ShardedGraph(Graph):
    """A graph whose nodes are the accounts that this worker owns, so each is computed once.

    Their neighbours elsewhere are ghosts: columns without rows, numbered after all the nodes.
    """

    halos: tuple[Route, ...]
    """What brings the ghosts' values from their owners: those 1 hop from a target, then 2..."""

    def reach(self, values: Tensor, hops: int = 0) -> Tensor:
        halos = self.halos[: hops + 1]
        sizes = [len(self.nodes), *(sum(halo.received) for halo in halos)]
        reached = values.new_empty(sum(sizes), *values.shape[1:])
        reached[: len(values)] = values
        for halo, ghosts in zip(halos, reached.split(sizes)[1:], strict=True):
            halo.there(reached, ghosts)
        return reached

    def attend(self, logits: Tensor, values: Tensor) -> Tensor:
        comm = self.halos[0].comm
        # A softmax over all workers' rows is one over theirs, each weighted by its sum.
        parts = values.new_zeros(comm.size, len(logits), 1 + values.shape[1])
        if len(values):
            weights = logits.softmax(1)
            parts[comm.rank, :, 0] = logits.amax(1) - weights.amax(1).log()
            parts[comm.rank, :, 1:] = weights @ values
        else:
            parts[comm.rank, :, 0] = -torch.inf
        parts = comm.sum(parts)
        return (parts[..., :1].softmax(0) * parts[..., 1:]).sum(0)


@dataclass(frozen=True)
class WholeShardedGraph(ShardedGraph):
    """A `ShardedGraph` with a row for every live account that this worker owns."""

    keys: Tensor
    """Of its nodes, then of its ghosts."""

    counts: Tensor
    """The length of each one's row, wherever that is."""

    ordered_keys: Tensor
    """The same in order. Its `codes` number nodes and ghosts by their place among these."""

    @classmethod
    def of_keys(cls, ordered: Tensor, ends: Tensor, comm: Communicator) -> tuple[Self, Tensor]:
        """From edges [2, E] between places among `ordered` keys, each with an end of ours. Also
        gives the edges by its own numbers."""
        bounds = runs_of(ordered, comm.size)
        first, last = bounds[comm.rank : comm.rank + 2]
        places = torch.arange(len(ordered), device=ends.device)
        nodes = places[: last - first]
        number = torch.cat([places[:first] + len(nodes), nodes, places[last:]])
        keys = torch.cat([ordered[first:last], ordered[:first], ordered[last:]])

        ghosts = [stop - start for start, stop in pairwise(bounds)]
        ghosts[comm.rank] = 0
        lent = comm.counts(ghosts)
        asked = comm.all_to_all(keys[len(nodes) :], ghosts, lent)
        halo = Route(comm, torch.searchsorted(keys[: len(nodes)], asked), lent, ghosts)

        # In the order of the keys, a row sums its neighbours just as a worker alone would.
        links = pick(links_of(ends).flatten(), which((ends >= first) & (ends < last)))
        codes, rows, columns, offsets = rows_of(links, places[first:last])
        columns, counts = pick(number, columns), offsets.diff().int()
        counts = torch.cat([counts, halo.there(counts)])
        scale = counts.rsqrt()
        weights = pick(scale, rows.sub_(first)) * pick(scale, columns)
        as_graph = offsets, columns, weights, nodes, (len(nodes),), comm.count(len(nodes))
        graph = cls(*as_graph, (halo,), keys, counts, ordered, codes=codes)
        return graph, pick(number, ends.flatten()).view(2, -1)

    def around(self, targets: Tensor, hops: int, fanout: int | None = None) -> Graph:
        """Around the targets of all workers: a node is also reached through its ghosts."""
        (halo,), own = self.halos, len(self.nodes)
        seen = torch.zeros_like(self.keys, dtype=torch.bool).index_fill_(0, targets, True)
        rings, ghosts, halos, rows = [targets], [], [], []
        for _ in range(hops):
            rows.append(self._rows(rings[-1], fanout))
            reached = torch.zeros_like(seen).index_fill_(0, rows[-1].columns, True) & ~seen
            halos.append(halo.only(reached[own:]))
            reached = reached.index_fill_(0, halos[-1].rows, True) & ~seen
            seen |= reached
            rings.append(which(reached[:own]))
            ghosts.append(which(reached[own:]) + own)
        number = torch.empty_like(self.keys)
        order = torch.cat([*rings, *ghosts])
        number[order] = torch.arange(len(order), device=order.device)
        routes = (replace(each, rows=number.index_select(0, each.rows)) for each in halos)
        return ShardedGraph(*self._part(rings, rows, number), tuple(routes))

    @cached_property
    def _degrees(self) -> Tensor:
        return self.counts.long() - 1

    def _shared(self, near: Tensor, far: Tensor, limit: int) -> Tensor:
        """Zero where `near` is not ours."""
        assert self.codes is not None
        comm, ours = self.halos[0].comm, which(near < len(self.nodes))
        pair, third = self._first_neighbours(near[ours], limit)
        other = which(third != far[ours][pair])  # the far end itself is not worth a question
        pair, third = pick(pair, other), pick(third, other)
        asked = self.keys[torch.stack([far[ours][pair], third], 1)]
        route = Route.to(comm, owner_of(asked[:, 0], comm.size))
        known, places = locate(self.ordered_keys, route.there(asked).T.contiguous())
        linked = route.back(known.all(0) & contains(self.codes, codes_of(*places)))
        return ours[pair[route.rows[linked]]].bincount(minlength=len(near))
