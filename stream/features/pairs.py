"""A window's features of pairs of accounts, from what the store knew as each edge arrived."""

import torch
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features.pauses import pauses
from eddywatch.stream.groups import Groups
from eddywatch.stream.keys import mix
from eddywatch.stream.tensors import LOW_BITS, pick, run_starts
from eddywatch.stream.times import SECOND_US

PAIR_PAST = (
    "pair_count",
    "reverse_count",
    "pair_usual",
    "pair_pause_s",
    "pair_fraud",
    "reverse_fraud",
)
"""The arrival features that these follow from."""

_NO_EDGE = torch.iinfo(torch.int64).max


def pair_features(
    edges: Edges, log_amount: Tensor, numbers: Tensor, past: Tensor, window_us: int
) -> tuple[Tensor, dict[str, Tensor]]:
    """A pair's past, for all its edges in a window, is what the first of them to arrive found.

    Args:
        edges: One window's, in time order, with all those of each pair.
        log_amount: [edges]: log(1 + x) of each one's size, even if it failed.
        numbers: [edges], which rise in the order of their arrival.
        past: [`PAIR_PAST`, edges].

    Returns:
        Whether each is the first dealing between strangers, and the features by name.
    """
    count, reverse_count, usual, pause_s, fraud, reverse_fraud = past.unbind()
    senders, receivers = edges.ends.unbind()
    pairs = Groups.of(mix(torch.minimum(senders, receivers), torch.maximum(senders, receivers)))
    ahead = (senders > receivers).add(pairs.unsorted(pairs.group), alpha=2)
    back, ways = ahead ^ 1, 2 * len(pairs.keys)
    repeats = log_amount.new_zeros(ways).scatter_add_(0, ahead, torch.ones_like(log_amount))

    # The first to arrive in each direction, with its position in the low bits.
    turns = torch.arange(len(edges), device=ahead.device).add_(numbers - numbers[:1], alpha=1 << 32)
    firsts = turns.new_full([ways], _NO_EDGE).scatter_reduce_(0, ahead, turns, "amin")
    first_ahead, first_back = pick(firsts, ahead), pick(firsts, back)
    is_same_way = first_ahead < first_back
    first = torch.minimum(first_ahead, first_back).bitwise_and_(LOW_BITS)

    found = pick(count, first), pick(reverse_count, first)
    before, reverse_before = (torch.where(is_same_way, *each) for each in (found, found[::-1]))
    is_known, is_first_contact = (before + reverse_before).bool(), before.logical_not()
    last_us = edges.ts_us - pause_s.nan_to_num().double().mul_(SECOND_US).round_().long()
    order, starts = pairs.order, run_starts(pairs.group)
    in_order = pick(edges.ts_us, order), starts, pick(last_us, pick(first, order))
    unusual = log_amount - pick(usual, first_ahead & LOW_BITS)
    features = {
        "first_contact": is_first_contact.float(),
        "pair_before": before.log1p(),
        "reverse_before": reverse_before.log1p(),
        "pair_now": pick(repeats.log1p_(), ahead),
        "reverse_now": pick(repeats, back),
        "pair_pause": pairs.unsorted(pauses(*in_order, pick(is_known, order), window_us)),
        "amount_for_pair": unusual.nan_to_num_().masked_fill_(is_first_contact, 0),
        "pair_fraud": fraud.log1p(),
        "reverse_fraud": reverse_fraud.log1p(),
    }
    return pairs.unsorted(starts) & ~is_known & (senders != receivers), features
