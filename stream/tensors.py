"""Set and range operations on whole tensors, on any device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

LOW_BITS = (1 << 32) - 1
"""Two numbers are sorted as one, with the second in these bits."""


def ascending(values: Tensor) -> Tensor:
    """The values, sorted. On a CPU this uses NumPy, whose sort is several times quicker."""
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def asinh(values: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """On a CPU this uses NumPy, whose asinh is many times quicker."""
    values = values.to(dtype)
    return values.asinh() if values.is_cuda else torch.from_numpy(np.arcsinh(values.numpy()))


def log1p_(values: Tensor) -> Tensor:
    """In place, and with no gradient. On a CPU, NumPy's takes half as long."""
    if values.is_cuda:
        return values.log1p_()
    np.log1p(array := values.numpy(), out=array)
    return values


def unstable_order(values: Tensor) -> Tensor:
    """An argsort that leaves ties in any order. NumPy's is five times as quick as torch's."""
    return values.argsort() if values.is_cuda else torch.from_numpy(values.numpy().argsort())


def stable_order(values: Tensor) -> Tensor:
    """A stable argsort. NumPy's takes linear time for 16-bit values, or for a few sorted runs."""
    if values.is_cuda:
        return values.argsort(stable=True)
    return torch.from_numpy(values.numpy().argsort(kind="stable"))


def pick(values: Tensor, places: Tensor) -> Tensor:
    """A quicker `values[places]`, for one-dimensional `values`.

    `places` may hold negative indices only if it has several dimensions.
    """
    return values.index_select(0, places) if places.dim() == 1 else values.take(places)


def which(mask: Tensor) -> Tensor:
    """The flat positions at which the mask is true. NumPy finds them ten times as fast."""
    if mask.is_cuda:
        return mask.flatten().nonzero().flatten()
    return torch.from_numpy(mask.numpy().ravel().nonzero()[0])


def locate(ordered: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Binary search: whether each of `wanted` is in `ordered`, and its position if it is."""
    if not len(ordered):
        return torch.zeros_like(wanted, dtype=torch.bool), torch.zeros_like(wanted)
    place = _search(ordered[:-1], wanted)
    return pick(ordered, place) == wanted, place


def _search(ordered: Tensor, wanted: Tensor) -> Tensor:
    """NumPy's is twice as quick where `wanted` is in order too."""
    if ordered.is_cuda:
        return torch.searchsorted(ordered, wanted)
    return torch.from_numpy(ordered.numpy().searchsorted(wanted.numpy()))


def contains(ordered: Tensor, wanted: Tensor) -> Tensor:
    """Whether each wanted value is among the ordered ones. Sorted, they share cache lines."""
    order = unstable_order(wanted)
    found, _ = locate(ordered, pick(wanted, order))
    return torch.empty_like(found).scatter_(0, order, found)


def repeats(offsets: Tensor, total: int) -> Tensor:
    """Each i, in the places `offsets[i]:offsets[i + 1]`. The offsets rise from 0 to `total`.

    It takes a quarter of the time of `repeat_interleave` on a CPU, and does not wait for a GPU.
    """
    steps = offsets.new_zeros(total + 1).scatter_add_(0, offsets[1:], torch.ones_like(offsets))
    return steps[:-1].cumsum_(0)


def spans(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenates the ranges from `starts[i]` to `starts[i] + counts[i]`.

    Returns:
        For each item of the result, the i of its range, and the item itself.
    """
    offsets = pad(counts.cumsum(0), (1, 0))
    total = int(offsets[-1])
    owner = repeats(offsets, total)
    return owner, pick(starts - offsets[:-1], owner).add_(torch.arange(total, device=owner.device))


def run_starts(ordered: Tensor) -> Tensor:
    """A mask that is true at the first value of each run of equal values."""
    first = ordered != ordered.roll(1)
    first[:1] = True
    return first
