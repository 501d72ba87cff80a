"""The chain: money passes through one account after another."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of
from eddywatch.models.patterns.matches import add_leg, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.edge import NONE, follow
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.sizes import Positions
from eddywatch.stream.store.trails import FEWEST_HOPS


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    for row, at in enumerate(positions):
        if edges[at].hops < FEWEST_HOPS or features[row].trail_evidence <= 0:
            continue
        hops, evidence = features[row].trail_hops, features[row].trail_evidence
        if hops < FEWEST_HOPS:  # its strongest stretch is too short, so it takes a weak hop too
            before = follow(at, edges[at].funding)
            if before == NONE:
                continue
            hops, evidence = FEWEST_HOPS, evidence + edges[before].hop_evidence
        if improve(matches[row], evidence):
            leg = at
            while leg != NONE and matches[row].count < hops:
                add_leg(matches[row], leg)
                leg = follow(leg, edges[leg].funding)


class Chain(Pattern):
    """An open trail of three to twelve payments. Its legs are newest first."""

    name = "chain"
    is_path = True
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hops = hops_of(legs)
        origin, last, mules = hops[-1].sender, hops[0], [hop.receiver for hop in hops[:0:-1]]
        through = names_of(mules or [last.receiver])
        text = f"{total_of(hops[-1:], 'Money')} from {origin} passed through {through}"
        text += f" to {last.receiver} within {span_of(legs)}"
        if last.total is not None:
            text += f", arriving as {total_of([last], '')}"
        return text, [*mules, origin, last.receiver]
