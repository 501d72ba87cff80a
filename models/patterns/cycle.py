"""The cycle: money returns to where it began."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of
from eddywatch.models.patterns.matches import add_leg, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.edge import NONE, follow
from eddywatch.stream.store.sizes import Positions
from eddywatch.stream.store.table import Records


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    for row, at in enumerate(positions):
        if edges[at].ring and improve(matches[row], features[row].ring_evidence):
            add_leg(matches[row], at)
            leg = follow(at, edges[at].ring)
            while leg != NONE and matches[row].count < features[row].ring_hops:
                add_leg(matches[row], leg)
                leg = follow(leg, edges[leg].funding)


class Cycle(Pattern):
    """A trail of three to twelve payments that ends at its origin. Its legs are newest first."""

    name = "cycle"
    is_path = True
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hops = hops_of(legs)
        origin, others = hops[0].receiver, [hop.sender for hop in reversed(hops)]
        through = names_of([account for account in others if account != origin])
        text = f"{total_of(hops[:1], 'Money')} returned to {origin} through {through}"
        return f"{text} within {span_of(legs)}", [origin, *others]
