"""Standardising features, which the graph stores unscaled."""

import torch
from torch import Tensor, nn

_LEAST_SPREAD = 0.25  # features are logarithms or shares: a rare one must not be blown up


class FeatureScaler(nn.Module):
    """(x - mean) / deviation. A column that never varied in training is ignored from then on."""

    mean: Tensor
    scale: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))

    def fit(self, values: Tensor) -> None:
        deviation, self.mean = torch.std_mean(values, 0, correction=0)
        self.scale = (deviation > 1e-6) / deviation.clamp(min=_LEAST_SPREAD)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale

    def matrix(self) -> Tensor:
        """M with X M = the scaled X, where column 0 of X is 1 and stays so. So Â X M = S M."""
        matrix = torch.diag(self.scale)
        matrix[0] = -self.mean * self.scale
        matrix[0, 0] = 1
        return matrix
