"""Patterns in which money passes through accounts: chains, cycles and scatter-gather."""

import torch
from torch import Tensor

from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches

MOST_HOPS, FEWEST_HOPS = 6, 3

RECEIPTS = 16
"""The bound at hubs: a payment is traced to this many of its sender's latest receipts."""

BEAM = 8
"""The trails that are followed further from each new transaction, strongest first."""

HOPELESS = -6.0
"""A trail whose evidence has fallen to this is given up."""

MOST_MULES = 12


def chains_and_cycles(flows: Flows) -> tuple[Matches, Matches, Matches]:
    """Trails of three to six legs, newest leg first: open ones, and those that end where they
    began. Then the trails of two legs, which `scatter_gather` builds on."""
    trails = Matches(flows.new, flows.new[:, None], flows.novelty_evidence(flows.new))
    none = Matches.none(flows.new.device)
    chains, cycles, hops = [none], [none], none
    for legs in range(2, MOST_HOPS + 1):
        if not len(trails):
            break
        trails = _extend(flows, trails)
        origin = flows.src[trails.legs[:, -1]]
        closed = origin == flows.dst[trails.roots]
        if legs >= FEWEST_HOPS and closed.any():
            rings = trails[closed]
            evidence = rings.evidence + flows.origin_evidence(origin[closed])
            cycles.append(Matches(rings.roots, rings.legs, evidence))
        trails = trails[~closed].best(BEAM, HOPELESS)
        if legs >= FEWEST_HOPS:
            chains.append(trails)
        else:
            hops = trails
    return Matches.join(chains).best(), Matches.join(cycles).best(), hops


def scatter_gather(flows: Flows, hops: Matches) -> Matches:
    """One origin's money reaches one receiver through two or more different accounts."""
    if not len(hops):
        return hops
    origin, receiver = flows.src[hops.legs[:, 1]], flows.dst[hops.roots]
    hop, sibling = flows.inflows.latest(receiver, flows.ticks[hops.roots], RECEIPTS)
    other = flows.src[sibling] != flows.src[hops.roots[hop]]
    other &= flows.snapshot.edges.ts_us[sibling] <= flows.snapshot.edges.ts_us[hops.roots[hop]]
    hop, sibling = hop[other], sibling[other]
    if not len(hop):
        return Matches.none(hop.device)
    branches = _extend(flows, Matches(hop, sibling[:, None], flows.novelty_evidence(sibling)))
    branches = branches[flows.src[branches.legs[:, 1]] == origin[branches.roots]]
    if not len(branches):
        return Matches.none(hop.device)
    # Keep each mule's best branch, then each hop's best mules.
    nodes = len(flows.snapshot.keys)
    by_mule = branches.roots * nodes + flows.src[branches.legs[:, 0]]
    evidence = branches.evidence + flows.origin_evidence(origin[branches.roots])
    branches = Matches(by_mule, branches.legs, evidence).best()
    branches = Matches(branches.roots // nodes, branches.legs, branches.evidence)
    return _gathered(hops, branches.best(MOST_MULES - 1)).best()


def _extend(flows: Flows, trails: Matches) -> Matches:
    """Each trail with one more leg before it: a receipt that could have funded its oldest leg."""
    oldest = trails.legs[:, -1]
    trail, came = flows.inflows.latest(flows.src[oldest], flows.ticks[oldest], RECEIPTS)
    fits = flows.passes_on(flows.size[came], flows.size[oldest[trail]]).nonzero().flatten()
    trail, came = trail[fits], came[fits]
    trails, ts_us = trails[trail], flows.snapshot.edges.ts_us
    left = trails.legs[:, -1]
    legs = torch.cat([trails.legs, came[:, None]], 1)
    longer = Matches(trails.roots, legs, trails.evidence + flows.hop_evidence(came, left))
    revisits = (flows.src[trails.legs] == flows.src[came][:, None]).any(1)
    return longer[~revisits & (ts_us[came] <= ts_us[left])]


def _gathered(hops: Matches, branches: Matches) -> Matches:
    """Each hop that has branches, with their legs after its own and their evidence added."""
    owners, order = branches.roots.sort(stable=True)
    hop, group, counts = owners.unique_consecutive(return_inverse=True, return_counts=True)
    place = torch.arange(len(group), device=group.device) - (counts.cumsum(0) - counts)[group]
    legs: Tensor = hop.new_full((len(hop), MOST_MULES, 2), NO_LEG)
    legs[:, 0], legs[group, place + 1] = hops.legs[hop], branches.legs[order]
    evidence = hops.evidence[hop].index_add(0, group, branches.evidence[order])
    return Matches(hops.roots[hop], legs.flatten(1), evidence)
