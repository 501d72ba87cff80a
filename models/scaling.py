"""Standardising features. The graph stores them unscaled, so that it outlasts any model."""

from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.constants import Folding
from eddywatch.stream.features import ACCOUNT_FEATURES, CONSTANT, columns, select

_LEAST_SPREAD = 0.25  # features are logarithms or shares: a rare one must not be blown up

FARTHEST = 1000.0
"""In standard deviations. Anything beyond counts as this far, so that its square stays finite."""


class FeatureScaler(Folding):
    """A z-score, (x - mean) / deviation, for each of a model's features, which it picks by name.

    A feature that never varied in training is ignored from then on.

    Args:
        names: The model's features.
        among: The snapshot's columns.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, names: tuple[str, ...] = ACCOUNT_FEATURES, among: tuple[str, ...] = ACCOUNT_FEATURES
    ) -> None:
        super().__init__()
        self.names, self._among = names, among
        self.register_buffer("mean", torch.zeros(len(names)))
        self.register_buffer("scale", torch.ones(len(names)))

    def fit(self, values: Tensor) -> None:
        """To values [n, among]."""
        values = select(values, self.names, self._among)
        deviation, self.mean = torch.std_mean(values, 0, correction=0)
        self.scale = (deviation > 1e-6) / deviation.clamp(min=_LEAST_SPREAD)
        self.unfold()

    def forward(self, values: Tensor) -> Tensor:
        """From [..., among], to [..., names]."""
        return (select(values, self.names, self._among) - self.mean).mul_(self.scale)

    def inverse(self, scaled: Tensor) -> Tensor:
        """From [..., names], back to [..., among]. The features that it does not read are 0."""
        values = (scaled / self.scale).where(self.scale > 0, 0) + self.mean
        return self._widened(values)

    def matrix(self, names: tuple[str, ...], hidden: tuple[str, ...] = ()) -> Tensor:
        """M [among, names], such that X M is these account features, scaled.

        The constant feature carries the means, and stays 1. So Â X M = S M, and S can be kept
        unscaled. The `hidden` features count as 0 before they are scaled.
        """
        matrix, constant = torch.diag(self.scale), self.names.index(CONSTANT)
        matrix[constant] = -self.mean * self.scale
        matrix[constant, constant] = 1
        if hidden:
            matrix[columns(hidden, self.names)] = 0
        return select(self._widened(matrix.T).T, names, self.names)

    def short_matrix(self, names: tuple[str, ...], hidden: tuple[str, ...] = ()) -> Tensor:
        """`matrix` without the rows of zeros at its end, for as many first columns of X.

        Known fraud comes last, and most models either never saw any or hide it.
        """
        return self.folded(FeatureScaler._short_matrix, names, hidden)

    def _short_matrix(self, names: tuple[str, ...], hidden: tuple[str, ...]) -> Tensor:
        matrix = self.matrix(names, hidden)
        last = max(matrix.any(1).nonzero().flatten().tolist(), default=0)
        return matrix[: last + 1].contiguous()

    def _widened(self, values: Tensor) -> Tensor:
        if self.names == self._among:
            return values
        wide = values.new_zeros(*values.shape[:-1], len(self._among))
        wide[..., columns(self.names, self._among)] = values
        return wide


class Standardiser(nn.Module):
    """A scaler for a PyG graph, whose features have no names and may be in any units.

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
