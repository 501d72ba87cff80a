"""The live transactions as movements of money, and how likely chance makes them line up."""

import math
from functools import cached_property

import torch
from torch import Tensor

from eddywatch.models.patterns.matches import NO_LEG
from eddywatch.stream.arrays import spans
from eddywatch.stream.memory import WANTED_US
from eddywatch.stream.snapshot import Snapshot
from eddywatch.stream.times import HOUR_US, SECOND_US
from eddywatch.stream.transactions import EDGE_LIFETIME

SENDER, RECEIVER = 0, 1

LEAST_PASSED_ON, MOST_PASSED_ON = 0.7, 1.05
"""Money flows through an account when what leaves is this share of what came."""

_USUAL_CUT = 0.07  # a launderer's loss at one hop, exponentially distributed
_PROMPT_WINDOWS = 0.1  # a launderer's wait is log-uniform from about this to an edge's lifetime
_STRANGERS_IN_SCHEMES = 0.85
_AMOUNT_BIN = 0.05
_BATCH_GAP_US = 10 * SECOND_US
_TIME_BITS = 36


class Timeline:
    """Some live transactions by the account at one end, and within an account by time."""

    def __init__(self, accounts: Tensor, ticks: Tensor, members: Tensor, nodes: int) -> None:
        accounts, ticks = accounts.index_select(0, members), ticks.index_select(0, members)
        self._codes, order = ((accounts << _TIME_BITS) | ticks).sort(stable=True)
        self._members = members.index_select(0, order)
        self.counts = accounts.bincount(minlength=nodes)
        self._starts = self.counts.cumsum(0) - self.counts

    def latest(self, accounts: Tensor, ticks: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Each account's last `limit` up to its tick, end to end: whose each is, and which."""
        ends, counts = self._until(accounts, ticks, limit)
        asker, place = spans(ends - counts, counts)
        return asker, self._members[place]

    def latest_padded(self, accounts: Tensor, ticks: Tensor, limit: int) -> Tensor:
        """The same as [accounts, limit], newest first and padded with `NO_LEG`."""
        ends, counts = self._until(accounts, ticks, limit)
        back = torch.arange(limit, device=ends.device)
        if not len(self._members):
            return torch.full((len(accounts), limit), NO_LEG, device=ends.device)
        found = self._members[(ends[:, None] - 1 - back).clamp(min=0)]
        return found.masked_fill(back >= counts[:, None], NO_LEG)

    def _until(self, accounts: Tensor, ticks: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        ends = torch.searchsorted(self._codes, (accounts << _TIME_BITS) | ticks, right=True)
        return ends, (ends - self._starts[accounts]).clamp(max=limit)


class Flows:
    """Columns over the live transactions. Self-transfers and refunds take part in no pattern."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, edges = snapshot, snapshot.edges
        self.ends, self.strangers = snapshot.ends, edges.strangers
        self.src, self.dst = snapshot.ends
        self.acquainted = edges.acquainted
        self.size = edges.size.float()
        self.usable = (self.src != self.dst) & ~(edges.amount < 0)
        self.new = self.usable[snapshot.first_new :].nonzero().flatten() + snapshot.first_new
        # In windows, from twenty before this one. Stragglers from further off stand at the edge.
        time = (edges.ts_us - snapshot.index * snapshot.window_us).double() / snapshot.window_us
        time = (time + 20).clamp(0, 31)
        self.time, self.ticks = time.float(), (time * 2 ** (_TIME_BITS - 5)).long()

    def timeline(self, role: int, members: Tensor) -> Timeline:
        """The transactions under a mask, by sender (role 0) or by receiver (role 1)."""
        chosen = (members & self.usable).nonzero().flatten()
        return Timeline(self.ends[role], self.ticks, chosen, len(self.snapshot.keys))

    @cached_property
    def inflows(self) -> Timeline:
        return self.timeline(1, self.usable)

    def passes_on(self, came: Tensor, left: Tensor) -> Tensor:
        """Whether these amounts could be the same money. A missing amount rules nothing out."""
        fits = (left >= LEAST_PASSED_ON * came) & (left <= MOST_PASSED_ON * came)
        return fits | (came == 0) | (left == 0)

    def amount_evidence(self, came: Tensor, left: Tensor) -> Tensor:
        """For amounts that `passes_on` allows: how much closer they are than any two would be."""
        cut = (came / left).log().abs()
        evidence = -cut / _USUAL_CUT - math.log(_USUAL_CUT) - self._log_density[_bins(came)]
        return evidence.where((came > 0) & (left > 0), 0)

    def time_evidence(self, came: Tensor, left: Tensor, role: int) -> Tensor:
        """That `left` followed from `came`, and that the one in this role is not just one of the
        account's usual transactions, with strangers or not, which happened to fall so near."""
        edge = came if role == RECEIVER else left
        stranger = self.strangers[edge]
        wait = (self.time[left] - self.time[came]).clamp(min=0) + _PROMPT_WINDOWS
        promptness = 1 / (wait * math.log(EDGE_LIFETIME / _PROMPT_WINDOWS))
        rate = self._counts[role, 2 * self.ends[role, edge] + stranger] / self._windows_live
        kind = torch.where(stranger, _STRANGERS_IN_SCHEMES, 1 - _STRANGERS_IN_SCHEMES)
        return (kind * promptness / rate).log()

    def hop_evidence(self, came: Tensor, left: Tensor) -> Tensor:
        """That transaction `came` funded transaction `left`."""
        by_amount = self.amount_evidence(self.size[came], self.size[left])
        return by_amount + self.time_evidence(came, left, RECEIVER)

    def novelty_evidence(self, edges: Tensor) -> Tensor:
        """What being between strangers says, where this share of the new transactions is."""
        share = self.strangers[self.snapshot.first_new :].float().mean().clamp(0.02, 0.85)
        if_not = (1 - _STRANGERS_IN_SCHEMES) / (1 - share)
        return torch.where(self.strangers[edges], _STRANGERS_IN_SCHEMES / share, if_not).log()

    def origin_evidence(self, accounts: Tensor) -> Tensor:
        """That a trail leads back to one given sender, of all who have paid anything."""
        sent = self.snapshot.feature("sent_live")[accounts].expm1()
        return (len(self.size) / (sent + 1)).log()

    def acts(self, legs: Tensor, role: int) -> Tensor:
        """[rows, k]: the separate occasions among each row's first k + 1 legs.

        A sender's batch, such as a payroll, is one, unless it pays accounts that were just opened.
        Where times are as coarse as dates, nothing tells a batch.
        """
        if role == RECEIVER:
            return torch.ones_like(legs).cumsum(1)
        ts_us = self.snapshot.edges.ts_us[legs]
        apart = (ts_us - ts_us.roll(1, 1)).abs() > self._batch_gap_us
        apart[:, 0] = True
        return (apart | (self.fresh[RECEIVER][legs] & (self.fresh_shares[RECEIVER] < 0.3))).cumsum(
            1
        )

    @cached_property
    def maturity(self) -> float:
        """From 0 to 1. At first every shop is a burst, and for a month so is every landlord."""
        before = self.snapshot.watched - 1
        return min(before / 4, 0.8 + 0.2 * before * self.snapshot.window_us / WANTED_US, 1)

    @cached_property
    def fresh_shares(self) -> Tensor:
        """By role: how many of the strangers are `fresh`."""
        return (self.fresh & self.strangers).sum(1) / self.strangers.sum().clamp(min=1)

    @cached_property
    def fresh(self) -> Tensor:
        """[2, live]: whether each end was first seen in the transaction's window or just before."""
        return self.ages[self.ends] - (self.snapshot.index - self.snapshot.edges.window) < 1.5

    @cached_property
    def ages(self) -> Tensor:
        return self.snapshot.feature("age").expm1()

    @cached_property
    def coarse(self) -> bool:
        """Whether times are only dates, hours or steps."""
        return not (self.snapshot.edges.ts_us[-1000:].diff() % HOUR_US).any()

    @cached_property
    def _batch_gap_us(self) -> int:
        return -1 if self.coarse else min(_BATCH_GAP_US, self.snapshot.window_us // 5000)

    @cached_property
    def _windows_live(self) -> int:
        return self.snapshot.index - int(self.snapshot.edges.window[0]) + 1

    @cached_property
    def _counts(self) -> Tensor:
        """[role, 2 * account + whether with a stranger]."""
        slots = 2 * self.ends + self.strangers
        return torch.stack([each.bincount(minlength=2 * len(self.snapshot.keys)) for each in slots])

    @cached_property
    def _log_density(self) -> Tensor:
        """Of log amounts. It is never taken for less than broad: a rare size is no coincidence,
        since whoever receives large sums also pays them."""
        counts = _bins(self.size).bincount(minlength=_LAST_BIN + 1)
        return (counts / (len(self.size) * _AMOUNT_BIN)).clamp(min=0.2).log()


_LAST_BIN = 2047


def _bins(size: Tensor) -> Tensor:
    return (size.log() / _AMOUNT_BIN + 512).clamp(0, _LAST_BIN).long()
