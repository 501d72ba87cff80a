"""Matrix products for tall, narrow matrices: a row for each of many nodes, and a few columns."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from eddywatch.models.constants import constant

_TILE = 16


def dense(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weightᵀ + bias.

    MKL takes up to three times as long over a row of under two tiles that is not one whole tile.
    Such a result is laid out column by column, which also makes sums across it quicker.
    """
    if (width := weight.shape[0]) == _TILE or width >= 2 * _TILE:
        return linear(rows, weight, bias)
    return (weight @ rows.T if bias is None else torch.addmm(bias[:, None], weight, rows.T)).T


def dots(one: Tensor, other: Tensor) -> Tensor:
    """The dot product of each pair of rows. `sum(1)` takes twice as long over short rows."""
    return (one * other) @ constant((1,) * one.shape[1], one.device, one.dtype)


def squared_distances(one: Tensor, other: Tensor) -> Tensor:
    """‖one - other‖² for each pair of rows."""
    return dots(gaps := one - other, gaps)
