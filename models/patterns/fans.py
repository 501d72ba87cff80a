"""Fans: one account deals with many strangers in a burst."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.models.patterns.bursts import MOST_LEGS, Bursts, surprising, uncrowded
from eddywatch.models.patterns.flows import RECEIVER, SENDER, Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches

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
    receipts = flows.new[flows.strangers[flows.new]]
    hubs = torch.cat([flows.dst[receipts], flows.src[flows.new]])
    bursts = _bursts(flows, RECEIVER, torch.cat([receipts, flows.new]), hubs)
    if not len(bursts):
        return Matches.none(hubs.device)
    spends = flows.src[bursts.roots] == flows.dst[bursts.legs[:, 0]]
    gathering, onward = bursts[~spends].with_root().strongest(), bursts[spends]

    came, left = flows.size[onward.legs].cumsum(1), flows.size[onward.roots, None]
    promptness = flows.time_evidence(onward.legs[:, 0], onward.roots, SENDER)
    onward = onward.plus(flows.amount_evidence(came, left) + promptness[:, None])
    passed = onward.where(flows.passes_on(came, left) & (came > 0) & (left > 0)).strongest()
    passed = replace(passed, legs=torch.cat([passed.roots[:, None], passed.legs], 1))
    return uncrowded(flows, Matches.join([gathering, passed]).best(), RECEIVER)


def fan_out(flows: Flows) -> Matches:
    """One account pays strangers in a burst. It says more if it had just been sent their sum."""
    payments = flows.new[flows.strangers[flows.new]]
    bursts = _bursts(flows, SENDER, payments, flows.src[payments])
    if not len(bursts):
        return Matches.none(payments.device)
    roots, legs = bursts.roots, bursts.legs[:, :, None]
    sources = flows.inflows.latest_padded(flows.src[roots], flows.ticks[roots], FUNDINGS)[:, None]
    came, left = flows.size[sources], flows.size[legs].cumsum(1)
    fits = flows.passes_on(came, left) & (came > 0) & (left > 0) & (sources != NO_LEG)
    fits &= flows.ticks[sources] <= flows.ticks[legs]
    funding = flows.amount_evidence(came, left) + flows.time_evidence(sources, legs, RECEIVER)
    funding, which = funding.where(fits, 0).clamp(min=0).max(2)
    source = sources[:, 0].gather(1, which).masked_fill(funding == 0, NO_LEG)

    bursts = bursts.with_root().plus(funding)
    found, source = bursts.strongest(), source.gather(1, bursts.evidence.argmax(1, keepdim=True))
    return uncrowded(flows, replace(found, legs=torch.cat([found.legs, source], 1)).best(), SENDER)


def _bursts(flows: Flows, role: int, roots: Tensor, hubs: Tensor) -> Bursts:
    """The promising bursts of strangers that each hub has had, in this role, up to its root."""
    timeline, name = flows.timeline(role, flows.strangers), "senders" if role else "receivers"
    ever = flows.snapshot.feature(f"new_{name}_ever")[hubs].expm1()
    recent = flows.snapshot.feature(f"new_{name}_now")[hubs].expm1()
    recent += _last_window(flows, role)[hubs]
    enough = (
        ((timeline.counts[hubs] >= FEWEST_LEGS) & (ever - recent < BUSIEST)).nonzero().flatten()
    )
    roots, hubs, ever, recent = (each[enough] for each in (roots, hubs, ever, recent))
    legs = timeline.latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
    counts = flows.acts(legs, role)
    # A flood's own legs beyond those looked at are no sign of a habit.
    flood = (recent > MOST_LEGS)[:, None]
    habit = (ever[:, None] - recent[:, None].where(flood, counts)).clamp(min=0) + 0.3
    bursts = surprising(flows, roots, legs, hubs, counts, habit, flood * 2.0)
    bursts = bursts.where(counts >= FEWEST_LEGS)
    bursts = bursts[bursts.evidence.amax(1) > -math.inf]
    if not len(bursts):
        return bursts
    # Each length that is tried is another chance of a coincidence.
    surprise = bursts.evidence.clamp(min=0) * flows.maturity - math.log(2)
    excess = (surprise - _HONEST_BURST).clamp(min=0)
    evidence = (surprise.clamp(max=_HONEST_BURST) + excess.log1p()).where(
        bursts.evidence > -math.inf, -math.inf
    )
    bursts = replace(bursts, evidence=evidence + _fresh_evidence(flows, bursts.legs, 1 - role))
    bursts = bursts[bursts.evidence.amax(1) > _PROMISING]
    return bursts.plus(_aloof_evidence(flows, bursts.legs))


def _fresh_evidence(flows: Flows, legs: Tensor, end: int) -> Tensor:
    """[roots, k]: half of all fans are taken to use accounts opened for them, as two in five."""
    fresh = flows.fresh[end]
    usual = flows.fresh_shares[end].clamp(0.02, _FRESH_IN_SCHEMES)
    odds = torch.where(
        fresh[legs], _FRESH_IN_SCHEMES / usual, (1 - _FRESH_IN_SCHEMES) / (1 - usual)
    )
    return torch.nn.functional.softplus(odds.log().cumsum(1)).clamp(max=6) - math.log(2)


def _aloof_evidence(flows: Flows, legs: Tensor) -> Tensor:
    """[roots, k]: an honest burst, such as a collection, is often among people who share other
    counterparties. A scheme's accounts share them no more than any strangers do."""
    usual = flows.acquainted[flows.strangers].float().mean().clamp(0.02, 0.98)
    honest = usual + (1 - usual) * _ACQUAINTED_IN_HONEST_BURSTS
    odds = torch.where(flows.acquainted[legs], usual / honest, (1 - usual) / (1 - honest))
    return odds.log().cumsum(1).clamp(-5, 1)


def _last_window(flows: Flows, role: int) -> Tensor:
    """Each account's strangers in the window before this one."""
    chosen = flows.strangers & (flows.snapshot.edges.window == flows.snapshot.index - 1)
    return flows.ends[role][chosen].bincount(minlength=len(flows.snapshot.keys))
