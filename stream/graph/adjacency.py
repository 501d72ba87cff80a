"""An undirected graph, and the few operations through which all work across nodes goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from eddywatch.stream.tensors import ascending, contains, pick, repeats, spans, which


class CsrRows(NamedTuple):
    """Some rows of a sparse matrix: the length of each, then their entries end to end."""

    counts: Tensor
    columns: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Graph:
    """A normalised adjacency matrix in CSR form, Â = D^(-1/2) (A + I) D^(-1/2), for a whole graph
    or the part around some targets.

    A part numbers its nodes by their distance from the targets, so "the nodes within k hops" is
    always a prefix, and each layer of a network computes only the rows that the next one reads.
    In a whole graph every node is a target. Code written against one gives the same numbers on
    the other, and on a `distributed.adjacency.ShardedGraph`.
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
        _, rows, columns, offsets = rows_of(codes_of(edge_index, edge_index.flip(0)), nodes)
        scale = offsets.diff().rsqrt()
        weights = scale.index_select(0, rows) * scale.index_select(0, columns)
        return cls(offsets, columns, weights, nodes, (population,), population)

    def within(self, hops: int) -> int:
        """The number of nodes within `hops` of a target."""
        return self.sizes[min(hops, len(self.sizes) - 1)]

    def degrees(self, hops: int = 0) -> Tensor:
        """The number of neighbours of each node within `hops`."""
        return self._degrees[: self.within(hops)]

    def entries(self, hops: int = 0) -> tuple[Tensor, Tensor]:
        """Rows and columns of A + I, for the nodes within `hops`."""
        rows = repeats(self.degrees(hops) + 1) if hops else self._targets_rows
        return rows, self.neighbours[: len(rows)]

    def reach(self, values: Tensor, hops: int = 0) -> Tensor:
        """From values for the nodes within one hop more, those that `entries(hops)` index."""
        return values.contiguous()

    def attend(self, logits: Tensor, values: Tensor) -> Tensor:
        """softmax(logits [heads, targets]) @ values [targets, width]."""
        return logits.softmax(1) @ values

    def propagate(self, values: Tensor, hops: int = 0, weights: Tensor | None = None) -> Tensor:
        """Â @ values for the nodes within `hops`, from the values of those within one hop more."""
        return self.sum(self.reach(values, hops), hops, weights)

    def sum(
        self, values: Tensor, hops: int = 0, weights: Tensor | None = None, zeros: int = 0
    ) -> Tensor:
        """The same from values that `reach` gave, after so many rows of `zeros`.

        `weights`, one for each of `entries(hops)`, take the place of Â's own.
        """
        offsets = pad(self.offsets[: self.within(hops) + 1], (zeros, 0))
        end = int(offsets[-1])
        if not end:
            return pad(values[:0], (0, 0, zeros, 0))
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
        seen = torch.zeros_like(self.nodes, dtype=torch.bool).index_fill_(0, targets, True)
        rings, rows = [targets], []
        for _ in range(hops):
            rows.append(self._rows(rings[-1], fanout))
            reached = seen.index_fill(0, rows[-1].columns, True)
            rings.append(which(reached ^ seen))
            seen = reached
        order = torch.cat(rings)
        number = torch.empty_like(self.nodes).scatter_(0, order, self.nodes[: len(order)])
        return Graph(*self._part(rings, rows, number))

    def common_neighbours(self, pairs: Tensor, limit: int) -> Tensor:
        """For pairs [2, P] of a whole graph, how many of the lesser end's first `limit` neighbours
        are the other end's too."""
        first, second = pick(self._degrees, pairs)
        near, far = pairs.where(first <= second, pairs.flip(0))
        return self._shared(near, far, limit)

    @cached_property
    def _degrees(self) -> Tensor:
        return self.offsets.diff() - 1

    @cached_property
    def _targets_rows(self) -> Tensor:
        return repeats(self.degrees() + 1)

    def _shared(self, near: Tensor, far: Tensor, limit: int) -> Tensor:
        pair, third = self._first_neighbours(near, far, limit)
        shared = contains(codes_of(*self.entries()), codes_of(pick(far, pair), third))
        return pair[shared].bincount(minlength=len(near))

    def _first_neighbours(self, near: Tensor, far: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Each near end's, but for the far end: whose each is, and which."""
        counts = pick(self._degrees, near).clamp(max=limit)
        pair, entry = spans(pick(self.offsets, near) + 1, counts)
        third = pick(self.neighbours, entry)
        other = which(third != pick(far, pair))
        return pick(pair, other), pick(third, other)

    def _rows(self, nodes: Tensor, fanout: int | None) -> CsrRows:
        """The length of each of these rows, then their columns and weights end to end."""
        starts = pick(self.offsets, nodes)
        counts = pick(self._degrees, nodes) + 1
        if fanout is None:
            _, entry = spans(starts, counts)
            return CsrRows(counts, pick(self.neighbours, entry), pick(self.weights, entry))
        kept = counts.clamp(max=fanout + 1)
        row, step = spans(torch.zeros_like(starts), kept)
        stride = ((counts - 1) / (kept - 1).clamp(min=1))[row]
        entry = starts[row] + torch.where(step > 0, 1 + ((step - 1) * stride).long(), 0)
        return CsrRows(
            kept, self.neighbours[entry], self.weights[entry] * stride.where(step > 0, 1)
        )

    def _part(
        self, rings: Sequence[Tensor], rows: Sequence[CsrRows], number: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, tuple[int, ...], int]:
        """A part's fields, from its nodes by distance, their rows and everyone's new number."""
        none = self.offsets[:0], self.offsets[:0], self.weights[:0]
        counts, columns, weights = map(torch.cat, zip(none, *rows, strict=True))
        offsets, sizes = pad(counts.cumsum(0), (1, 0)), tuple(accumulate(map(len, rings)))
        return offsets, pick(number, columns), weights, torch.cat([*rings]), sizes, self.population


def codes_of(rows: Tensor, columns: Tensor) -> Tensor:
    """Numbers that sort entries by row, and put each row's own node first."""
    return (rows << 32) | (columns + 1).mul_(rows != columns)


def rows_of(links: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For a run of nodes and their links' codes: the codes of A + I in order and each once, their
    rows and their columns, and where each row starts."""
    codes = ascending(torch.cat([links.flatten(), nodes << 32])).unique_consecutive()
    rows, columns = codes >> 32, (codes & 0xFFFFFFFF) - 1
    starts = which(columns < 0)
    return codes, rows, columns.scatter_(0, starts, nodes), pad(starts, (0, 1), value=len(codes))
