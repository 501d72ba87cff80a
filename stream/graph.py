"""An undirected graph, and the few operations through which all work across nodes goes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from eddywatch.stream.arrays import ascending, contains, spans


@dataclass(frozen=True)
class Graph:
    """Â = D^(-1/2) (A + I) D^(-1/2) by rows, for a whole graph or the part around some targets.

    A part numbers its nodes by their distance from the targets, so "the nodes within k hops" is
    always a prefix, and each layer of a network computes only the rows that the next one reads.
    In a whole graph every node is a target. Code written against one gives the same numbers on
    the other.
    """

    offsets: Tensor
    """Row i is the entries `offsets[i]:offsets[i + 1]`: the node itself, then its neighbours."""

    neighbours: Tensor
    """Each entry's column."""

    weights: Tensor
    """Each entry's value in Â."""

    nodes: Tensor
    """Each node's number in the whole graph."""

    sizes: tuple[int, ...]
    """How many nodes lie within 0, 1, 2... hops. The outermost have no rows."""

    population: int
    """The number of nodes in the whole graph."""

    @classmethod
    def of(cls, edge_index: Tensor, population: int) -> Self:
        """A whole graph from edges [2, E], whatever their directions, repeats and self-loops."""
        nodes = torch.arange(population, device=edge_index.device)
        both_ways = _codes(edge_index, edge_index.flip(0)).flatten()
        codes = ascending(torch.cat([both_ways, nodes << 32])).unique_consecutive()
        rows, columns = codes >> 32, (codes & 0xFFFFFFFF) - 1
        counts = rows.bincount(minlength=population)
        offsets = pad(counts.cumsum(0), (1, 0))
        columns[offsets[:-1]] = nodes
        scale = counts.rsqrt()
        weights = scale.index_select(0, rows) * scale.index_select(0, columns)
        return cls(offsets, columns, weights, nodes, (population,), population)

    def within(self, hops: int) -> int:
        """The number of nodes within `hops` of a target."""
        return self.sizes[min(hops, len(self.sizes) - 1)]

    def degrees(self, hops: int = 0) -> Tensor:
        """The number of neighbours of each node within `hops`."""
        return self.offsets[: self.within(hops) + 1].diff() - 1

    def entries(self, hops: int = 0) -> Tensor:
        """Rows and columns [2, entries] of A + I, for the nodes within `hops`."""
        rows = torch.repeat_interleave(self.degrees(hops) + 1)
        return torch.stack([rows, self.neighbours[: len(rows)]])

    def propagate(self, values: Tensor, hops: int = 0, weights: Tensor | None = None) -> Tensor:
        """Â @ values for the nodes within `hops`, from the values of those within one hop more.

        `weights`, one for each of `entries(hops)`, take the place of Â's own.
        """
        offsets = self.offsets[: self.within(hops) + 1]
        end = int(offsets[-1])
        if not end:
            return values[:0]
        return embedding_bag(
            self.neighbours[:end],
            values,
            offsets,
            mode="sum",
            per_sample_weights=(self.weights[:end] if weights is None else weights).to(values),
            include_last_offset=True,
        )

    def around(self, targets: Tensor, hops: int, fanout: int | None = None) -> "Graph":
        """The part of a whole graph within `hops` of these distinct nodes, which come first.

        `fanout` is for training: a node keeps that many evenly spaced neighbours at most, weighted
        to stand for the rest.
        """
        number = torch.full_like(self.nodes, -1)
        number[targets] = torch.arange(len(targets), device=targets.device)
        rings, sizes = [targets], [len(targets)]
        counts, columns, weights = [targets[:0]], [targets[:0]], [self.weights[:0]]
        for _ in range(hops):
            count, found, weight = self._rows(rings[-1], fanout)
            reached = torch.zeros_like(number, dtype=torch.bool).index_fill_(0, found, True)
            ring = (reached & (number < 0)).nonzero().flatten()
            number[ring] = torch.arange(sizes[-1], sizes[-1] + len(ring), device=ring.device)
            rings.append(ring)
            sizes.append(sizes[-1] + len(ring))
            counts.append(count)
            columns.append(number.index_select(0, found))
            weights.append(weight)
        offsets = pad(torch.cat(counts).cumsum(0), (1, 0))
        parts = torch.cat(columns), torch.cat(weights), torch.cat(rings)
        return Graph(offsets, *parts, tuple(sizes), self.population)

    def common_neighbours(self, pairs: Tensor, limit: int) -> Tensor:
        """For pairs [2, P] of a whole graph, how many of the lesser end's first `limit` neighbours
        are the other end's too."""
        degree, lesser = self.degrees()[pairs].min(0)
        near, far = torch.where(lesser == 0, pairs, pairs.flip(0))
        pair, entry = spans(self.offsets[near] + 1, degree.clamp(max=limit))
        third, far = self.neighbours[entry], far[pair]
        shared = contains(_codes(*self.entries()), _codes(far, third)) & (third != far)
        return pair[shared].bincount(minlength=len(near))

    def _rows(self, nodes: Tensor, fanout: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """The length of each of these rows, then their columns and weights end to end."""
        starts = self.offsets[nodes]
        counts = self.offsets[nodes + 1] - starts
        if fanout is None:
            _, entry = spans(starts, counts)
            return counts, self.neighbours[entry], self.weights[entry]
        kept = counts.clamp(max=fanout + 1)
        row, step = spans(torch.zeros_like(starts), kept)
        stride = ((counts - 1) / (kept - 1).clamp(min=1))[row]
        entry = starts[row] + torch.where(step > 0, 1 + ((step - 1) * stride).long(), 0)
        return kept, self.neighbours[entry], self.weights[entry] * stride.where(step > 0, 1)


def _codes(rows: Tensor, columns: Tensor) -> Tensor:
    """Numbers that sort entries by row, and put each row's own node first."""
    return (rows << 32) | torch.where(rows == columns, 0, columns + 1)
