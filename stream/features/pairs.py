"""A window's features of pairs of accounts, from what the store knew as each edge arrived."""

import torch
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features.pauses import pauses
from eddywatch.stream.keys import mix
from eddywatch.stream.tensors import pick, run_starts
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


def pair_features(
    edges: Edges, numbers: Tensor, past: Tensor, window_us: int
) -> tuple[Tensor, dict[str, Tensor]]:
    """A pair's past, for all its edges in a window, is what the first of them to arrive found.

    Args:
        edges: One window's, in time order, with all those of each pair.
        numbers: [edges], which rise in the order of their arrival.
        past: [`PAIR_PAST`, edges].

    Returns:
        Whether each is the first dealing between strangers, and the features by name.
    """
    count, reverse_count, usual, pause_s, fraud, reverse_fraud = past
    keys, order = mix(torch.minimum(*edges.ends), torch.maximum(*edges.ends)).sort(stable=True)
    starts = run_starts(keys)
    pair = torch.empty_like(order).scatter_(0, order, starts.cumsum(0) - 1)
    ahead = 2 * pair + (edges.ends[0] > edges.ends[1])
    repeats = ahead.bincount(minlength=2 * len(edges)).float()
    first_ahead, first_of_pair = _first_to_arrive(ahead, numbers), _first_to_arrive(pair, numbers)

    found = pick(count, first_of_pair), pick(reverse_count, first_of_pair)
    is_same_way = ahead == pick(ahead, first_of_pair)
    before, reverse_before = (
        torch.where(is_same_way, *found),
        torch.where(is_same_way, *found[::-1]),
    )
    is_known = before + reverse_before > 0
    last_us = edges.ts_us - (pause_s.nan_to_num().double() * SECOND_US).round().long()
    pause = pauses(pick(last_us, first_of_pair), pair, is_known, order, edges.ts_us, window_us)
    unusual = edges.size.log1p().float() - pick(usual, first_ahead)
    features = {
        "first_contact": (before == 0).float(),
        "pair_before": before.log1p(),
        "reverse_before": reverse_before.log1p(),
        "pair_now": pick(repeats, ahead).log1p(),
        "reverse_now": pick(repeats, ahead ^ 1).log1p(),
        "pair_pause": pause,
        "amount_for_pair": unusual.nan_to_num().where(before > 0, 0),
        "pair_fraud": fraud.log1p(),
        "reverse_fraud": reverse_fraud.log1p(),
    }
    is_earliest = torch.empty_like(starts).scatter_(0, order, starts)
    return is_earliest & ~is_known & (edges.ends[0] != edges.ends[1]), features


def _first_to_arrive(groups: Tensor, numbers: Tensor) -> Tensor:
    """For each edge, the position of the first in its group. Groups are under twice as many."""
    least = numbers.new_zeros(2 * len(groups))
    coded = (numbers - numbers[:1]) * len(groups) + torch.arange(len(groups)).to(groups)
    least.scatter_reduce_(0, groups, coded, "amin", include_self=False)
    return pick(least, groups) % max(len(groups), 1)
