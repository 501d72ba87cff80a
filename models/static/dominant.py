"""DOMINANT: Ding, Li, Bhanushali and Liu, SDM 2019."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from eddywatch.models.static.base import SubgraphBatch, Views
from eddywatch.models.static.layers import convolve, linears, weights_of
from eddywatch.models.static.reconstruction import Reconstructor


@dataclass(eq=False, kw_only=True)
class Dominant(Reconstructor):
    """DOMINANT, a GCN autoencoder: a node is anomalous if it is hard to reconstruct.

    From "Deep Anomaly Detection on Attributed Networks" (Ding, Li, Bhanushali and Liu, 2019).

        Z = GCN(X),  A' = sigmoid(Z Zᵀ + b),  X' = Â Z W
        loss = ((1 - alpha) ‖A + I - A'‖² + alpha ‖X - X'‖²) / nodes
        score_i = (1 - alpha) ‖a_i - a'_i‖ + alpha ‖x_i - x'_i‖

    Args:
        width: The width of each GCN layer, and of Z.
        layers: The number of GCN layers.
        alpha: The weight of the feature error against the structure error, from 0 to 1.
        references: How many sampled nodes stand for all of a node's non-neighbours.
        seed, steps, learning_rate, weight_decay: As in `Detector`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import Dominant
        >>> _ = torch.manual_seed(0)
        >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
        >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
        >>> detector = Dominant(width=8, steps=20).fit(data)
        >>> data.x[7] += 20
        >>> int(detector.score(data).argmax())
        7
    """

    name = "dominant"

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(
            width=16, layers=2, alpha=0.8, references=32, steps=120, learning_rate=0.01, seed=seed
        )

    def embed(self, part: SubgraphBatch) -> Tensor:
        return convolve(part, weights_of(self.encoder), hops=1)

    def loss(self, part: SubgraphBatch) -> Tensor:
        rows, features = self._rebuild(part)
        return rows.squared_error().lerp(features, self.alpha).mean()

    def _build(self) -> None:
        super()._build()
        self.encoder = linears(self.features, *[self.width] * self.layers)
