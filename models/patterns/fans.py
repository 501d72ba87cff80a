"""Patterns in which one account has a burst of transactions: fans, and structuring."""

import math

import torch
from torch import Tensor

from eddywatch.models.patterns.flows import Flows, Timeline
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.stream.accounts import EVER

SENDER, RECEIVER = 0, 1

FEWEST_LEGS, MOST_LEGS = 4, 24
"""A fan's size. At a hub only the latest legs count, and the rest show that it is a hub."""

FEWEST_PARTS = 3
JUST_UNDER = 0.7
"""Structuring is three or more amounts from this share of the threshold up to it."""

FUNDINGS = 8
"""The latest receipts among which a fan-out's source is looked for."""

_BURSTINESS = 1.6  # honest events cluster more than a Poisson process's, so surprise is tempered


def fan_in(flows: Flows) -> Matches:
    """Strangers pay one account in a burst. It says more once the account passes their sum on."""
    timeline = flows.timeline(RECEIVER, flows.strangers)
    roots, legs, evidence = _burst(flows, timeline, RECEIVER, RECEIVER)
    gathering = _strongest(roots, legs, evidence.where(_includes(legs, roots), -math.inf))

    roots, legs, evidence = _burst(flows, timeline, RECEIVER, SENDER)
    came, left = flows.size[legs].cumsum(1), flows.size[roots, None]
    evidence += flows.amount_evidence(came, left) + flows.novelty_evidence(roots)[:, None]
    fits = flows.passes_on(came, left) & (came > 0) & (left > 0)
    onward = _strongest(roots, legs, evidence.where(fits, -math.inf))
    legs = torch.cat([onward.roots[:, None], onward.legs], 1)
    return Matches.join([gathering, Matches(onward.roots, legs, onward.evidence)]).best()


def fan_out(flows: Flows) -> Matches:
    """One account pays strangers in a burst. It says more if it had just been sent their sum."""
    timeline = flows.timeline(SENDER, flows.strangers)
    roots, legs, evidence = _burst(flows, timeline, SENDER, SENDER)
    evidence = evidence.where(_includes(legs, roots), -math.inf)
    promising = evidence.amax(1) > 0
    roots, legs, evidence = roots[promising], legs[promising], evidence[promising]

    sources = flows.inflows.latest_padded(flows.src[roots], flows.ticks[roots], FUNDINGS)[:, None]
    came, left = flows.size[sources], flows.size[legs].cumsum(1)[:, :, None]
    fits = flows.passes_on(came, left) & (came > 0) & (left > 0) & (sources != NO_LEG)
    fits &= flows.ticks[sources] <= flows.ticks[legs][:, :, None]
    funding = flows.amount_evidence(came, left) + flows.novelty_evidence(sources)
    funding, which = funding.where(fits, 0).clamp(min=0).max(2)
    source = sources[:, 0].gather(1, which).masked_fill(funding == 0, NO_LEG)

    total = evidence + funding
    spreading = _strongest(roots, legs, total)
    legs = torch.cat([spreading.legs, source.gather(1, total.argmax(1, keepdim=True))], 1)
    return Matches(roots, legs, spreading.evidence).best()


def structuring(flows: Flows, threshold: float) -> Matches:
    """A burst of amounts just under a reporting threshold, at an account that rarely has such."""
    amount = flows.snapshot.edges.size
    under = (amount >= JUST_UNDER * threshold) & (amount < threshold)
    roots = flows.new[under[flows.new]]
    if not len(roots):
        return Matches.none(roots.device)
    found = []
    for role, verb in (SENDER, "sent"), (RECEIVER, "received"):
        hubs, nodes = flows.ends[role, roots], len(flows.snapshot.keys)
        legs = flows.timeline(role, under).latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
        # Whoever also moves amounts above the threshold, or usually near it, is hiding nothing.
        large = flows.ends[role, amount >= threshold / 2].bincount(minlength=nodes)[hubs]
        live = flows.snapshot.feature(f"{verb}_live")[hubs].expm1()
        earlier = (flows.snapshot.feature(f"{verb}_ever")[hubs].expm1() - live).clamp(min=0)
        usual = flows.snapshot.feature("usual_earned" if role else "usual_paid")[hubs]
        alike = earlier * (-((usual - math.log(threshold)) ** 2) / 2).exp()
        evidence = _surprise(flows, roots, legs, hubs, large + alike, FEWEST_PARTS, 0.02)
        evidence += flows.novelty_evidence(legs).cumsum(1).clamp(max=3)
        found.append(_strongest(roots, legs, evidence.where(_includes(legs, roots), -math.inf)))
    return Matches.join(found).best()


def _burst(flows: Flows, timeline: Timeline, role: int, end: int) -> tuple[Tensor, Tensor, Tensor]:
    """The new transactions whose account at `end` has enough strangers on this timeline, its latest
    legs up to each, and the evidence [roots, k] of the latest k + 1."""
    roots = flows.new[flows.strangers[flows.new]] if end == role else flows.new
    hubs = flows.ends[end, roots]
    ever = flows.snapshot.feature("new_senders_ever" if role else "new_receivers_ever")[
        hubs
    ].expm1()
    enough = ((timeline.counts[hubs] >= FEWEST_LEGS) & (ever < 20 * MOST_LEGS)).nonzero().flatten()
    roots, hubs = roots[enough], hubs[enough]
    legs = timeline.latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
    return roots, legs, _surprise(flows, roots, legs, hubs, ever[enough], FEWEST_LEGS, 0.3)


def _surprise(
    flows: Flows, roots: Tensor, legs: Tensor, hubs: Tensor, ever: Tensor, fewest: int, prior: float
) -> Tensor:
    """[roots, k]: how unlike the account's own rate the latest k + 1 legs are.

    `ever` counts its events, these included. The rate has a gamma prior worth `prior` events in
    one window, so the count is negative binomial, and a new account is given room to be a shop.
    """
    count = torch.arange(1, legs.shape[1] + 1, device=legs.device)
    span = flows.time[roots, None] - flows.time[legs] + 0.5
    watched = (1 - EVER ** (flows.snapshot.feature("age")[hubs].expm1() + 1)) / (1 - EVER)
    shape = (ever[:, None] - count).clamp(min=0) + prior
    odds = span / ((watched[:, None] - span).clamp(min=0) + 1)
    more = count - 1  # the root itself is given
    ways = (more + shape).lgamma() - shape.lgamma() - count.float().lgamma()
    surprise = (more + shape) * odds.log1p() - more * odds.log() - ways
    counts = (legs != NO_LEG) & (count >= fewest) & (more > shape * odds)
    return (surprise / _BURSTINESS - math.log(4)).where(counts, -math.inf)


def _includes(legs: Tensor, roots: Tensor) -> Tensor:
    """[roots, k]: whether the root is among its latest k + 1 legs, as ties may put it further."""
    return (legs == roots[:, None]).cumsum(1) > 0


def _strongest(roots: Tensor, legs: Tensor, evidence: Tensor) -> Matches:
    """Each root with as many of its latest legs as give the most evidence."""
    strongest, last = evidence.max(1)
    beyond = torch.arange(legs.shape[1], device=legs.device) > last[:, None]
    return Matches(roots, legs.masked_fill(beyond, NO_LEG), strongest)
