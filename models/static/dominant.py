"""DOMINANT: Ding, Li, Bhanushali and Liu, SDM 2019."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from eddywatch.models.static.base import SubgraphBatch, Views
from eddywatch.models.static.layers import convolve, linears, weights_of
from eddywatch.models.static.reconstruction import Reconstructor


@dataclass(eq=False, kw_only=True)
class Dominant(Reconstructor):
    """A GCN autoencoder: a node is odd if its edges or its features are hard to rebuild.

    Z = GCN(X), and the loss is (1 - alpha) ‖A - A'‖² + alpha ‖X - X'‖², over the number of nodes.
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
        rows, residuals = self._rebuild(part)
        return rows.squared_error().lerp(residuals.square().sum(1), self.alpha).mean()

    def _build(self) -> None:
        super()._build()
        self.encoder = linears(self.features, *[self.width] * self.layers)
