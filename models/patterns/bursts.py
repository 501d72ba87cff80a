"""An account's latest transactions of some kind, and how unlike it so many so soon are."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.stream.accounts import EVER

MOST_LEGS = 24
"""At a hub only the latest legs count, and only they are shown."""

_BURSTINESS = 1.6  # honest events cluster more than a Poisson process's, so surprise is tempered


@dataclass(frozen=True)
class Bursts:
    """For each root, legs newest first. Column k of the evidence is for the latest k + 1."""

    roots: Tensor
    legs: Tensor
    evidence: Tensor

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, chosen: Tensor) -> Self:
        rows = chosen.nonzero().flatten()
        return type(self)(self.roots[rows], self.legs[rows], self.evidence[rows])

    def plus(self, evidence: Tensor) -> Self:
        return type(self)(self.roots, self.legs, self.evidence + evidence)

    def where(self, holds: Tensor) -> Self:
        return type(self)(self.roots, self.legs, self.evidence.where(holds, -math.inf))

    def with_root(self) -> Self:
        """Only the lengths that take in the root, which ties in time may put further back."""
        return self.where((self.legs == self.roots[:, None]).cumsum(1) > 0)

    def strongest(self) -> Matches:
        """Each root with as many of its latest legs as give the most evidence."""
        evidence, last = self.evidence.max(1)
        beyond = torch.arange(self.legs.shape[1], device=last.device) > last[:, None]
        return Matches(self.roots, self.legs.masked_fill(beyond, NO_LEG), evidence)


def surprising(
    flows: Flows,
    roots: Tensor,
    legs: Tensor,
    hubs: Tensor,
    counts: Tensor,
    habit: Tensor,
    apart: Tensor | float = 0,
) -> Bursts:
    """How far `counts` [roots, k] in the legs' span exceed each hub's own rate.

    `habit` [roots, k] is its other events, with a prior's worth added, from before the span or
    the last `apart` windows. The rate is then gamma distributed
    and the count negative binomial, which gives a new account room to be a shop.
    """
    more = counts - 1.0  # the root itself is given
    span = flows.time[roots, None] - flows.time[legs] + (0.5 if flows.coarse else 0.2)
    watched = (1 - EVER ** (flows.ages[hubs] + 1)) / (1 - EVER)
    odds = span / ((watched[:, None] - span.clamp(min=apart)).clamp(min=0) + 1)
    ways = (more + habit).lgamma() - habit.lgamma() - (more + 1).lgamma()
    surprise = (more + habit) * odds.log1p() - more * odds.log() - ways
    return Bursts(roots, legs, surprise / _BURSTINESS).where(
        (more > habit * odds) & (legs != NO_LEG)
    )


def uncrowded(flows: Flows, found: Matches, role: int) -> Matches:
    """When many accounts burst in the same window, it is rent day or pay day."""
    hubs = len(flows.ends[role, found.legs[found.evidence > 3, 1]].unique())
    crowding = hubs / (4 + len(flows.new) / 1000)
    if crowding <= 1:
        return found
    return Matches(found.roots, found.legs, found.evidence - 4 * math.log(crowding)).best()
