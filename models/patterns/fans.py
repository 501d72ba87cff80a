"""Patterns in which one account has a burst of transactions: fans, and structuring."""

import math

import torch
from torch import Tensor

from eddywatch.models.patterns.flows import RECEIVER, SENDER, Flows, Timeline
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.stream.accounts import EVER

FEWEST_LEGS, MOST_LEGS = 4, 24
"""A fan's size. At a hub only the latest legs count, and the rest show that it is a hub."""

FEWEST_PARTS = 3
JUST_UNDER = 0.7
"""Structuring is three or more amounts from this share of the threshold up to it."""

FUNDINGS = 8
"""The latest receipts among which a fan-out's source is looked for."""

_BURSTINESS = 1.6  # honest events cluster more than a Poisson process's, so surprise is tempered
_HONEST_BURST = 6.0  # and honest bursts happen, so past this a count alone adds little
_FRESH_IN_SCHEMES = 0.4
_ACQUAINTED = 0.4
_PROMISING = -1.0


def fan_in(flows: Flows) -> Matches:
    """Strangers pay one account in a burst. It says more once the account passes their sum on."""
    timeline = flows.timeline(RECEIVER, flows.strangers)
    roots, legs, evidence = _burst(flows, timeline, RECEIVER, RECEIVER)
    gathering = _strongest(roots, legs, evidence.where(_includes(legs, roots), -math.inf))

    roots, legs, evidence = _burst(flows, timeline, RECEIVER, SENDER)
    came, left = flows.size[legs].cumsum(1), flows.size[roots, None]
    promptness = flows.time_evidence(legs[:, 0], roots, SENDER)
    evidence += flows.amount_evidence(came, left) + promptness[:, None]
    fits = flows.passes_on(came, left) & (came > 0) & (left > 0)
    onward = _strongest(roots, legs, evidence.where(fits, -math.inf))
    legs = torch.cat([onward.roots[:, None], onward.legs], 1)
    found = Matches.join([gathering, Matches(onward.roots, legs, onward.evidence)])
    return _uncrowded(flows, found.best(), RECEIVER)


def fan_out(flows: Flows) -> Matches:
    """One account pays strangers in a burst. It says more if it had just been sent their sum."""
    timeline = flows.timeline(SENDER, flows.strangers)
    roots, legs, evidence = _burst(flows, timeline, SENDER, SENDER)
    evidence = evidence.where(_includes(legs, roots), -math.inf)

    sources = flows.inflows.latest_padded(flows.src[roots], flows.ticks[roots], FUNDINGS)[:, None]
    came, left = flows.size[sources], flows.size[legs].cumsum(1)[:, :, None]
    fits = flows.passes_on(came, left) & (came > 0) & (left > 0) & (sources != NO_LEG)
    fits &= flows.ticks[sources] <= flows.ticks[legs][:, :, None]
    promptness = flows.time_evidence(sources, legs[:, :, None], RECEIVER)
    funding = flows.amount_evidence(came, left) + promptness
    funding, which = funding.where(fits, 0).clamp(min=0).max(2)
    source = sources[:, 0].gather(1, which).masked_fill(funding == 0, NO_LEG)

    total = evidence + funding
    spreading = _strongest(roots, legs, total)
    legs = torch.cat([spreading.legs, source.gather(1, total.argmax(1, keepdim=True))], 1)
    return _uncrowded(flows, Matches(roots, legs, spreading.evidence).best(), SENDER)


def structuring(flows: Flows, threshold: float) -> Matches:
    """A burst of amounts just under a reporting threshold, at an account that rarely has such."""
    amount = flows.snapshot.edges.size
    under = (amount >= JUST_UNDER * threshold) & (amount < threshold)
    roots = flows.new[under[flows.new]]
    if not len(roots):
        return Matches.none(roots.device)
    found, rarity = [], (-under.float().mean().log()).clamp(max=4)
    for role, verb in (SENDER, "sent"), (RECEIVER, "received"):
        hubs, nodes = flows.ends[role, roots], len(flows.snapshot.keys)
        legs = flows.timeline(role, under).latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
        # Whoever also moves amounts above the threshold, or usually near it, is hiding nothing.
        large = flows.ends[role, amount >= threshold / 2].bincount(minlength=nodes)[hubs]
        live = flows.snapshot.feature(f"{verb}_live")[hubs].expm1()
        earlier = (flows.snapshot.feature(f"{verb}_ever")[hubs].expm1() - live).clamp(min=0)
        usual = flows.snapshot.feature("usual_earned" if role else "usual_paid")[hubs]
        alike = earlier * (-((usual - math.log(threshold)) ** 2) / 2).exp()
        surprise = _surprise(flows, roots, legs, hubs, large + alike, 0.1)
        evidence = surprise / _BURSTINESS + flows.novelty_evidence(legs).cumsum(1).clamp(0, 3)
        counts = _includes(legs, roots) & (legs != NO_LEG) & (surprise > 0)
        counts &= flows.acts(legs) >= FEWEST_PARTS
        found.append(_strongest(roots, legs, (evidence + rarity).where(counts, -math.inf)))
    return Matches.join(found).best()


