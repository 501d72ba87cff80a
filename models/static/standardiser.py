"""Standardising a graph's features."""

from typing import Self

import torch
from torch import Tensor, nn

FARTHEST = 1000.0
"""In standard deviations. Anything beyond counts as this far, so that its square stays finite."""


class Standardiser(nn.Module):
    """Centres each column and divides it by its standard deviation. Until fitted, by 0 and 1.

    The deviation is taken over the entries that differ from the column's median. Over all entries
    of a sparse column it would measure how rare they are, and the rarest would drown all else.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(features, dtype=torch.float64))

    @classmethod
    def of(cls, x: Tensor) -> Self:
        """Fitted to x [nodes, features]."""
        standardise, x = cls(x.shape[1]), x.double()
        differing = (x != x.median(0).values).double().mean(0)
        spread = (x.var(0, correction=0) / differing).sqrt().where(differing > 0, 1)
        standardise.centre, standardise.spread = x.mean(0), spread.clamp(min=1e-100)
        return standardise

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre).div_(self.spread).clamp_(-FARTHEST, FARTHEST).float()
