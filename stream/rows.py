"""Gathering rows from a matrix that is larger than the processor's caches."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.compiled import in_place, prefetch

_AHEAD = 24  # rows: about as many as are copied while one comes from memory
_LINE_BYTES = 64


def take_rows(values: Tensor, places: Tensor, out: Tensor) -> Tensor:
    """Fills `out` [places, width] with `values[places, :width]`, without gradients.

    On a CPU it asks for each row before it needs it, which halves `index_select`'s time.
    It does not check the places.
    """
    if values.is_cuda:
        return torch.index_select(values[:, : out.shape[1]], 0, places, out=out)
    _take_rows(values.numpy(), places.numpy(), out.numpy())
    return out


@in_place
def _take_rows(values: NDArray[Any], places: NDArray[Any], out: NDArray[Any]) -> None:
    width = out.shape[1]
    last_byte = width * values.itemsize - 1
    for at in range(len(places)):
        if at + _AHEAD < len(places):
            start = values.ctypes.data + places[at + _AHEAD] * values.strides[0]
            prefetch(start)
            prefetch(start + min(_LINE_BYTES, last_byte))
            prefetch(start + last_byte)
        row = np.uint64(places[at])  # unsigned, so that Numba need not look for a negative index
        for column in range(np.uint64(width)):
            out[at, column] = values[row, column]
