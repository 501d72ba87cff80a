"""Standardising a graph's features."""

from typing import Self

import torch
from torch import Tensor, nn

FARTHEST = 1000.0
"""In standard deviations. Anything beyond counts as this far, so that its square stays finite."""


class Standardiser(nn.Module):
    """Centres each column and divides it by its standard deviation. Until fitted, by 0 and 1.

    A column of at most two values is divided by their gap instead. Its deviation measures only
    how rare the flag is, and dividing by that would let the rarest flags drown all else.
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
        low, high = x.aminmax(dim=0)
        is_flag = ((x == low) | (x == high)).all(0)
        spread = torch.where(is_flag, high - low, x.std(0, correction=0))
        standardise.centre, standardise.spread = x.mean(0), spread.where(spread > 0, 1)
        return standardise

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre).div_(self.spread).clamp_(-FARTHEST, FARTHEST).float()
