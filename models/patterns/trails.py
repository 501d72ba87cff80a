"""Trails of money through accounts, which chains, cycles and scatter-gather are made of."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.stream.edges import SENDER
from eddywatch.stream.tensors import pick, which

MOST_HOPS, FEWEST_HOPS = 6, 3

RECEIPTS = 16
"""The bound at hubs: a payment is traced to this many of its sender's latest receipts."""

BEAM = 8
"""The trails that are followed further from each new transaction, strongest first."""

HOPELESS = -6.0
"""A trail whose evidence has fallen to this is given up."""


@dataclass(frozen=True)
class Trails(Matches):
    """Matches in which each leg funds the one before it."""

    senders: Tensor
    """Each leg's, by key."""

    @classmethod
    def begun(cls, roots: Tensor, refs: Tensor, senders: Tensor, evidence: Tensor) -> Self:
        """Trails of one leg."""
        return cls(roots, refs.unsqueeze(1), evidence, senders.unsqueeze(1))


class Traced(NamedTuple):
    """The trails that lead to the new transactions, each with its newest leg first."""

    open: Matches
    closed: Matches
    """These two are each root's best of three to six legs. A closed one ends where it began."""

    two_legs: Trails


def trace(flows: Flows) -> Traced:
    """A beam search backwards in time from each new transaction."""
    new, keys = flows.new[SENDER], flows.snapshot.keys
    trails = Trails.begun(new, *as_legs(flows, new), flows.novelty_evidence(new))
    none = Matches.none(new.device)
    chains, cycles = [none], [none]
    for legs in range(2, MOST_HOPS + 1):
        trails = extend(flows, trails, new if legs == 2 else None)
        origin = pick(flows.dst, trails.roots)  # if it is a ring
        closed = trails.senders[:, -1] == pick(keys, origin)
        if closed.any():
            rings, trails = trails[closed], trails[~closed]
            if legs >= FEWEST_HOPS:
                evidence = rings.evidence + flows.origin_evidence(origin[closed])
                cycles.append(Matches(rings.roots, rings.legs, evidence))
        trails = trails.best(BEAM, HOPELESS)
        if legs >= FEWEST_HOPS:
            chains.append(trails)
        else:
            hops = trails
        if not flows.snapshot.count(len(trails)):
            break
    return Traced(Matches.join(chains).best(), Matches.join(cycles).best(), hops)


def extend(flows: Flows, trails: Trails, at_hand: Tensor | None = None) -> Trails:
    """Each trail with one more leg before it: a receipt that could have funded its oldest leg.

    `at_hand` are those legs' positions, where they are at hand.
    """
    fundings = partial(_fundings, flows)
    trail, *leg, evidence = (
        flows.snapshot.visit(trails.legs[:, -1], fundings) if at_hand is None else fundings(at_hand)
    )
    trails, (ref, sender) = trails[trail], (each.unsqueeze(1) for each in leg)
    legs, senders = torch.cat([trails.legs, ref], 1), torch.cat([trails.senders, sender], 1)
    longer = Trails(trails.roots, legs, trails.evidence + evidence, senders)
    revisits = (trails.senders == sender).any(1)
    return longer[~revisits] if revisits.any() else longer


def as_legs(flows: Flows, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Their references and their senders' keys, which hold throughout the graph."""
    return flows.snapshot.refs(positions), pick(flows.snapshot.keys, pick(flows.src, positions))


def _fundings(flows: Flows, payments: Tensor) -> tuple[Tensor, ...]:
    payment, came, left = earlier_receipts(flows, flows.src, payments)
    fits = flows.passes_on(pick(flows.size, came), pick(flows.size, left))
    fits = which(fits & (pick(flows.ts_us, came) <= pick(flows.ts_us, left)))
    payment, came, left = pick(payment, fits), pick(came, fits), pick(left, fits)
    return payment, *as_legs(flows, came), flows.hop_evidence(came, left)


def earlier_receipts(flows: Flows, end: Tensor, legs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """At one end of each leg: which leg each is for, the receipt, and that leg."""
    leg, came = flows.inflows.latest(pick(end, legs), pick(flows.ticks, legs), RECEIPTS)
    return leg, came, pick(legs, leg)
