"""The live transactions as movements of money, and how likely chance makes them line up."""

import math
from functools import cached_property

import torch
from torch import Tensor

from eddywatch.models.detector import SharedWork
from eddywatch.models.patterns.matches import Matches
from eddywatch.models.patterns.statistics import GraphStatistics, amount_bins
from eddywatch.models.patterns.temporal_index import TICK_BITS, TemporalIndex
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.features.memory import WANTED_US
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import pick, which
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import EDGE_LIFETIME

LEAST_PASSED_ON, MOST_PASSED_ON = 0.7, 1.05
"""Money flows through an account when what leaves is this share of what came."""

_USUAL_CUT = 0.07  # a launderer's loss at one hop, exponentially distributed
_PROMPT_WINDOWS = 0.1  # a launderer's wait is log-uniform from about this to an edge's lifetime
_STRANGERS_IN_SCHEMES = 0.85
_BATCH_GAP_US = 10 * SECOND_US


class Flows(SharedWork):
    """The live transactions as columns, with the searches and the odds that patterns share.

    Self-transfers and refunds take part in no pattern. A search starts at `new[role]`, and stays at
    the account in that role, unless it goes on through `Snapshot.visit`.

    Attributes:
        src, dst: [live], each transaction's accounts, as nodes.
        size: [live], the amount, or 0 if there is none.
        ts_us, ticks: [live], the time, as it is and as `TemporalIndex` takes it.
        strangers: [live], whether it was the first dealing between its two accounts.
        new: For `SENDER` and `RECEIVER`, the positions of the transactions that have just come.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, edges = snapshot, snapshot.edges
        self.ends = self.src, self.dst = snapshot.ends.unbind()
        self.ts_us, self.strangers, self.acquainted = edges.ts_us, edges.strangers, edges.acquainted
        self.size = edges.size.float()
        usable = (self.src != self.dst) & ~(edges.amount < 0)
        self._usable = [snapshot.held(role, usable) for role in (SENDER, RECEIVER)]
        first = snapshot.first_new
        self.new = [which(each[first:]) + first for each in self._usable]

        # In windows, from twenty before this one. Stragglers from further off stand at the edge.
        time = (edges.ts_us - (snapshot.index - 20) * snapshot.window_us).double()
        time = time.div_(snapshot.window_us).clamp_(0, 31)
        self.time, self.ticks = time.float(), (time * 2 ** (TICK_BITS - 5)).long()
        self.ages = snapshot.feature("age").expm1()
        ages = pick(self.ages, snapshot.ends.flatten()).view(2, -1)
        self.fresh = ages - (snapshot.index - edges.window) < 1.5
        """[2, live]: whether each end was first seen in the transaction's window or just before."""

        self.statistics = GraphStatistics.of(snapshot, self.size, self.fresh)

    def by_account(self, role: int, members: Tensor) -> TemporalIndex:
        """The transactions under a mask, by sender or by receiver."""
        chosen = which(members & self._usable[role])
        return TemporalIndex(self.ends[role], self.ticks, chosen, len(self.snapshot.keys))

    @cached_property
    def inflows(self) -> TemporalIndex:
        """Each account's receipts."""
        return self.by_account(RECEIVER, self._usable[RECEIVER])

    def matches(self, roots: Tensor, legs: Tensor, evidence: Tensor) -> Matches:
        """Each root's best instance with evidence above 0, for a search that stayed at one account.

        Args:
            roots: [instances], the position of the new transaction that each was found from.
            legs: [instances, k], the positions of its transactions, padded with `NO_LEG`. k must
                not depend on the data.
            evidence: [instances].
        """
        return Matches(*self.snapshot.at_senders(roots, self.snapshot.refs(legs), evidence)).best()

    def passes_on(self, came: Tensor, left: Tensor) -> Tensor:
        """Whether these amounts could be the same money. A missing amount rules nothing out."""
        fits = (left >= LEAST_PASSED_ON * came) & (left <= MOST_PASSED_ON * came)
        return fits | ~torch.logical_and(came, left)

    def amount_evidence(self, came: Tensor, left: Tensor) -> Tensor:
        """For amounts that `passes_on` allows: how much closer they are than any two would be."""
        cut = (came / left).log_().abs_()
        evidence = pick(self._closeness, amount_bins(came)).sub(cut, alpha=1 / _USUAL_CUT)
        return evidence.masked_fill_(~torch.logical_and(came, left), 0)

    def time_evidence(self, came: Tensor, left: Tensor, role: int) -> Tensor:
        """That `left` followed from `came`, and that the one in this role is not just one of the
        account's usual transactions, with strangers or not, which happened to fall so near."""
        edge = came if role == RECEIVER else left
        stranger = pick(self.strangers, edge).long()
        wait = (pick(self.time, left) - pick(self.time, came)).clamp_(min=0).add_(_PROMPT_WINDOWS)
        count = pick(self._counts[role], stranger.add(pick(self.ends[role], edge), alpha=2))
        return pick(self._promptness, stranger).div(wait).div_(count).log_()

    def hop_evidence(self, came: Tensor, left: Tensor) -> Tensor:
        """That transaction `came` funded transaction `left`."""
        by_amount = self.amount_evidence(pick(self.size, came), pick(self.size, left))
        return by_amount + self.time_evidence(came, left, RECEIVER)

    def novelty_evidence(self, edges: Tensor) -> Tensor:
        """What being between strangers says, where this share of the new transactions is."""
        share = min(max(self.statistics.stranger_share, 0.02), 0.85)
        return log_odds(pick(self.strangers, edges), _STRANGERS_IN_SCHEMES, share)

    def origin_evidence(self, accounts: Tensor) -> Tensor:
        """That a trail leads back to one given sender, of all who have paid anything."""
        return math.log(max(self.statistics.live, 1)) - self.snapshot.feature("sent_live")[accounts]

    def acts(self, legs: Tensor, role: int) -> Tensor:
        """[rows, k]: the separate occasions among each row's first k + 1 legs.

        A sender's batch, such as a payroll, is one, unless it pays accounts that were just opened.
        Where times are as coarse as dates, nothing tells a batch.
        """
        if role == RECEIVER or self.statistics.coarse:
            return torch.arange(1, legs.shape[1] + 1, device=legs.device).expand_as(legs)
        ts_us, gap_us = pick(self.ts_us, legs), min(_BATCH_GAP_US, self.snapshot.window_us // 5000)
        apart = (ts_us - ts_us.roll(1, 1)).abs_() > gap_us
        apart[:, 0] = True
        if self.statistics.fresh_shares[RECEIVER] < 0.3:
            apart |= pick(self.fresh[RECEIVER], legs)
        return apart.cumsum(1)

    @cached_property
    def maturity(self) -> float:
        """From 0 to 1. At first every shop is a burst, and for a month so is every landlord."""
        before = self.snapshot.watched - 1
        return min(before / 4, 0.8 + 0.2 * before * self.snapshot.window_us / WANTED_US, 1)

    @cached_property
    def _counts(self) -> list[Tensor]:
        """By role, at 2 * account + whether with a stranger."""
        slots = 2 * self.snapshot.ends + self.strangers
        return [each.bincount(minlength=2 * len(self.snapshot.keys)) for each in slots]

    @cached_property
    def _closeness(self) -> Tensor:
        """By the bin of an amount: the evidence in its being passed on exactly."""
        return -math.log(_USUAL_CUT) - self.statistics.log_density

    @cached_property
    def _promptness(self) -> Tensor:
        """By whether with a stranger: the odds at a wait of one window, and a count of one."""
        scale = self.statistics.windows_live / math.log(EDGE_LIFETIME / _PROMPT_WINDOWS)
        kinds = 1 - _STRANGERS_IN_SCHEMES, _STRANGERS_IN_SCHEMES
        return self.size.new_tensor([scale * kind for kind in kinds])


def log_odds(holds: Tensor, in_schemes: float, otherwise: float) -> Tensor:
    """What it says that something holds, or does not, given how often it does in either case."""
    if_not = math.log((1 - in_schemes) / (1 - otherwise))
    return torch.where(holds, math.log(in_schemes / otherwise), if_not)
