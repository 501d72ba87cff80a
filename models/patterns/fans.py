"""Fans: one account deals with many strangers in a burst."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.models.patterns.bursts import MOST_LEGS, Bursts, settled, surprising
from eddywatch.models.patterns.flows import Flows, log_odds
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.stream.border import RECEIVER, SENDER
from eddywatch.stream.tensors import pick, which

FEWEST_LEGS = 4
BUSIEST = 10 * MOST_LEGS
"""An account that has had more strangers than this, before the last two windows, has no fans."""

FUNDINGS = 8
"""The latest receipts among which a fan-out's source is looked for."""

_HONEST_BURST = 6.5  # honest bursts happen, so past this a count alone adds little
_FRESH_IN_SCHEMES = 0.4
_ACQUAINTED_IN_HONEST_BURSTS = 0.4
_PROMISING = -1.0


def fan_in(flows: Flows) -> Matches:
    """Strangers pay one account in a burst. It says more once the account passes their sum on."""
    spends, receipts = flows.new[SENDER], _with_strangers(flows, RECEIVER)
    hubs = torch.cat([pick(flows.dst, receipts), pick(flows.src, spends)])
    bursts = _bursts(flows, RECEIVER, torch.cat([receipts, spends]), hubs)
    found = [Matches.none(hubs.device)]
    if len(bursts):
        is_spend = pick(flows.src, bursts.roots) == pick(flows.dst, bursts.legs[:, 0])
        found = [bursts[~is_spend].with_root().strongest(), _passed_on(flows, bursts[is_spend])]
    return settled(flows, Matches.join(found), RECEIVER)


def fan_out(flows: Flows) -> Matches:
    """One account pays strangers in a burst. It says more if it had just been sent their sum."""
    payments = _with_strangers(flows, SENDER)
    bursts = _bursts(flows, SENDER, payments, pick(flows.src, payments))
    found = _funded(flows, bursts) if len(bursts) else Matches.none(payments.device)
    return settled(flows, found, SENDER)


def _with_strangers(flows: Flows, role: int) -> Tensor:
    return pick(new := flows.new[role], which(pick(flows.strangers, new)))


def _passed_on(flows: Flows, bursts: Bursts) -> Matches:
    """Each root is a payment after a burst of receipts, and stands first among the legs."""
    came = pick(flows.size, bursts.legs).cumsum(1)
    left = pick(flows.size, bursts.roots).unsqueeze(1)
    fits = flows.passes_on(came, left) & torch.logical_and(came, left)
    if not fits.any():
        return Matches.none(fits.device)
    promptness = flows.time_evidence(bursts.legs[:, 0], bursts.roots, SENDER)
    bursts = bursts.plus(flows.amount_evidence(came, left) + promptness.unsqueeze(1))
    passed = bursts.where(fits).strongest()
    return replace(passed, legs=torch.cat([passed.roots.unsqueeze(1), passed.legs], 1))


def _funded(flows: Flows, bursts: Bursts) -> Matches:
    """With the receipt that best explains each burst of payments, if any, as its last leg."""
    roots, legs = bursts.roots, bursts.legs.unsqueeze(2)
    hubs, ticks = pick(flows.src, roots), pick(flows.ticks, roots)
    sources = flows.inflows.latest_padded(hubs, ticks, FUNDINGS).unsqueeze(1)
    came, left = pick(flows.size, sources), pick(flows.size, legs).cumsum(1)
    fits = flows.passes_on(came, left) & torch.logical_and(came, left) & (sources != NO_LEG)
    fits &= pick(flows.ticks, sources) <= pick(flows.ticks, legs)
    if not fits.any():
        return bursts.with_root().strongest()
    funding = flows.amount_evidence(came, left) + flows.time_evidence(sources, legs, RECEIVER)
    funding, best = funding.masked_fill_(~fits, 0).clamp_(min=0).max(2)
    source = sources[:, 0].gather(1, best).masked_fill_(funding == 0, NO_LEG)

    bursts = bursts.with_root().plus(funding)
    found, source = bursts.strongest(), source.gather(1, bursts.evidence.argmax(1, keepdim=True))
    return replace(found, legs=torch.cat([found.legs, source], 1))


def _bursts(flows: Flows, role: int, roots: Tensor, hubs: Tensor) -> Bursts:
    """The promising bursts of strangers that each hub has had, in this role, up to its root."""
    timeline, name = flows.timeline(role, flows.strangers), "senders" if role else "receivers"
    ever = flows.snapshot.feature(f"new_{name}_ever")[hubs].expm1_()
    recent = flows.snapshot.feature(f"new_{name}_now")[hubs].expm1_()
    recent += pick(_last_window(flows, role), hubs)
    enough = which((pick(timeline.counts, hubs) >= FEWEST_LEGS) & (ever - recent < BUSIEST))
    roots, hubs, ever, recent = (pick(each, enough) for each in (roots, hubs, ever, recent))
    legs = timeline.latest_padded(hubs, pick(flows.ticks, roots), MOST_LEGS)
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
