"""What is usual among the live transactions, against which a pattern is rare."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import pick
from eddywatch.stream.times import HOUR_US

_AMOUNT_BIN, _LAST_BIN = 0.05, 2047


@dataclass(frozen=True)
class GraphStatistics:
    """Over the whole graph, whichever workers hold it."""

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
        border = snapshot.border
        parts = border.group.all(_Counts.of(snapshot, fresh))
        live, new_strangers, strangers, senders, receivers, acquainted = map(
            sum, zip(*(part.totals for part in parts), strict=True)
        )
        strangers = max(strangers, 1)
        sizes = amount_bins(border.at_home(size)).bincount(minlength=_LAST_BIN + 1)
        return cls(
            live,
            max(part.windows for part in parts),
            new_strangers / max(snapshot.arrived, 1),
            (senders / strangers, receivers / strangers),
            acquainted / strangers,
            len(set().union(*(part.past_the_hour_us for part in parts))) <= 1,
            (border.group.sum(sizes) / (live * _AMOUNT_BIN)).clamp_(min=0.2).log_(),
        )


def amount_bins(size: Tensor) -> Tensor:
    return size.log().div_(_AMOUNT_BIN).add_(512).clamp_(0, _LAST_BIN).long()


class _Counts(NamedTuple):
    """One worker's."""

    totals: list[int]
    windows: int
    past_the_hour_us: set[int]

    @classmethod
    def of(cls, snapshot: Snapshot, fresh: Tensor) -> Self:
        edges = snapshot.edges
        if not len(edges):
            return cls([0] * 6, 0, set())
        kinds = torch.stack([edges.strangers, *fresh, edges.acquainted]) & edges.strangers
        kinds = snapshot.border.at_home(kinds)
        live, new_strangers = kinds.shape[1], int(pick(edges.strangers, snapshot.new).sum())
        return cls(
            [live, new_strangers, *kinds.count_nonzero(1).tolist()],
            snapshot.index - int(edges.window[0]) + 1,
            set(map(int, _past_the_hour_us(edges.ts_us))),
        )


def _past_the_hour_us(ts_us: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the most, or any two that differ. Mostly the last few settle it."""
    least, most = (ts_us[-100:] % HOUR_US).aminmax()
    return (least, most) if least < most else (ts_us % HOUR_US).aminmax()
