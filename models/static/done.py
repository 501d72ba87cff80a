"""DONE: Bandyopadhyay, Lokesh, Vivek and Murty, WSDM 2020."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.static.base import Detector, Samples, SubgraphBatch, Views, setting
from eddywatch.models.static.layers import (
    each_entry,
    neighbour_mean,
    perceptron,
    row_sums,
    whole_degrees,
)
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.keys import mix

TINY = 1e-9


@dataclass(eq=False, kw_only=True)
class Done(Detector):
    """Two autoencoders, on a node's structure row t and on its features x, with codes s and a.

    A node has three errors: structural, ‖t - t'‖² + the mean over neighbours j of ‖s - s_j‖²;
    attribute, the same for x and a; and community, ‖s - a‖². The loss weights each by log(1 / o),
    where o is the node's share of that error, so that outliers teach the least.

    The paper's t is N wide. Here node j's entry goes, with a sign, to a bucket that its key picks.
    """

    name = "done"

    width: int = setting(64, 1, 4096)
    code: int = setting(8, 1, 4096)
    buckets: int = setting(128, 1, 4096)
    walk: int = setting(2, 1, 8)
    """The number of steps of the random walk behind t."""

    restart: float = setting(0.5, 0.0, 1.0)
    """Its chance of going back to the node, before each step."""

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, buckets=16, walk=1, steps=120, learning_rate=0.01, seed=seed)

    @property
    def hops(self) -> int:
        return self.walk + 1

    def forward(self, part: SubgraphBatch) -> Tensor:
        return self.errors(part).mean(1)

    def errors(self, part: SubgraphBatch) -> Tensor:
        """[targets, 3]: structural, attribute and community errors, over their training means."""
        return self._raw_errors(part) / self.usual_errors

    def loss(self, part: SubgraphBatch) -> Tensor:
        errors = self._raw_errors(part)
        floored = errors.detach() + TINY
        outlierness = floored / floored.sum(0)
        return (-outlierness.log() * errors).mean()

    def structure_rows(self, part: SubgraphBatch) -> Tensor:
        """t for the targets and their neighbours: where a walker for each edge ends up."""
        graph = part.graph
        keys = graph.reach(part.keys[: graph.within(self.hops)], self.walk)
        slots = (mix(keys, keys) >> 32) % (2 * self.buckets)
        visits, rows = self.signs.index_select(0, slots), []
        for step in range(self.walk):
            hops = self.walk - step
            visits = neighbour_mean(graph, graph.reach(visits, hops) if step else visits, hops)
            share = (1 - self.restart) ** step * (self.restart if step < self.walk - 1 else 1)
            rows.append(share * visits[: graph.within(1)])
        return sum(rows[1:], rows[0]) * whole_degrees(graph, 1).unsqueeze(1)

    def _build(self) -> None:
        self.structure = Autoencoder(self.buckets, self.width, self.code)
        self.attributes = Autoencoder(self.features, self.width, self.code)
        one_hot = torch.eye(self.buckets)
        self.signs = nn.Buffer(torch.cat([one_hot, -one_hot]))
        self.usual_errors: Tensor = nn.Buffer(torch.ones(3))

    def _settle(self, samples: Samples) -> None:
        errors = torch.cat([self._raw_errors(part) for part in samples])
        self.usual_errors = errors.mean(0).clamp(min=TINY)

    def _raw_errors(self, part: SubgraphBatch) -> Tensor:
        s, structural = self.structure(part.graph, self.structure_rows(part))
        a, attribute = self.attributes(part.graph, part.own(hops=1))
        return torch.stack([structural, attribute, (s - a).square().sum(1)], dim=1)


class Autoencoder(nn.Module):
    """One of DONE's two."""

    def __init__(self, inputs: int, width: int, code: int) -> None:
        super().__init__()
        self.encode = perceptron(inputs, width, code)
        self.decode = perceptron(code, width, inputs)

    def forward(self, graph: Graph, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The targets' codes and errors, from their rows and their neighbours'."""
        codes = self.encode(rows)
        own = codes[: graph.within(0)]
        lost = (rows[: len(own)] - self.decode(own)).square().sum(1)
        reached = graph.reach(codes)
        gaps = each_entry(graph, reached, lambda one, other: (one - other).square().sum(1))
        return own, lost + row_sums(graph, gaps) / graph.degrees().clamp(min=1)
