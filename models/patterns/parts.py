"""Hops that were paid in parts, among an instance's legs and in words."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Leg
from eddywatch.models.explain.wording import money
from eddywatch.models.patterns.matches import MOST_LEGS
from eddywatch.stream.store.table import Records


def with_parts(edges: Records, legs: list[int]) -> list[int]:
    """These positions, and then their earlier parts, a round at a time until there is no room."""
    found = list(legs)
    for at in found:
        earlier = at - int(edges[at]["previous_part"])
        if edges[at]["parts"] > 1 and earlier >= 0 and earlier not in found:
            found.append(earlier)
        if len(found) >= MOST_LEGS:
            break
    return found[:MOST_LEGS]


def hops_of(legs: Sequence[Leg]) -> list[Leg]:
    """The first leg from each sender to each receiver, which stands for its earlier parts."""
    hops: dict[tuple[int, int], Leg] = {}
    for leg in legs:
        hops.setdefault((leg.sender.key, leg.receiver.key), leg)
    return list(hops.values())


def total_of(hops: Sequence[Leg], otherwise: str) -> str:
    """Their sum with their earlier parts in words, or `otherwise` if any has no amount."""
    if any(hop.amount is None for hop in hops):
        return otherwise
    parts = sum(int(hop.edge["parts"]) for hop in hops)
    total = money(sum(hop.edge["total"] if hop.edge["parts"] > 1 else hop.amount for hop in hops))
    return f"{total} in {parts} parts" if parts > len(hops) else total
