"""Rebuilding a graph's edges and features from node embeddings, without an N x N matrix."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eddywatch.models.static.base import Attributed, Detector, Samples, setting
from eddywatch.models.static.layers import whole_degrees
from eddywatch.stream.arrays import locate

PAIRS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Rows:
    """The targets' rows of A' as logits: exact where A + I is 1, and sampled where it is 0."""

    offsets: Tensor
    """Where each row starts among the entries of A + I."""

    linked: Tensor
    """Each entry's logit."""

    linked_counts: Tensor
    """How many entries it stands for: 1, unless the part holds a sample of the neighbours."""

    unlinked: Tensor
    """[targets, references]: logits against the reference nodes."""

    unlinked_counts: Tensor
    """How many non-neighbours each stands for: none, if the reference is linked to the target."""

    def total(
        self, if_linked: Callable[[Tensor], Tensor], if_unlinked: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Each row's sum of a cost of the logit."""
        rest = (if_unlinked(self.unlinked) * self.unlinked_counts).sum(1)
        costs = if_linked(self.linked) * self.linked_counts
        return rest + torch.segment_reduce(costs, "sum", offsets=self.offsets, unsafe=True)

    def squared_error(self) -> Tensor:
        """‖a_i - a'_i‖²."""
        return self.total(lambda z: z.neg().sigmoid().square(), lambda z: z.sigmoid().square())


@dataclass(eq=False, kw_only=True)
class Reconstructor(Detector):
    """From embeddings Z, A' = sigmoid(Z Zᵀ + b) and X' = Â Z W.

    Score = (1 - alpha) ‖a_i - a'_i‖ + alpha ‖x_i - x'_i‖. Without the bias b, the mean logit could
    not go below zero, and no sparse graph could be rebuilt.
    """

    width: int = setting(64, 1, 4096)
    layers: int = setting(3, 1, 8)
    alpha: float = setting(0.8, 0.0, 1.0)
    references: int = setting(128, 1, 65_536)
    """How many nodes stand for all the non-neighbours."""

    @property
    def hops(self) -> int:
        return self.layers

    @abstractmethod
    def embed(self, part: Attributed) -> Tensor:
        """Z for the targets and their neighbours."""

    def forward(self, part: Attributed) -> Tensor:
        z = self.embed(part)
        structure = self._rows(part, z, self.reference_keys, self.reference_z).squared_error()
        return structure.sqrt().lerp(self._residuals(part, z).norm(dim=1), self.alpha)

    def _build(self) -> None:
        self.decoder = nn.Linear(self.width, self.features)
        self.link_bias = nn.Parameter(torch.zeros(()))
        self.reference_keys = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.reference_z = nn.Buffer(torch.empty(0, self.width))

    def _prepare(self, samples: Samples) -> None:
        graph = next(iter(samples)).graph
        density = (whole_degrees(graph).mean() + 1) / (graph.population + 1)
        self.link_bias.copy_(density.logit())

    def _settle(self, samples: Samples) -> None:
        part = max(samples, key=lambda part: part.targets)
        self.reference_keys, self.reference_z = self._draw_references(part, self.embed(part))

    def _rebuild(self, part: Attributed) -> tuple[Rows, Tensor]:
        """For training: the rows of A' against fresh references, and X - X'."""
        z = self.embed(part)
        return self._rows(part, z, *self._draw_references(part, z)), self._residuals(part, z)

    def _residuals(self, part: Attributed, z: Tensor) -> Tensor:
        return part.own() - self.decoder(part.graph.propagate(z))

    def _draw_references(self, part: Attributed, z: Tensor) -> tuple[Tensor, Tensor]:
        drawn = torch.randperm(part.targets)[: self.references].to(z.device)
        keys, order = part.keys[drawn].sort()
        return keys, z.index_select(0, drawn[order])

    def _rows(self, part: Attributed, z: Tensor, keys: Tensor, references: Tensor) -> Rows:
        graph, own = part.graph, z[: part.targets]
        offsets, (rows, columns) = graph.offsets[: part.targets + 1], graph.entries()
        degrees = whole_degrees(graph)
        linked_counts = (degrees / graph.degrees()).index_select(0, rows)
        linked_counts.index_fill_(0, offsets[:-1], 1)

        is_reference, place = locate(keys, part.keys[: len(z)])
        hits = is_reference.index_select(0, columns).nonzero().flatten()
        apart = own.new_ones(len(own), len(keys))
        apart[rows[hits], place[columns[hits]]] = 0
        apart *= ((graph.population - 1 - degrees) / apart.sum(1).clamp_(min=1)).unsqueeze(1)

        linked = _dots(own, rows, z, columns) + self.link_bias
        unlinked = torch.addmm(self.link_bias, own, references.T)
        return Rows(offsets, linked, linked_counts, unlinked, apart)


def _dots(left: Tensor, rows: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """left[rows] · right[columns], in pieces that fit a CPU's cache or a GPU's memory."""
    size = PAIRS_AT_ONCE << 7 if left.is_cuda or left.requires_grad else PAIRS_AT_ONCE
    pieces = zip(rows.split(size), columns.split(size), strict=True)
    return torch.cat(
        [(left.index_select(0, i) * right.index_select(0, j)).sum(1) for i, j in pieces]
    )
