"""Reconstructs a graph's edges and features from node embeddings, without an N x N matrix."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eddywatch.models.dense import dense, dots, squared_distances
from eddywatch.models.static.base import Detector, Samples, SubgraphBatch, setting
from eddywatch.models.static.layers import each_entry, row_sums
from eddywatch.stream.tensors import locate


@dataclass(frozen=True)
class AdjacencyLogits:
    """The targets' rows of A' as logits: exact where A + I is 1, and sampled where it is 0."""

    part: SubgraphBatch
    linked: Tensor
    """The logit of each entry of A + I."""

    unlinked: Tensor
    """[references, targets]: logits against the reference nodes."""

    apart: Tensor | None
    """For each of those, 0 if the reference is linked to the target, or else 1. None for all 1."""

    def total(
        self, if_linked: Callable[[Tensor], Tensor], if_unlinked: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Each row's sum of a cost of the logit."""
        part, apart, costs = self.part, self.apart, if_unlinked(self.unlinked)
        usual = costs.mean(0) if apart is None else (costs * apart).sum(0) / apart.sum(0).clamp(1)
        strangers = part.graph.population - 1 - part.whole_degrees[: part.targets]
        of_links = row_sums(part.graph, if_linked(self.linked) * part.entry_counts)
        return of_links.addcmul(usual, strangers)

    def squared_error(self) -> Tensor:
        """‖a_i - a'_i‖²."""
        return self.total(lambda z: z.neg().sigmoid().square(), lambda z: z.sigmoid().square())


@dataclass(eq=False, kw_only=True)
class Reconstructor(Detector):
    """The base class of detectors that score a node by its reconstruction error.

        A' = sigmoid(Z Zᵀ + b),  X' = Â Z W
        score_i = (1 - alpha) ‖a_i - a'_i‖ + alpha ‖x_i - x'_i‖

    A subclass gives the embeddings Z. Without the bias b, the mean logit could not go below zero,
    and no sparse graph could be reconstructed.
    """

    width: int = setting(64, 1, 4096)
    layers: int = setting(3, 1, 8)
    alpha: float = setting(0.6, 0.0, 1.0)
    references: int = setting(128, 1, 65_536)
    """How many sampled nodes stand for all of a node's non-neighbours."""

    @property
    def hops(self) -> int:
        return self.layers

    @abstractmethod
    def embed(self, part: SubgraphBatch) -> Tensor:
        """Z for the targets and their neighbours."""

    def forward(self, part: SubgraphBatch) -> Tensor:
        z = part.graph.reach(self.embed(part))
        structure = self._rows(part, z, self.reference_keys, self.reference_z).squared_error()
        features = squared_distances(part.own(), self._decoded(part, z))
        return structure.sqrt().lerp(features.sqrt(), self.alpha)

    def _build(self) -> None:
        self.decoder = nn.Linear(self.width, self.features)
        self.link_bias = nn.Parameter(torch.zeros(()))
        self.reference_keys: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.reference_z: Tensor = nn.Buffer(torch.empty(0, self.width))

    def _prepare(self, samples: Samples) -> None:
        part = next(iter(samples))
        density = (part.whole_degrees[: part.targets].mean() + 1) / (part.graph.population + 1)
        self.link_bias.copy_(density.logit())

    def _settle(self, samples: Samples) -> None:
        part = max(samples, key=lambda part: part.targets)
        self.reference_keys, self.reference_z = self._draw_references(part, self.embed(part))

    def forget_nodes(self) -> None:
        """A reference then counts as a non-neighbour of every node, which it nearly always is."""
        self.reference_keys = self.reference_keys.new_empty(0)

    def _rebuild(self, part: SubgraphBatch) -> tuple[AdjacencyLogits, Tensor]:
        """For training: the rows of A' against fresh references, and ‖x_i - x'_i‖²."""
        z = part.graph.reach(self.embed(part))
        rows = self._rows(part, z, *self._draw_references(part, z))
        return rows, squared_distances(part.own(), self._decoded(part, z))

    def _decoded(self, part: SubgraphBatch, z: Tensor) -> Tensor:
        return dense(part.graph.sum(z), self.decoder.weight, self.decoder.bias)

    def _draw_references(self, part: SubgraphBatch, z: Tensor) -> tuple[Tensor, Tensor]:
        drawn = torch.randperm(part.targets)[: self.references].to(z.device)
        keys, order = part.keys[drawn].sort()
        return keys, z.index_select(0, drawn[order])

    def _rows(
        self, part: SubgraphBatch, z: Tensor, keys: Tensor, references: Tensor
    ) -> AdjacencyLogits:
        linked = each_entry(part.graph, z, dots) + self.link_bias
        unlinked = torch.addmm(self.link_bias, references, z[: part.targets].T)
        return AdjacencyLogits(part, linked, unlinked, _apart(part, keys) if len(keys) else None)


def _apart(part: SubgraphBatch, keys: Tensor) -> Tensor:
    """`AdjacencyLogits.apart` for the references that have these keys, which are in order."""
    graph, (rows, columns) = part.graph, part.graph.entries()
    is_reference, place = locate(keys, part.keys[: graph.within(1)])
    place = graph.reach(place.masked_fill_(~is_reference, len(keys)))
    apart = part.raw.new_ones(len(keys) + 1, part.targets)  # the last row takes all other nodes
    apart.view(-1).index_fill_(0, rows.add(place.index_select(0, columns), alpha=part.targets), 0)
    return apart[:-1]
