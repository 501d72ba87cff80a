"""Set and range operations on whole tensors, on any device."""

import numpy as np
import torch
from torch import Tensor


def ascending(values: Tensor) -> Tensor:
    """The values in order. On a CPU, numpy's vectorised sort is several times quicker."""
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def stable_order(values: Tensor) -> Tensor:
    """What sorts them. numpy takes linear time for 16 bits, or a few ordered runs end to end."""
    if values.is_cuda:
        return values.argsort(stable=True)
    return torch.from_numpy(values.numpy().argsort(kind="stable"))


def pick(values: Tensor, places: Tensor) -> Tensor:
    """`values[places]` for one dimension of values, in a fraction of the time.

    Only places of several dimensions may be negative.
    """
    return values.index_select(0, places) if places.dim() == 1 else values.take(places)


def which(mask: Tensor) -> Tensor:
    """The flat positions at which it is true. numpy finds them ten times as fast."""
    if mask.is_cuda:
        return mask.flatten().nonzero().flatten()
    return torch.from_numpy(mask.numpy().ravel().nonzero()[0])


def locate(ordered: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each wanted value is among the ordered ones, and where, if so."""
    if not len(ordered):
        return torch.zeros_like(wanted, dtype=torch.bool), torch.zeros_like(wanted)
    place = torch.searchsorted(ordered, wanted).clamp_(max=len(ordered) - 1)
    return pick(ordered, place) == wanted, place


def contains(ordered: Tensor, wanted: Tensor) -> Tensor:
    """Whether each wanted value is among the ordered ones."""
    return locate(ordered, wanted)[0]


def repeats(counts: Tensor) -> Tensor:
    """0, 1, 2... each so many times. On a CPU, torch would wake its threads for any number."""
    if counts.is_cuda:
        return torch.repeat_interleave(counts)
    return torch.from_numpy(np.arange(len(counts)).repeat(counts.numpy()))


def spans(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges `starts[i]:starts[i] + counts[i]` end to end: each item's i, and its value."""
    owner = repeats(counts)
    shift = starts - (counts.cumsum(0) - counts)
    return owner, shift.index_select(0, owner) + torch.arange(len(owner), device=owner.device)


def run_starts(ordered: Tensor) -> Tensor:
    """True at the first of each run of equal values."""
    first = torch.ones_like(ordered, dtype=torch.bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return first