def _burst(flows: Flows, timeline: Timeline, role: int, end: int) -> tuple[Tensor, Tensor, Tensor]:
    """The new transactions whose account at `end` has enough strangers on this timeline, its latest
    legs up to each, and the evidence [roots, k] of the latest k + 1."""
    roots = flows.new[flows.strangers[flows.new]] if end == role else flows.new
    hubs = flows.ends[end, roots]
    counted = flows.snapshot.feature("new_senders_ever" if role else "new_receivers_ever")
    ever = counted[hubs].expm1()
    enough = ((timeline.counts[hubs] >= FEWEST_LEGS) & (ever < 10 * MOST_LEGS)).nonzero().flatten()
    roots, hubs = roots[enough], hubs[enough]
    legs = timeline.latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
    surprise = _surprise(flows, roots, legs, hubs, ever[enough], 0.3) / _BURSTINESS
    surprise = surprise * flows.maturity - math.log(4)  # each length is another chance
    evidence = torch.minimum(surprise, (surprise - _HONEST_BURST) / 4 + _HONEST_BURST)
    evidence += _fresh_evidence(flows, legs, 1 - role)
    counts = (flows.acts(legs) >= FEWEST_LEGS) & (legs != NO_LEG) & (surprise > -math.log(4))
    promising = (evidence.where(counts, -math.inf).amax(1) > _PROMISING).nonzero().flatten()
    roots, legs, evidence, counts = (each[promising] for each in (roots, legs, evidence, counts))
    return roots, legs, (evidence + _aloof_evidence(flows, legs)).where(counts, -math.inf)


def _surprise(
    flows: Flows, roots: Tensor, legs: Tensor, hubs: Tensor, ever: Tensor, prior: float
) -> Tensor:
    """[roots, k]: how far the latest k + 1 legs exceed the account's own rate, or 0.

    `ever` counts its events, these included. The rate has a gamma prior worth `prior` events in
    one window, so the count is negative binomial, and a new account is given room to be a shop.
    """
    more = torch.arange(legs.shape[1], device=legs.device).float()  # the root itself is given
    span = flows.time[roots, None] - flows.time[legs] + 0.5
    watched = (1 - EVER ** (flows.snapshot.feature("age")[hubs].expm1() + 1)) / (1 - EVER)
    shape = (ever[:, None] - more - 1).clamp(min=0) + prior
    odds = span / ((watched[:, None] - span).clamp(min=0) + 1)
    ways = (more + shape).lgamma() - shape.lgamma() - (more + 1).lgamma()
    surprise = (more + shape) * odds.log1p() - more * odds.log() - ways
    return surprise.where(more > shape * odds, 0)


def _fresh_evidence(flows: Flows, legs: Tensor, end: int) -> Tensor:
    """[roots, k]: half of all fans are taken to use accounts opened for them, as two in five."""
    fresh = flows.fresh[end]
    usual = fresh[flows.strangers].float().mean().clamp(0.02, _FRESH_IN_SCHEMES)
    odds = torch.where(
        fresh[legs], _FRESH_IN_SCHEMES / usual, (1 - _FRESH_IN_SCHEMES) / (1 - usual)
    )
    return torch.nn.functional.softplus(odds.log().cumsum(1)).clamp(max=6) - math.log(2)


def _aloof_evidence(flows: Flows, legs: Tensor) -> Tensor:
    """[roots, k]: an honest burst, such as a collection, is often among people who share other
    counterparties. A scheme's accounts share them no more than any strangers do."""
    usual = flows.acquainted[flows.strangers].float().mean().clamp(0.02, 0.98)
    honest = usual + (1 - usual) * _ACQUAINTED
    odds = torch.where(flows.acquainted[legs], usual / honest, (1 - usual) / (1 - honest))
    return odds.log().cumsum(1).clamp(-5, 1)


def _uncrowded(flows: Flows, fans: Matches, role: int) -> Matches:
    """When many accounts burst in the same window, it is rent day or pay day."""
    hubs = len(flows.ends[role, fans.legs[fans.evidence > _HONEST_BURST / 2, 1]].unique())
    crowding = hubs / (4 + len(flows.new) / 1000)
    if crowding <= 1:
        return fans
    return Matches(fans.roots, fans.legs, fans.evidence - 4 * math.log(crowding)).best()


def _includes(legs: Tensor, roots: Tensor) -> Tensor:
    """[roots, k]: whether the root is among its latest k + 1 legs, as ties may put it further."""
    return (legs == roots[:, None]).cumsum(1) > 0


def _strongest(roots: Tensor, legs: Tensor, evidence: Tensor) -> Matches:
    """Each root with as many of its latest legs as give the most evidence."""
    strongest, last = evidence.max(1)
    beyond = torch.arange(legs.shape[1], device=legs.device) > last[:, None]
    return Matches(roots, legs.masked_fill(beyond, NO_LEG), strongest)
