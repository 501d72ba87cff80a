"""Structuring: a sum split into parts that each stay under a reporting threshold."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from eddywatch.models.detector import DetectorOptions
from eddywatch.models.explain.evidence import Account, Leg, span_of
from eddywatch.models.explain.wording import count, money
from eddywatch.models.patterns.bursts import MOST_LEGS, best_bursts, surprising
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.tensors import pick

FEWEST_PARTS = 3
JUST_UNDER = 0.7
"""A part is from this share of the threshold up to it."""


class Structuring(Pattern):
    """A burst of amounts just under the threshold, at an account that rarely has such."""

    name = "structuring"

    class Options(DetectorOptions, frozen=True):
        """The reporting threshold, which --reporting-threshold sets."""

        threshold: float = Field(10_000, gt=0, lt=1e30)

    def find(self, flows: Flows) -> Matches:
        edges, threshold = flows.snapshot.edges, self.options.threshold
        amount = edges.amount.abs()
        under = (amount >= JUST_UNDER * threshold) & (amount < threshold) & ~edges.routine
        new = [each[pick(under, each)] for each in flows.new]
        if not flows.snapshot.count(len(new[SENDER])):
            return Matches.none(under.device)
        found, rarity = [], _rarity(flows, under)
        for role, roots in enumerate(new):
            hubs = flows.ends[role][roots]
            legs = flows.by_account(role, under).latest_padded(hubs, flows.ticks[roots], MOST_LEGS)
            counts, large = flows.acts(legs, role), _large_ones(flows, role, hubs, threshold)
            habit = (large[:, None] - counts).clamp(min=0) + 0.1
            bursts = surprising(flows, roots, legs, hubs, counts, habit)
            novelty = flows.novelty_evidence(legs).cumsum(1).clamp(0, 3)
            evidence = (novelty + rarity) * max(flows.maturity, 0.5)
            bursts = bursts.where(counts >= FEWEST_PARTS).with_root().plus(evidence)
            found.append(best_bursts(flows, bursts.strongest(), role))
        return Matches.join(found).best()

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        role = SENDER if len({leg.sender for leg in legs}) == 1 else RECEIVER
        hub, amounts = legs[0].party(role), [leg.amount or 0 for leg in legs]
        text = (
            f"{hub} {'received' if role else 'sent'} {count(len(legs), 'payment')} just under"
            f" {money(self.options.threshold)} within {span_of(legs)}, from {money(min(amounts))}"
            f" to {money(max(amounts))} and {money(sum(amounts))} in all"
        )
        return text, [hub, *(leg.party(1 - role) for leg in legs)]


def _rarity(flows: Flows, under: Tensor) -> Tensor:
    """Of such amounts in this stream. One account's flood of them does not make them common."""
    ends = (flows.ends[role][flows.snapshot.held(role, under)] for role in (SENDER, RECEIVER))
    counts = torch.stack([end.bincount().clamp(max=MOST_LEGS).sum() for end in ends])
    return (flows.statistics.live / flows.snapshot.total(counts).min()).log().clamp(max=4)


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
