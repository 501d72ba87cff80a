"""The cycle: money returns to where it began."""

from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of
from eddywatch.models.patterns.matches import add_legs, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import NONE, follow
from eddywatch.stream.store.odds import novelty_evidence, origin_evidence
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.sizes import Positions
from eddywatch.stream.store.trails import FEWEST_HOPS, MOST_HOPS


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    """Follows each edge's trail, and each that turns off it once, at a runner-up."""
    path = np.empty(MOST_HOPS, np.int64)
    for row, at in enumerate(positions):
        edge = edges[at]
        if not edge.funding or not edge.opposite[RECEIVER]:
            continue
        path[0], evidence = at, novelty_evidence(edge.novel, edge.traffic)
        _close(edges, path, 1, evidence, matches[row])
        turn = at
        for hops in range(1, min(edge.hops + 1, MOST_HOPS)):
            leg = edges[turn]
            path[hops - 1], path[hops] = turn, follow(turn, leg.runner_up)
            _close(edges, path, hops + 1, evidence + leg.runner_up_evidence, matches[row])
            turn, evidence = follow(turn, leg.funding), evidence + leg.hop_evidence
            if turn == NONE:
                break


@inlined
def _close(edges: Records, path: Positions, hops: int, evidence: float, match: Record) -> None:
    """Goes on from the last of so many legs along its trail, in case that leads to the origin."""
    root, at = edges[path[0]], path[hops - 1]
    while at != NONE and edges[at].ends[SENDER] != root.ends[RECEIVER] and hops < MOST_HOPS:
        at, evidence = follow(at, edges[at].funding), evidence + edges[at].hop_evidence
        path[hops], hops = at, hops + 1
    if at == NONE or edges[at].ends[SENDER] != root.ends[RECEIVER] or hops < FEWEST_HOPS:
        return
    evidence += origin_evidence(edges[at], root.traffic)
    if _is_simple(edges, path[:hops]) and improve(match, evidence):
        add_legs(match, path[:hops])


@compiled
def _is_simple(edges: Records, path: Positions) -> bool:
    """Whether it passes through no account twice."""
    for hop in range(len(path)):
        for later in range(hop):
            if edges[path[hop]].ends[SENDER] == edges[path[later]].ends[SENDER]:
                return False
    return True


class Cycle(Pattern):
    """A trail of three to twelve payments that ends at its origin. Its legs are newest first."""

    name = "cycle"
    is_path = True
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hops = hops_of(legs)
        origin, *others = [hop.sender for hop in reversed(hops)]
        text = f"{total_of(hops[:1], 'Money')} returned to {origin} through {names_of(others)}"
        return f"{text} within {span_of(legs)}", [origin, *others]
