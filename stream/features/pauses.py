"""The time since an account's, or a pair's, previous transaction."""

import torch
from torch import Tensor

from eddywatch.stream.tensors import pick, run_starts
from eddywatch.stream.transactions import EDGE_LIFETIME

PAUSE_UNITS = 10_000
"""A pause is log(1 + x), where a window is this many."""


def pauses(
    last_us: Tensor, groups: Tensor, is_known: Tensor, order: Tensor, ts_us: Tensor, window_us: int
) -> Tensor:
    """How far each event is from the nearest that its group had before it, on a logarithmic scale.

    The events are in time order, and `order` sorts them stably by group. For each, `is_known` says
    whether its group has events from earlier windows, and `last_us` is the time of the latest.
    """
    longest_us, in_order_us = EDGE_LIFETIME * window_us, pick(ts_us, order)
    from_last_us = pick((ts_us - last_us).abs_().masked_fill_(~is_known, longest_us), order)
    from_previous_us = in_order_us - in_order_us.roll(1)
    from_previous_us.masked_fill_(run_starts(pick(groups, order)), longest_us)
    pause = (torch.minimum(from_last_us, from_previous_us) / window_us).clamp_(max=EDGE_LIFETIME)
    return torch.empty_like(pause).scatter_(0, order, pause.mul_(PAUSE_UNITS).log1p_())
