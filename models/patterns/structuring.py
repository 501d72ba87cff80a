"""Structuring: a sum split into parts that each stay under a reporting threshold."""

import math

import torch
from torch import Tensor

from eddywatch.models.patterns.bursts import MOST_LEGS, settled, surprising
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.stream.border import RECEIVER, SENDER
from eddywatch.stream.tensors import pick

FEWEST_PARTS = 3
JUST_UNDER = 0.7
"""A part is from this share of the threshold up to it."""


def structuring(flows: Flows, threshold: float) -> Matches:
    """A burst of amounts just under the threshold, at an account that rarely has such."""
    edges = flows.snapshot.edges
    amount = edges.amount.abs()
    under = (amount >= JUST_UNDER * threshold) & (amount < threshold) & ~edges.routine
    new = [each[pick(under, each)] for each in flows.new]
    if not flows.border.group.total(len(new[SENDER])):
        return Matches.none(under.device)
    found, rarity = [], _rarity(flows, under)
    for role, roots in enumerate(new):
        hubs = flows.ends[role][roots]
        legs = flows.timeline(role, under).latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
        counts = flows.acts(legs, role)
        habit = (_large_ones(flows, role, hubs, threshold)[:, None] - counts).clamp(min=0) + 0.1
        bursts = surprising(flows, roots, legs, hubs, counts, habit).where(counts >= FEWEST_PARTS)
        novelty = flows.novelty_evidence(legs).cumsum(1).clamp(0, 3)
        evidence = (novelty + rarity) * max(flows.maturity, 0.5)
        found.append(settled(flows, bursts.with_root().plus(evidence).strongest(), role))
    return Matches.join(found).best()


def _rarity(flows: Flows, under: Tensor) -> Tensor:
    """Of such amounts in this stream. One account's flood of them does not make them common."""
    ends = (flows.ends[role][flows.border.own(role, under)] for role in (SENDER, RECEIVER))
    counts = torch.stack([end.bincount().clamp(max=MOST_LEGS).sum() for end in ends])
    return (flows.statistics.live / flows.border.group.sum(counts).min()).log().clamp(max=4)


def _large_ones(flows: Flows, role: int, hubs: Tensor, threshold: float) -> Tensor:
    """About how many amounts near or above the threshold each has had in this role. Whoever moves
    such sums anyway is hiding nothing."""
    snapshot, verb = flows.snapshot, "received" if role else "sent"
    large = flows.ends[role][snapshot.edges.size >= threshold / 2]
    live, ever = (snapshot.feature(f"{verb}_{span}")[hubs].expm1() for span in ("live", "ever"))
    usual = snapshot.feature("usual_earned" if role else "usual_paid")[hubs]
    nearness = (-((usual - math.log(threshold)) ** 2) / 2).exp()
    expired = (ever - live).clamp(min=0) * nearness
    return large.bincount(minlength=len(snapshot.keys))[hubs] + expired
