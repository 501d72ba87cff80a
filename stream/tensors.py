"""Set and range operations on whole tensors, on any device."""

import numpy as np
import torch
from torch import Tensor


def ascending(values: Tensor) -> Tensor:
    """The values, sorted. On a CPU this uses NumPy, whose sort is several times quicker."""
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def asinh(values: Tensor) -> Tensor:
    """In double precision. On a CPU this uses NumPy, whose asinh is several times quicker."""
    if values.is_cuda:
        return values.double().asinh()
    return torch.from_numpy(np.arcsinh(values.numpy(), dtype=np.float64))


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
    place = torch.searchsorted(ordered, wanted).clamp_(max=len(ordered) - 1)
    return pick(ordered, place) == wanted, place


def contains(ordered: Tensor, wanted: Tensor) -> Tensor:
    """Whether each wanted value is among the ordered ones."""
    return locate(ordered, wanted)[0]


def repeats(counts: Tensor) -> Tensor:
    """Each index i, `counts[i]` times. On a CPU, torch would wake its threads for any size."""
    if counts.is_cuda:
        return torch.repeat_interleave(counts)
    return torch.from_numpy(np.arange(len(counts)).repeat(counts.numpy()))


def spans(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenates the ranges from `starts[i]` to `starts[i] + counts[i]`.

    Returns:
        For each item of the result, the i of its range, and the item itself.
    """
    owner = repeats(counts)
    shift = starts - (counts.cumsum(0) - counts)
    return owner, shift.index_select(0, owner) + torch.arange(len(owner), device=owner.device)


def run_starts(ordered: Tensor) -> Tensor:
    """A mask that is true at the first value of each run of equal values."""
    first = torch.ones_like(ordered, dtype=torch.bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return first
