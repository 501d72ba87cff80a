"""The first layer and the TCN in C, where `avx512.c` was compiled and the processor can run it."""

import ctypes
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from eddywatch.models.dyngcn.tcn import TCN
from eddywatch.stream.graph.frames import Frames

_WIDTH = 64


def can_run(weights: Tensor) -> bool:
    """It has one width and one precision, and gives no gradients."""
    fits = weights.is_cpu and weights.dtype == torch.float32 and weights.shape[-1] == _WIDTH
    return fits and not torch.is_grad_enabled() and library() is not None


def temporal(frames: Frames, weights: Tensor, tcn: TCN) -> Tensor:
    """T for each account of the frames, from W [10, features, width]."""
    compiled, result = library(), weights.new_empty(len(frames), _WIDTH)
    assert compiled
    values = [each.float().contiguous() for each in frames.values]
    starts = torch.tensor([each.data_ptr() for each in values])
    inputs = starts, frames.places.int(), weights, tcn.kernels.permute(0, 2, 3, 1), tcn.biases
    arrays = [each.contiguous() for each in (*inputs, result)]
    compiled.temporal(
        *(ctypes.c_void_p(each.data_ptr()) for each in arrays),
        ctypes.c_int64(len(frames)),
        weights.shape[1],
        torch.get_num_threads(),
    )
    return result


@cache
def library() -> ctypes.CDLL | None:
    built = find_spec("eddywatch.models.dyngcn.avx512")
    loaded = ctypes.CDLL(built.origin) if built else None
    return loaded if loaded and loaded.supported() else None
