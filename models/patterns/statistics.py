"""What is usual among the live transactions, against which a pattern is rare."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import pick
from eddywatch.stream.times import HOUR_US

_AMOUNT_BIN, _LAST_BIN = 0.05, 2047


@dataclass(frozen=True)
class GraphStatistics:
    """Counts and shares over all the live transactions."""

    live: int
    windows_live: int
    stranger_share: float
    """Of the new transactions."""

    fresh_shares: tuple[float, float]
    acquainted_share: float
    """These two are of the transactions between strangers, the first by role."""

    coarse: bool
    """Whether times are only dates, hours or steps."""

    log_density: Tensor
    """Of log amounts. It is never taken for less than broad: a rare size is no coincidence,
    since whoever receives large sums also pays them."""

    @classmethod
    def of(cls, snapshot: Snapshot, size: Tensor, fresh: Tensor) -> Self:
        edges = snapshot.edges
        kinds = torch.stack([edges.strangers, *fresh, edges.acquainted]) & edges.strangers
        kinds = snapshot.once_each(kinds).count_nonzero(1)
        new = pick(edges.strangers, snapshot.new).sum(0, keepdim=True)
        sizes = amount_bins(snapshot.once_each(size)).bincount(minlength=_LAST_BIN + 1)
        counts, sizes = snapshot.total(torch.cat([kinds, new, sizes])).tensor_split([-len(sizes)])
        strangers, senders, receivers, acquainted, new_strangers = counts.tolist()
        live, strangers = int(sizes.sum()), max(strangers, 1)
        windows, most_us, minus_least_us = snapshot.maximum(_extremes(snapshot)).tolist()
        return cls(
            live,
            windows,
            new_strangers / max(snapshot.arrived, 1),
            (senders / strangers, receivers / strangers),
            acquainted / strangers,
            most_us <= -minus_least_us,
            (sizes / (live * _AMOUNT_BIN)).clamp_(min=0.2).log_(),
        )


def amount_bins(size: Tensor) -> Tensor:
    return size.log().div_(_AMOUNT_BIN).add_(512).clamp_(0, _LAST_BIN).long()


def _extremes(snapshot: Snapshot) -> Tensor:
    """The windows that the live edges span, and their most and minus their least past the hour."""
    if not len(edges := snapshot.edges):
        return edges.ts_us.new_tensor([0, 0, -HOUR_US])
    least_us, most_us = _past_the_hour_us(edges.ts_us)
    return torch.stack([snapshot.index - edges.window[0] + 1, most_us, -least_us])


def _past_the_hour_us(ts_us: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the most, or any two that differ. Mostly the last few settle it."""
    least, most = (ts_us[-100:] % HOUR_US).aminmax()
    return (least, most) if least < most else (ts_us % HOUR_US).aminmax()
