"""The time since an account's, or a pair's, previous transaction."""

import torch
from torch import Tensor

from eddywatch.stream.transactions import EDGE_LIFETIME

PAUSE_UNITS = 10_000
"""A pause is log(1 + x), where a window is this many."""


def pauses(
    ts_us: Tensor, is_first: Tensor, last_us: Tensor, is_known: Tensor, window_us: int
) -> Tensor:
    """How far each event is from the nearest that its group had before it, on a logarithmic scale.

    The events come one group after another, and each group's in time order from the one that
    `is_first`. For each, `is_known` says whether its group has events from earlier windows, and
    `last_us` is the time of the latest.
    """
    longest_us = EDGE_LIFETIME * window_us
    from_last_us = (ts_us - last_us).abs_().where(is_known, longest_us)
    from_previous_us = (ts_us - ts_us.roll(1)).masked_fill_(is_first, longest_us)
    pause = (torch.minimum(from_last_us, from_previous_us) / window_us).clamp_(max=EDGE_LIFETIME)
    return pause.mul_(PAUSE_UNITS).log1p_()
