"""Scatter-gather: one origin's money reaches one receiver through several mules."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from eddywatch.models.explain.evidence import Account, Leg, span_of, sum_of
from eddywatch.models.explain.wording import count
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import NO_LEG, Matches
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.models.patterns.trails import Trails, as_legs, earlier_receipts, extend, trace
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.tensors import pick, which

MOST_MULES = 12
"""More would add no doubt, and would not fit in an alert's evidence."""


class ScatterGather(Pattern):
    """Two or more trails of two payments, with one origin and one receiver.

    Its legs come in pairs, one for each mule: from the mule, then to it.
    """

    name = "scatter_gather"
    is_path = True

    def find(self, flows: Flows) -> Matches:
        snapshot, hops = flows.snapshot, flows.shared(trace).two_legs
        if not snapshot.count(len(hops)):
            return Matches.none(hops.roots.device)
        siblings = snapshot.visit(snapshot.refs(hops.roots, RECEIVER), partial(_siblings, flows))
        branches = extend(flows, Trails.begun(*siblings))
        branches = branches[branches.senders[:, -1] == pick(hops.senders[:, -1], branches.roots)]
        if not snapshot.count(len(branches)):
            return Matches.none(hops.roots.device)
        of_origin = snapshot.look_up(
            branches.legs[:, -1], lambda at: flows.origin_evidence(flows.src[at])
        )
        # Keep each mule's best branch, then each hop's best mules.
        mules, mule = branches.senders[:, 0].unique(return_inverse=True)
        of_mule = branches.roots * len(mules) + mule
        by_mule = Matches(of_mule, branches.legs, branches.evidence + of_origin).best()
        by_hop = Matches(by_mule.roots // max(len(mules), 1), by_mule.legs, by_mule.evidence)
        return _gathered(hops, by_hop.best(MOST_MULES - 1)).best()

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        out, back = legs[1::2], legs[0::2]
        origin, collector, mules = out[0].sender, back[0].receiver, [leg.sender for leg in back]
        text = f"{origin} spread {sum_of(out, 'money')} over {count(len(mules), 'account')}, which"
        text += f" passed {sum_of(back, 'it')} on to {collector} within {span_of(legs)}"
        return text, [origin, collector, *mules]


def _siblings(flows: Flows, receipts: Tensor) -> tuple[Tensor, ...]:
    """What the same account received from others, until then."""
    receipt, sibling, own = earlier_receipts(flows, flows.dst, receipts)
    other = pick(flows.src, sibling) != pick(flows.src, own)
    other = which(other & (pick(flows.ts_us, sibling) <= pick(flows.ts_us, own)))
    receipt, sibling = pick(receipt, other), pick(sibling, other)
    return receipt, *as_legs(flows, sibling), flows.novelty_evidence(sibling)


def _gathered(hops: Matches, branches: Matches) -> Matches:
    """Each hop that has branches, with their legs after its own and their evidence added."""
    owners, order = branches.roots.sort(stable=True)
    hop, group, counts = owners.unique_consecutive(return_inverse=True, return_counts=True)
    place = torch.arange(len(group), device=group.device) - (counts.cumsum(0) - counts)[group]
    legs: Tensor = hop.new_full((len(hop), MOST_MULES, 2), NO_LEG)
    legs[:, 0], legs[group, place + 1] = hops.legs[hop], branches.legs[order]
    evidence = hops.evidence[hop].index_add(0, group, branches.evidence[order])
    return Matches(hops.roots[hop], legs.flatten(1), evidence)
