"""Reconstructs a graph's edges and features from node embeddings, without an N x N matrix."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eddywatch.models.static.base import Detector, Samples, SubgraphBatch, setting
from eddywatch.models.static.layers import each_entry, row_sums, whole_degrees
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.tensors import locate


@dataclass(frozen=True)
class AdjacencyLogits:
    """The targets' rows of A' as logits: exact where A + I is 1, and sampled where it is 0."""

    graph: Graph
    linked: Tensor
    """The logit of each entry of A + I."""

    linked_counts: Tensor
    """How many entries each stands for: 1, unless the subgraph has only a sample of neighbours."""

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
        return rest + row_sums(self.graph, costs)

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
        return structure.sqrt().lerp(self._residuals(part, z).norm(dim=1), self.alpha)

    def _build(self) -> None:
        self.decoder = nn.Linear(self.width, self.features)
        self.link_bias = nn.Parameter(torch.zeros(()))
        self.reference_keys: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.reference_z: Tensor = nn.Buffer(torch.empty(0, self.width))

    def _prepare(self, samples: Samples) -> None:
        graph = next(iter(samples)).graph
        density = (whole_degrees(graph).mean() + 1) / (graph.population + 1)
        self.link_bias.copy_(density.logit())

    def _settle(self, samples: Samples) -> None:
        part = max(samples, key=lambda part: part.targets)
        self.reference_keys, self.reference_z = self._draw_references(part, self.embed(part))

    def forget_nodes(self) -> None:
        """A reference then counts as a non-neighbour of every node, which it nearly always is."""
        self.reference_keys = torch.zeros_like(self.reference_keys)

    def _rebuild(self, part: SubgraphBatch) -> tuple[AdjacencyLogits, Tensor]:
        """For training: the rows of A' against fresh references, and X - X'."""
        z = part.graph.reach(self.embed(part))
        return self._rows(part, z, *self._draw_references(part, z)), self._residuals(part, z)

    def _residuals(self, part: SubgraphBatch, z: Tensor) -> Tensor:
        return part.own() - self.decoder(part.graph.sum(z))

    def _draw_references(self, part: SubgraphBatch, z: Tensor) -> tuple[Tensor, Tensor]:
        drawn = torch.randperm(part.targets)[: self.references].to(z.device)
        keys, order = part.keys[drawn].sort()
        return keys, z.index_select(0, drawn[order])

    def _rows(
        self, part: SubgraphBatch, z: Tensor, keys: Tensor, references: Tensor
    ) -> AdjacencyLogits:
        graph, own = part.graph, z[: part.targets]
        rows, columns = graph.entries()
        degrees = whole_degrees(graph)
        linked_counts = (degrees / graph.degrees()).index_select(0, rows)
        linked_counts.index_fill_(0, graph.offsets[: len(own)], 1)

        is_reference, place = locate(keys, part.keys[: graph.within(1)])
        place = graph.reach(place.masked_fill_(~is_reference, len(keys)).int())
        apart = own.new_ones(len(own), len(keys) + 1)  # the last column takes all other nodes
        apart[rows, place.index_select(0, columns)] = 0
        apart = apart[:, :-1]
        apart = apart * ((graph.population - 1 - degrees) / apart.sum(1).clamp_(min=1)).unsqueeze(1)

        linked = each_entry(graph, z, torch.linalg.vecdot) + self.link_bias
        unlinked = torch.addmm(self.link_bias, own, references.T)
        return AdjacencyLogits(graph, linked, linked_counts, unlinked, apart)
