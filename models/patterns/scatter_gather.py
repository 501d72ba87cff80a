"""Scatter-gather: one origin's money reaches one receiver through several mules."""

from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, span_of
from eddywatch.models.explain.wording import count
from eddywatch.models.patterns.matches import add_leg, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST, NONE, follow
from eddywatch.stream.store.odds import novelty_evidence, origin_evidence, weekly
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.sizes import Positions, recent

MOST_MULES = 12
"""More would add no doubt, and would not fit in an alert's evidence."""

RECEIPTS = 32
"""The receiver's latest receipts, dust aside, among which the other mules are looked for."""

BUSY = 240
"""An account with so many receipts of this size in about ten days is a shop, and no collector."""

PAYROLL = 4 * MOST_MULES
"""An origin that has made so many such payments in about ten days pays wages or benefits. Those
whom it pays often have a landlord or a shop in common."""


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    room, mules = np.empty(RECEIPTS, np.int64), np.empty(MOST_MULES, np.int64)
    for row, at in enumerate(positions):
        edge, collector = edges[at], features[row].receiver
        funding = follow(at, edge.funding)
        if funding == NONE or weekly(collector, RECEIVER, edge.total * edge.scale) >= BUSY:
            continue
        mules[0], found = at, 1
        evidence = edge.hop_evidence + novelty_evidence(edge.novel, edge.traffic)
        if evidence <= 0 or edges[funding].peers >= PAYROLL:
            continue
        for leg in recent(edges, at, RECEIVER, RECEIVER, DUST * edge.total, horizon_us, room):
            other, source = edges[leg], follow(leg, edges[leg].funding)
            if source == NONE or edges[source].ends[SENDER] != edges[funding].ends[SENDER]:
                continue
            branch = other.hop_evidence + novelty_evidence(other.novel, edge.traffic)
            branch += origin_evidence(edges[max(source, funding)], edge.traffic)
            for mule in range(found):
                if edges[mules[mule]].ends[SENDER] == other.ends[SENDER]:
                    branch = 0.0
            if branch > 0 and found < MOST_MULES:
                mules[found], found, evidence = leg, found + 1, evidence + branch
        if found > 1 and improve(matches[row], evidence):
            for mule in range(found):
                add_leg(matches[row], mules[mule])
                add_leg(matches[row], follow(mules[mule], edges[mules[mule]].funding))


class ScatterGather(Pattern):
    """Two or more trails of two payments, with one origin and one receiver.

    Its legs come in pairs, one for each mule: from the mule, then to it.
    """

    name = "scatter_gather"
    is_path = True
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hops = hops_of(legs)
        out, back = hops[1::2], hops[0::2]
        origin, collector, mules = out[0].sender, back[0].receiver, [hop.sender for hop in back]
        accounts = count(len(mules), "account")
        text = f"{origin} spread {total_of(out, 'money')} over {accounts}, which"
        text += f" passed {total_of(back, 'it')} on to {collector} within {span_of(legs)}"
        return text, [origin, collector, *mules]
