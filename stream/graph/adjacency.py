"""An undirected graph, and the few operations through which all work across nodes goes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from eddywatch.stream.tensors import LOW_BITS, ascending, contains, pick, repeats, spans, which

_MANY_ENTRIES, _PIECE = 1 << 16, 256
"""On a GPU, rows are summed in pieces of at most `_PIECE` entries, once there are many in all."""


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

    codes: Tensor | None = field(default=None, kw_only=True)
    """A whole graph's entries as `codes_of` gives them, in order."""

    @classmethod
    def of(cls, edge_index: Tensor, population: int) -> Self:
        """A whole graph from edges [2, E], whatever their directions, repeats and self-loops."""
        nodes = torch.arange(population, device=edge_index.device)
        codes, rows, columns, offsets = rows_of(links_of(edge_index), nodes)
        scale = offsets.diff().rsqrt()
        weights = pick(scale, rows).mul_(pick(scale, columns))
        return cls(offsets, columns, weights, nodes, (population,), population, codes=codes)

    def within(self, hops: int) -> int:
        """The number of nodes within `hops` of a target."""
        return self.sizes[min(hops, len(self.sizes) - 1)]

    def degrees(self, hops: int = 0) -> Tensor:
        """The number of neighbours of each node within `hops`."""
        return self._degrees[: self.within(hops)]

    def entries(self, hops: int = 0) -> tuple[Tensor, Tensor]:
        """Rows and columns of A + I, for the nodes within `hops`."""
        count = self.entry_count(hops)
        return self._entry_rows[:count], self.neighbours[:count]

    def entry_count(self, hops: int = 0) -> int:
        """The number of `entries(hops)`."""
        return self._entry_counts[min(hops, len(self._entry_counts) - 1)]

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
        offsets, end = self.offsets[: self.within(hops) + 1], self.entry_count(hops)
        if not end:
            return pad(values[:0], (0, 0, zeros, 0))
        offsets = pad(offsets, (zeros, 0)) if zeros else offsets
        weights = (self.weights[:end] if weights is None else weights).to(values)
        if not values.is_cuda or end < _MANY_ENTRIES:
            return _bags(values, self.neighbours[:end], offsets, weights)
        # A GPU walks each row with one thread for each feature, so all would wait for a hub's.
        if (hops, zeros) not in self._pieces:
            self._pieces[hops, zeros] = _cut(offsets, end)
        pieces, firsts = self._pieces[hops, zeros]
        parts = _bags(values, self.neighbours[:end], pieces, weights)
        return _bags(parts, torch.arange(len(parts), device=parts.device), firsts)

    def around(self, targets: Tensor, hops: int, fanout: int | None = None) -> "Graph":
        """The part of a whole graph within `hops` of these distinct nodes, which come first.

        `fanout` is for training: a node keeps that many evenly spaced neighbours at most, weighted
        to stand for the rest.
        """
        seen = torch.zeros_like(self.nodes, dtype=torch.bool).scatter_(0, targets, True)
        rings, rows = [targets], []
        for _ in range(hops):
            rows.append(self._rows(rings[-1], fanout))
            reached = seen.scatter(0, rows[-1].columns, True)
            rings.append(which(reached ^ seen))
            seen = reached
        order = torch.cat(rings)
        number = torch.empty_like(self.nodes).scatter_(0, order, self.nodes[: len(order)])
        return Graph(*self._part(rings, rows, number))

    def common_neighbours(self, pairs: Tensor, limit: int) -> Tensor:
        """For pairs [2, P] of a whole graph, how many of the lesser end's first `limit` neighbours
        are the other end's too."""
        first, second = pick(self._degrees, pairs).unbind()
        near, far = pairs.where(first <= second, pairs.flip(0)).unbind()
        return self._shared(near, far, limit)

    @cached_property
    def _degrees(self) -> Tensor:
        return self.offsets.diff() - 1

    @cached_property
    def _pieces(self) -> dict[tuple[int, int], tuple[Tensor, Tensor]]:
        return {}

    @cached_property
    def _entry_rows(self) -> Tensor:
        return repeats(self.offsets, len(self.neighbours))

    @cached_property
    def _entry_counts(self) -> list[int]:
        inner = (size for size in self.sizes if size < len(self.offsets) - 1)
        return [*(int(self.offsets[size]) for size in inner), len(self.neighbours)]

    def _shared(self, near: Tensor, far: Tensor, limit: int) -> Tensor:
        assert self.codes is not None
        pair, third = self._first_neighbours(near, limit)
        shared = contains(self.codes, codes_of(pick(far, pair), third))
        return torch.zeros_like(near).scatter_add_(0, pair, shared.long())

    def _first_neighbours(self, nodes: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Those of each of these nodes: whose each is, and which."""
        counts = pick(self._degrees, nodes).clamp_(max=limit)
        owner, entry = spans(pick(self.offsets, nodes).add_(1), counts)
        return owner, pick(self.neighbours, entry)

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


def _bags(
    values: Tensor, entries: Tensor, offsets: Tensor, weights: Tensor | None = None
) -> Tensor:
    """The sums of `values[entries] * weights` between each offset and the next."""
    return embedding_bag(
        entries, values, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def _cut(offsets: Tensor, end: int) -> tuple[Tensor, Tensor]:
    """Rows cut into pieces: the pieces' offsets, and the rows' offsets among the pieces."""
    pieces = ascending(
        torch.cat([offsets, torch.arange(_PIECE, end, _PIECE, device=offsets.device)])
    )
    return pieces, torch.searchsorted(pieces, offsets)


def codes_of(rows: Tensor, columns: Tensor) -> Tensor:
    """Numbers that sort links by row and then by column. A node's entry for itself comes before
    them all, as `row << 32`."""
    return (columns + 1).add_(rows, alpha=1 << 32)


def links_of(ends: Tensor) -> Tensor:
    """The codes [2, E] of edges [2, E] in both directions. A self-loop gives its node's own."""
    columns = ends.flip(0).long().add_(1).mul_(torch.ne(*ends.unbind()))
    return columns.add_(ends, alpha=1 << 32)


def rows_of(links: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For a run of nodes and their links' codes: the codes of A + I in order and each once, their
    rows and their columns, and where each row starts."""
    codes = ascending(torch.cat([links.flatten(), nodes << 32])).unique_consecutive()
    rows, columns = codes >> 32, (codes & LOW_BITS).sub_(1)
    starts = which(columns < 0)
    return codes, rows, columns.scatter_(0, starts, nodes), pad(starts, (0, 1), value=len(codes))
