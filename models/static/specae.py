"""SpecAE: Li, Huang, Li, Du and Zou, CIKM 2019."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.static.base import Attributed, Detector, Samples, Views, setting
from eddywatch.models.static.layers import perceptron
from eddywatch.models.static.mixture import Mixture, energy


@dataclass(eq=False, kw_only=True)
class SpecAE(Detector):
    """The energy, under a Gaussian mixture, of what two autoencoders make of a node.

    A plain one finds global anomalies. A graph one, which smooths by (1 - a) H + a Â H going in
    and sharpens by (1 + a) H - a Â H coming out, finds those that are odd in their community.
    """

    name = "specae"

    width: int = setting(64, 1, 4096)
    code: int = setting(4, 1, 64)
    components: int = setting(4, 1, 64)
    smoothing: float = setting(0.5, 0.0, 1.0)
    """The share a."""

    energy_weight: float = setting(0.1, 0.0, 1e3)
    collapse_weight: float = setting(0.005, 0.0, 1e3)
    """Of Σ 1 / diag(Σ), which keeps a component from shrinking to a point."""

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, steps=120, learning_rate=0.01, seed=seed)

    @property
    def hops(self) -> int:
        return 1

    def forward(self, part: Attributed) -> Tensor:
        return energy(self.describe(part)[0], self.whiten, self.shift, self.peaks)

    def loss(self, part: Attributed) -> Tensor:
        z, lost = self.describe(part)
        mixture = Mixture.of(z, self.membership(z))
        collapse = mixture.covariances.diagonal(dim1=1, dim2=2).reciprocal().sum().float()
        surprise = energy(z, *mixture.whitening()).mean()
        return lost.mean() + self.energy_weight * surprise + self.collapse_weight * collapse

    def describe(self, part: Attributed) -> tuple[Tensor, Tensor]:
        """For each target z (both codes, both distances, both cosines) and the squared errors."""
        near, own = part.own(hops=1), part.own()
        plain = self.plain_encoder(own)
        codes = self.graph_encoder(near.lerp(part.smoothed[: len(near)], self.smoothing))
        communal = codes[: len(own)]
        sharpened = communal.lerp(part.graph.propagate(codes), -self.smoothing)
        rebuilt = torch.stack([self.plain_decoder(plain), self.graph_decoder(sharpened)])
        distances, size = (rebuilt - own).norm(dim=2), own.norm(dim=1)
        cosines = torch.linalg.vecdot(rebuilt, own) / (rebuilt.norm(dim=2) * size).clamp(min=1e-3)
        z = torch.cat([plain, communal, (distances / self.usual_size).T, cosines.T], dim=1)
        return z, distances.square().sum(0)

    def _build(self) -> None:
        inwards, size = (self.features, self.width, self.code), 2 * self.code + 4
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
