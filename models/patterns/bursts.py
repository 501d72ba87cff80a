"""An account's latest transactions of some kind, and how unlike it so many so soon are."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.stream.features.accounts import EVER
from eddywatch.stream.tensors import pick, which

MOST_LEGS = 24
"""At a hub only the latest legs count, and only they are shown."""

_BURSTINESS = 1.6  # honest events cluster more than a Poisson process's, so surprise is tempered


@dataclass(frozen=True)
class Bursts:
    """Candidate bursts: each root's legs, newest first, with the evidence in each prefix."""

    roots: Tensor
    legs: Tensor
    evidence: Tensor

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, chosen: Tensor) -> Self:
        rows = which(chosen)
        return type(self)(*(column.index_select(0, rows) for column in vars(self).values()))

    def plus(self, evidence: Tensor) -> Self:
        return type(self)(self.roots, self.legs, self.evidence + evidence)

    def where(self, holds: Tensor) -> Self:
        return type(self)(self.roots, self.legs, self.evidence.masked_fill(~holds, -math.inf))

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
    the last `apart` windows. The rate is then gamma distributed and the count negative binomial,
    which gives a new account room to be a shop.
    """
    more = counts - 1.0  # the root itself is given
    span = pick(flows.time, roots).unsqueeze(1) - pick(flows.time, legs)
    span += 0.5 if flows.statistics.coarse else 0.2
    watched = (1 - EVER ** (pick(flows.ages, hubs) + 1)) / (1 - EVER)
    odds = span / (watched.unsqueeze(1) - span.clamp(min=apart)).clamp_(min=0).add_(1)
    ways = (both := more + habit).lgamma() - habit.lgamma() - counts.lgamma()
    surprise = both * odds.log1p() - more * odds.log() - ways
    is_burst = (more > habit * odds) & (legs != NO_LEG)
    return Bursts(roots, legs, surprise / _BURSTINESS).where(is_burst)


def best_bursts(flows: Flows, found: Matches, role: int) -> Matches:
    """Each root's best burst, from those whose legs are still positions.

    When many accounts burst in the same window, it is rent day or pay day, so each says less.
    """
    found = found[found.evidence > 0]
    legs = pad(found.legs, (0, MOST_LEGS + 1 - found.legs.shape[1]), value=NO_LEG)
    hubs = len(flows.ends[role][legs[found.evidence > 3, 1]].unique()) if len(found) else 0
    crowding = flows.snapshot.count(hubs) / (4 + flows.snapshot.arrived / 1000)
    return flows.matches(found.roots, legs, found.evidence - 4 * math.log(max(crowding, 1)))
