"""SpecAE: Li, Huang, Li, Du and Zou, CIKM 2019."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.static.base import Detector, Samples, SubgraphBatch, Views, setting
from eddywatch.models.static.layers import perceptron
from eddywatch.models.static.mixture import Mixture, energy
from eddywatch.stream.graph.adjacency import Graph


@dataclass(eq=False, kw_only=True)
class SpecAE(Detector):
    """The energy, under a Gaussian mixture, of what two autoencoders make of a node.

    A plain one finds global anomalies. A graph one, which smooths by (1 - a) H + a Â H going in
    and sharpens by (1 + a) H - a Â H coming out, finds those that are odd in their community.
    Beyond the paper, a third copy is smoothed and sharpened with no weights between: what that
    loses is the node's disagreement with its neighbours, unmixed with what a narrow code loses.
    """

    name = "specae"

    width: int = setting(64, 1, 4096)
    code: int = setting(2, 1, 64)
    components: int = setting(2, 1, 64)
    smoothing: float = setting(1.0, 0.0, 1.0)
    """The share a."""

    energy_weight: float = setting(0.1, 0.0, 1e3)
    collapse_weight: float = setting(0.005, 0.0, 1e3)
    """Of Σ 1 / diag(Σ), which keeps a component from shrinking to a point."""

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, code=4, steps=120, learning_rate=0.01, seed=seed)

    @property
    def hops(self) -> int:
        return 1

    def forward(self, part: SubgraphBatch) -> Tensor:
        return energy(self.describe(part)[0], self.whiten, self.shift, self.peaks)

    def loss(self, part: SubgraphBatch) -> Tensor:
        z, lost = self.describe(part)
        mixture = Mixture.of(z, self.membership(z))
        collapse = mixture.covariances.diagonal(dim1=1, dim2=2).reciprocal().sum().float()
        surprise = energy(z, *mixture.whitening()).mean()
        return lost.mean() + self.energy_weight * surprise + self.collapse_weight * collapse

    def describe(self, part: SubgraphBatch) -> tuple[Tensor, Tensor]:
        """For each target z (two codes, three distances, three cosines) and the squared errors."""
        near, own = part.own(hops=1), part.own()
        blurred = near.lerp(part.smoothed[: len(near)], self.smoothing)
        plain, communal = self.plain_encoder(own), self.graph_encoder(blurred)
        copies = (
            self.plain_decoder(plain),
            self.graph_decoder(self._sharpen(part.graph, communal)),
            self._sharpen(part.graph, blurred),
        )
        distances = torch.stack([(copy - own).norm(dim=1) for copy in copies], dim=1)
        cosines = torch.stack([_cosine(copy, own) for copy in copies], dim=1)
        z = torch.cat([plain, communal[: len(own)], distances / self.usual_size, cosines], dim=1)
        return z, distances[:, :2].square().sum(1)

    def _sharpen(self, graph: Graph, values: Tensor) -> Tensor:
        return values[: graph.within(0)].lerp(graph.propagate(values), -self.smoothing)

    def _build(self) -> None:
        inwards, size = (self.features, self.width, self.code), 2 * self.code + 6
        self.plain_encoder, self.plain_decoder = perceptron(*inwards), perceptron(*inwards[::-1])
        self.graph_encoder, self.graph_decoder = perceptron(*inwards), perceptron(*inwards[::-1])
        self.membership = perceptron(size, self.width, self.components).append(nn.Softmax(dim=1))
        self.usual_size: Tensor = nn.Buffer(torch.ones(()))
        self.whiten: Tensor = nn.Buffer(torch.zeros(self.components * size, size))
        self.shift: Tensor = nn.Buffer(torch.zeros(self.components * size))
        self.peaks: Tensor = nn.Buffer(torch.zeros(self.components))

    def _prepare(self, samples: Samples) -> None:
        self.usual_size = next(iter(samples)).own().norm(dim=1).mean().clamp(min=1e-3)

    def _settle(self, samples: Samples) -> None:
        z = torch.cat([self.describe(part)[0] for part in samples])
        self.whiten, self.shift, self.peaks = Mixture.of(z, self.membership(z)).whitening()


def _cosine(one: Tensor, other: Tensor) -> Tensor:
    return torch.linalg.vecdot(one, other) / (one.norm(dim=1) * other.norm(dim=1)).clamp(min=1e-3)
