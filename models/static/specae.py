"""SpecAE: Li, Huang, Li, Du and Zou, CIKM 2019."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.dense import dots, squared_distances
from eddywatch.models.static.base import Detector, Samples, SubgraphBatch, Views, setting
from eddywatch.models.static.layers import Perceptron
from eddywatch.models.static.mixture import Mixture, energy
from eddywatch.stream.graph.adjacency import Graph

_TINY = 1e-24  # a square root has no gradient at 0


@dataclass(eq=False, kw_only=True)
class SpecAE(Detector):
    """SpecAE: a node is anomalous if a Gaussian mixture finds its embedding improbable.

    From "SpecAE: Spectral AutoEncoder for Anomaly Detection in Attributed Networks" (Li, Huang, Li,
    Du and Zou, 2019). A plain autoencoder finds global anomalies. A graph autoencoder smooths its
    input and sharpens its output, and finds nodes that differ from their community. The embedding z
    holds both codes, and each reconstruction's distance and cosine to x.

        smooth(H) = (1 - a) H + a Â H,  sharpen(H) = (1 + a) H - a Â H
        score = -log Σ_k φ_k N(z; μ_k, Σ_k)

    Unlike in the paper, z also describes sharpen(smooth(X)). That has no narrow code to pass
    through, so its error measures only how much a node differs from its neighbours.

    Args:
        width: The width of the hidden layers.
        code: The width of each autoencoder's code.
        components: The number of Gaussians in the mixture.
        smoothing: The share a, from 0 to 1.
        energy_weight: The weight in the loss of the mean score, beside the reconstruction errors.
        collapse_weight: The weight of Σ 1 / diag(Σ_k), which keeps a Gaussian from collapsing.
        seed, steps, learning_rate, weight_decay: As in `Detector`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import SpecAE
        >>> _ = torch.manual_seed(0)
        >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
        >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
        >>> detector = SpecAE(width=8, steps=20).fit(data)
        >>> data.x[7] += 20
        >>> 7 in detector.score(data).topk(3).indices  # smoothing raises its two neighbours too
        True
    """

    name = "specae"

    width: int = setting(64, 1, 4096)
    code: int = setting(2, 1, 64)
    components: int = setting(2, 1, 64)
    smoothing: float = setting(1.0, 0.0, 1.0)
    energy_weight: float = setting(0.1, 0.0, 1e3)
    collapse_weight: float = setting(0.005, 0.0, 1e3)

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
        mixture = self._mixture(z)
        collapse = mixture.covariances.diagonal(dim1=1, dim2=2).reciprocal().sum().float()
        surprise = energy(z, *mixture.whitening()).mean()
        return lost.mean() + self.energy_weight * surprise + self.collapse_weight * collapse

    def describe(self, part: SubgraphBatch) -> tuple[Tensor, Tensor]:
        """Each target's z (two codes, three distances, three cosines) and reconstruction loss."""
        graph, own, near = part.graph, part.own(), part.graph.within(1)
        blurred = part.raw_smoothed[:near]
        if self.smoothing < 1:
            blurred = part.raw[:near].lerp(blurred, self.smoothing)
        plain, communal = self.plain_encoder(own), self.graph_encoder(blurred, part)
        decoded = self.plain_decoder(plain), self.graph_decoder(self._sharpen(graph, communal))
        copies = *decoded, part.scaled(self._sharpen(graph, blurred))
        errors, products, squares = (
            torch.stack([squared_distances(copy, own) for copy in copies]),
            torch.stack([dots(copy, own) for copy in copies]),
            torch.stack([dots(copy, copy) for copy in copies]),
        )
        distances = errors.clamp(min=_TINY).sqrt() / self.usual_size
        cosines = products * (squares * dots(own, own)).clamp(min=1e-6).rsqrt()
        z = torch.cat([plain.T, communal[: len(own)].T, distances, cosines]).T
        return z, errors[: len(decoded)].sum(0)

    def _sharpen(self, graph: Graph, values: Tensor) -> Tensor:
        return values[: graph.within(0)].lerp(graph.propagate(values), -self.smoothing)

    def _build(self) -> None:
        inwards, size = (self.features, self.width, self.code), 2 * self.code + 6
        self.plain_encoder, self.plain_decoder = Perceptron(*inwards), Perceptron(*inwards[::-1])
        self.graph_encoder, self.graph_decoder = Perceptron(*inwards), Perceptron(*inwards[::-1])
        self.membership = Perceptron(size, self.width, self.components)
        self.usual_size: Tensor = nn.Buffer(torch.ones(()))
        self.whiten: Tensor = nn.Buffer(torch.zeros(self.components * size, size))
        self.shift: Tensor = nn.Buffer(torch.zeros(self.components * size))
        self.peaks: Tensor = nn.Buffer(torch.zeros(self.components))

    def _prepare(self, samples: Samples) -> None:
        self.usual_size = next(iter(samples)).own().norm(dim=1).mean().clamp(min=1e-3)

    def _settle(self, samples: Samples) -> None:
        z = torch.cat([self.describe(part)[0] for part in samples])
        self.whiten, self.shift, self.peaks = self._mixture(z).whitening()

    def _mixture(self, z: Tensor) -> Mixture:
        return Mixture.of(z, self.membership(z).softmax(1))
