"""The time since an account's, or a pair's, previous transaction."""

import torch
from torch import Tensor

from eddywatch.stream.tensors import pick, run_starts, which
from eddywatch.stream.transactions import EDGE_LIFETIME

PAUSE_UNITS = 10_000
"""A pause is log(1 + x), where a window is this many."""


def pauses(
    last_us: Tensor,
    rows: Tensor,
    is_known: Tensor,
    order: Tensor,
    ts_us: Tensor,
    now: int,
    window_us: int,
) -> Tensor:
    """How far each event is from the nearest that its row had before it, on a logarithmic scale.

    The events are in time order, and `order` groups them stably by row. `is_known` says for each
    whether its row has events from earlier steps. `last_us`, the time of each row's latest event,
    is brought up to date.
    """
    rows, ts_us, is_known = pick(rows, order), pick(ts_us, order), pick(is_known, order)
    first, stored_us = run_starts(rows), pick(last_us, rows)
    longest_us = EDGE_LIFETIME * window_us
    from_stored_us = (ts_us - stored_us).abs_().masked_fill_(~is_known, longest_us)
    from_previous_us = (ts_us - ts_us.roll(1)).masked_fill_(first, longest_us)
    pause = (torch.minimum(from_stored_us, from_previous_us) / window_us).clamp_(max=EDGE_LIFETIME)
    # A late event leaves the stored time as it is, unless that came from a clock that ran ahead.
    stands = (ts_us < stored_us) & (stored_us < (now + 1) * window_us)
    last = which(first.roll(-1))
    last_us.index_copy_(0, pick(rows, last), pick(stored_us.where(stands, ts_us), last))
    return torch.empty_like(pause).scatter_(0, order, pause.mul_(PAUSE_UNITS).log1p_())
