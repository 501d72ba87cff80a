"""What both fans share: the search for a burst of dealings with strangers at one account."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.models.patterns.bursts import MOST_LEGS, Bursts, surprising
from eddywatch.models.patterns.flows import Flows, log_odds
from eddywatch.stream.tensors import pick, which

FEWEST_LEGS = 4
BUSIEST = 10 * MOST_LEGS
"""An account with more new counterparties than this, before the last two windows, is treated as a
shop, and gets no fan."""

_HONEST_BURST = 6.5  # honest bursts happen, so past this a count alone adds little
_FRESH_IN_SCHEMES = 0.4
_ACQUAINTED_IN_HONEST_BURSTS = 0.4
_PROMISING = -1.0


def new_with_strangers(flows: Flows, role: int) -> Tensor:
    return pick(new := flows.new[role], which(pick(flows.strangers, new)))


def bursts_of_strangers(flows: Flows, role: int, roots: Tensor, hubs: Tensor) -> Bursts:
    """The promising bursts of strangers that each hub has had, in this role, up to its root."""
    index, name = flows.by_account(role, flows.strangers), "senders" if role else "receivers"
    ever = flows.snapshot.feature(f"new_{name}_ever")[hubs].expm1_()
    recent = flows.snapshot.feature(f"new_{name}_now")[hubs].expm1_()
    recent += pick(_last_window(flows, role), hubs)
    enough = which((pick(index.counts, hubs) >= FEWEST_LEGS) & (ever - recent < BUSIEST))
    roots, hubs, ever, recent = (pick(each, enough) for each in (roots, hubs, ever, recent))
    legs = index.latest_padded(hubs, pick(flows.ticks, roots), MOST_LEGS)
    counts, ever, recent = flows.acts(legs, role), ever.unsqueeze(1), recent.unsqueeze(1)
    # A flood's own legs beyond those looked at are no sign of a habit.
    flood = recent > MOST_LEGS
    habit = (ever - recent.where(flood, counts)).clamp_(min=0).add_(0.3)
    bursts = surprising(flows, roots, legs, hubs, counts, habit, flood * 2.0)
    bursts = bursts.where(counts >= FEWEST_LEGS)
    bursts = bursts[bursts.evidence.amax(1) > -math.inf]
    if not len(bursts):
        return bursts
    # Each length that is tried is another chance of a coincidence.
    surprise = bursts.evidence.clamp(min=0).mul_(flows.maturity).sub_(math.log(2))
    excess = (surprise - _HONEST_BURST).clamp_(min=0)
    evidence = surprise.clamp(max=_HONEST_BURST) + excess.log1p()
    evidence += _fresh_evidence(flows, bursts.legs, 1 - role)
    bursts = replace(bursts, evidence=evidence).where(bursts.evidence > -math.inf)
    bursts = bursts[bursts.evidence.amax(1) > _PROMISING]
    return bursts.plus(_aloof_evidence(flows, bursts.legs))


def _fresh_evidence(flows: Flows, legs: Tensor, end: int) -> Tensor:
    """[roots, k]: half of all fans are taken to use accounts opened for them, as two in five."""
    usual = min(max(flows.statistics.fresh_shares[end], 0.02), _FRESH_IN_SCHEMES)
    odds = log_odds(pick(flows.fresh[end], legs), _FRESH_IN_SCHEMES, usual)
    return torch.nn.functional.softplus(odds.cumsum(1)).clamp_(max=6).sub_(math.log(2))


def _aloof_evidence(flows: Flows, legs: Tensor) -> Tensor:
    """[roots, k]: an honest burst, such as a collection, is often among people who share other
    counterparties. A scheme's accounts share them no more than any strangers do."""
    usual = min(max(flows.statistics.acquainted_share, 0.02), 0.98)
    honest = usual + (1 - usual) * _ACQUAINTED_IN_HONEST_BURSTS
    return log_odds(pick(flows.acquainted, legs), usual, honest).cumsum(1).clamp_(-5, 1)


def _last_window(flows: Flows, role: int) -> Tensor:
    """Each account's strangers in the window before this one."""
    chosen = flows.strangers & (flows.snapshot.edges.window == flows.snapshot.index - 1)
    return pick(flows.ends[role], which(chosen)).bincount(minlength=len(flows.snapshot.keys))
