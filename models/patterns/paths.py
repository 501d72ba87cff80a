"""Patterns in which money passes through accounts: chains, cycles and scatter-gather."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.stream.border import RECEIVER, SENDER
from eddywatch.stream.tensors import pick, which

MOST_HOPS, FEWEST_HOPS = 6, 3

RECEIPTS = 16
"""The bound at hubs: a payment is traced to this many of its sender's latest receipts."""

BEAM = 8
"""The trails that are followed further from each new transaction, strongest first."""

HOPELESS = -6.0
"""A trail whose evidence has fallen to this is given up."""

MOST_MULES = 12


@dataclass(frozen=True)
class Trails(Matches):
    """Legs that each fund the one before them. They may lead far from this worker's accounts."""

    senders: Tensor
    """Each leg's, by key."""


def chains_and_cycles(flows: Flows) -> tuple[Matches, Matches, Trails]:
    """Trails of three to six legs, newest leg first: open ones, and those that end where they
    began. Then the trails of two legs, which `scatter_gather` builds on."""
    new, keys = flows.new[SENDER], flows.snapshot.keys
    trails = _trails(new, *_legs(flows, new), flows.novelty_evidence(new))
    none = Matches.none(new.device)
    chains, cycles = [none], [none]
    for legs in range(2, MOST_HOPS + 1):
        trails = _extend(flows, trails, new if legs == 2 else None)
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
        if not flows.border.group.total(len(trails)):
            break
    return Matches.join(chains).best(), Matches.join(cycles).best(), hops


def scatter_gather(flows: Flows, hops: Trails) -> Matches:
    """One origin's money reaches one receiver through two or more different accounts."""
    border = flows.border
    if not border.group.total(len(hops)):
        return Matches.none(hops.roots.device)
    siblings = border.follow(border.names(hops.roots, RECEIVER), partial(_siblings, flows))
    branches = _extend(flows, _trails(*siblings))
    branches = branches[branches.senders[:, 1] == pick(hops.senders[:, 1], branches.roots)]
    if not border.group.total(len(branches)):
        return Matches.none(hops.roots.device)
    of_origin = border.look_up(branches.legs[:, 1], lambda at: flows.origin_evidence(flows.src[at]))
    # Keep each mule's best branch, then each hop's best mules.
    mules, mule = branches.senders[:, 0].unique(return_inverse=True)
    of_mule = branches.roots * len(mules) + mule
    by_mule = Matches(of_mule, branches.legs, branches.evidence + of_origin).best()
    by_hop = Matches(by_mule.roots // max(len(mules), 1), by_mule.legs, by_mule.evidence)
    return _gathered(hops, by_hop.best(MOST_MULES - 1)).best()


def _trails(roots: Tensor, names: Tensor, senders: Tensor, evidence: Tensor) -> Trails:
    return Trails(roots, names.unsqueeze(1), evidence, senders.unsqueeze(1))


def _extend(flows: Flows, trails: Trails, at_hand: Tensor | None = None) -> Trails:
    """Each trail with one more leg before it: a receipt that could have funded its oldest leg.

    `at_hand` are those legs' positions, where all are at home here.
    """
    fundings = partial(_fundings, flows)
    trail, *leg, evidence = (
        flows.border.follow(trails.legs[:, -1], fundings) if at_hand is None else fundings(at_hand)
    )
    trails, (name, sender) = trails[trail], (each.unsqueeze(1) for each in leg)
    legs, senders = torch.cat([trails.legs, name], 1), torch.cat([trails.senders, sender], 1)
    longer = Trails(trails.roots, legs, trails.evidence + evidence, senders)
    revisits = (trails.senders == sender).any(1)
    return longer[~revisits] if revisits.any() else longer


def _legs(flows: Flows, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Their names and their senders' keys, which mean the same to every worker."""
    return flows.border.names(positions), pick(flows.snapshot.keys, pick(flows.src, positions))


def _fundings(flows: Flows, payments: Tensor) -> tuple[Tensor, ...]:
    payment, came, left = _earlier_receipts(flows, flows.src, payments)
    fits = flows.passes_on(pick(flows.size, came), pick(flows.size, left))
    fits = which(fits & (pick(flows.ts_us, came) <= pick(flows.ts_us, left)))
    payment, came, left = pick(payment, fits), pick(came, fits), pick(left, fits)
    return payment, *_legs(flows, came), flows.hop_evidence(came, left)


def _siblings(flows: Flows, receipts: Tensor) -> tuple[Tensor, ...]:
    """What the same account received from others, until then."""
    receipt, sibling, own = _earlier_receipts(flows, flows.dst, receipts)
    other = pick(flows.src, sibling) != pick(flows.src, own)
    other = which(other & (pick(flows.ts_us, sibling) <= pick(flows.ts_us, own)))
    receipt, sibling = pick(receipt, other), pick(sibling, other)
    return receipt, *_legs(flows, sibling), flows.novelty_evidence(sibling)


def _earlier_receipts(flows: Flows, end: Tensor, legs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """At one end of each leg: which leg each is for, the receipt, and that leg."""
    leg, came = flows.inflows.latest(pick(end, legs), pick(flows.ticks, legs), RECEIPTS)
    return leg, came, pick(legs, leg)


def _gathered(hops: Matches, branches: Matches) -> Matches:
    """Each hop that has branches, with their legs after its own and their evidence added."""
    owners, order = branches.roots.sort(stable=True)
    hop, group, counts = owners.unique_consecutive(return_inverse=True, return_counts=True)
    place = torch.arange(len(group), device=group.device) - (counts.cumsum(0) - counts)[group]
    legs: Tensor = hop.new_full((len(hop), MOST_MULES, 2), NO_LEG)
    legs[:, 0], legs[group, place + 1] = hops.legs[hop], branches.legs[order]
    evidence = hops.evidence[hop].index_add(0, group, branches.evidence[order])
    return Matches(hops.roots[hop], legs.flatten(1), evidence)
