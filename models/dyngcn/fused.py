"""The first layer and the TCN as one GPU kernel, so that no activation is written to memory.

Triton compiles it on first use. Import this module only on a machine where it can.
"""

import triton
import triton.language as tl
from torch import Tensor

from eddywatch.models.dyngcn.tcn import TCN
from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.frames import Frames

WIDTH, FEATURES = tl.constexpr(64), tl.constexpr(len(ACCOUNT_FEATURES))
PADDED_FEATURES = tl.constexpr(triton.next_power_of_2(len(ACCOUNT_FEATURES)))
BLOCK_NODES, WARPS = tl.constexpr(128), 8
PRECISION = tl.constexpr("tf32x3")  # three tensor-core products, together as exact as float32


def temporal(frames: Frames, weights: Tensor, tcn: TCN) -> Tensor:
    """What `DynGCN` computes in chunks elsewhere, from W [10, features, width]."""
    result = weights.new_empty(len(frames), WIDTH.value)
    _kernel[(triton.cdiv(len(frames), BLOCK_NODES.value),)](
        frames.values,
        frames.places.contiguous(),
        weights.contiguous(),
        tcn.kernels.permute(0, 2, 3, 1).contiguous(),
        tcn.biases,
        result,
        len(frames),
        num_warps=WARPS,
    )
    return result


@triton.jit(do_not_specialize=["count"])
def _kernel(frames, places, weights, kernels, biases, result, count):
    """Takes the steps in order and keeps few alive. Levels 1 to 3 give a, b and c at a step."""
    nodes = tl.program_id(0).to(tl.int64) * BLOCK_NODES + tl.arange(0, BLOCK_NODES)
    places += tl.minimum(nodes, count - 1) * 10
    a1 = _pair(frames, places, weights, kernels, biases, 1)
    a3 = _pair(frames, places, weights, kernels, biases, 3)
    b3 = _level(a1, a3, kernels, biases, 1)
    a5 = _pair(frames, places, weights, kernels, biases, 5)
    b5 = _level(a3, a5, kernels, biases, 1)
    a7 = _pair(frames, places, weights, kernels, biases, 7)
    c7 = _level(b3, _level(a5, a7, kernels, biases, 1), kernels, biases, 2)
    a9 = _pair(frames, places, weights, kernels, biases, 9)
    c9 = _level(b5, _level(a7, a9, kernels, biases, 1), kernels, biases, 2)
    top = _level(c7, c9, kernels, biases, 3)
    tl.store(result + nodes[:, None] * WIDTH + tl.arange(0, WIDTH), top, nodes[:, None] < count)


@triton.jit
def _pair(frames, places, weights, kernels, biases, step: tl.constexpr):
    past = _first(frames[step - 1], places, weights, step - 1)
    return _level(past, _first(frames[step], places, weights, step), kernels, biases, 0)


@triton.jit
def _first(frame, places, weights, step: tl.constexpr):
    inputs, outputs = tl.arange(0, PADDED_FEATURES), tl.arange(0, WIDTH)
    rows = tl.load(places + step).to(tl.int64)[:, None] * FEATURES
    s = tl.load(frame + rows + inputs, inputs[None] < FEATURES, 0)
    w = tl.load(
        weights + (step * FEATURES + inputs[:, None]) * WIDTH + outputs,
        inputs[:, None] < FEATURES,
        0,
    )
    return tl.maximum(tl.dot(s, w, input_precision=PRECISION), 0)


@triton.jit
def _level(past, present, kernels, biases, level: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    a = kernels + (2 * level * WIDTH + columns[:, None]) * WIDTH + columns
    change = tl.dot(past, tl.load(a), input_precision=PRECISION)
    change = tl.dot(present, tl.load(a + WIDTH * WIDTH), change, input_precision=PRECISION)
    return present + tl.maximum(change + tl.load(biases + level * WIDTH + columns), 0)
