"""The chain: money passes through one account after another."""

from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of
from eddywatch.models.patterns.matches import add_legs, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.edge import NONE, follow
from eddywatch.stream.store.odds import novelty_evidence
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.sizes import Positions
from eddywatch.stream.store.trails import FEWEST_HOPS, MOST_HOPS


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    path = np.empty(MOST_HOPS, np.int64)
    for row, at in enumerate(positions):
        edge = edges[at]
        if edge.hops < FEWEST_HOPS or features[row].trail_evidence <= 0:
            continue
        leg, evidence = at, novelty_evidence(edge.novel, edge.traffic)
        for hops in range(1, edge.hops + 1):
            path[hops - 1] = leg
            if hops >= FEWEST_HOPS and improve(matches[row], evidence):
                add_legs(matches[row], path[:hops])
            leg, evidence = follow(leg, edges[leg].funding), evidence + edges[leg].hop_evidence
            if leg == NONE:
                break


class Chain(Pattern):
    """An open trail of three to twelve payments. Its legs are newest first."""

    name = "chain"
    is_path = True
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hops = hops_of(legs)
        origin, last, mules = hops[-1].sender, hops[0], [hop.receiver for hop in hops[:0:-1]]
        text = f"{total_of(hops[-1:], 'Money')} from {origin} passed through {names_of(mules)}"
        text += f" to {last.receiver} within {span_of(legs)}"
        if last.total is not None:
            text += f", arriving as {total_of([last], '')}"
        return text, [*mules, origin, last.receiver]
