"""Hops that were paid in parts, among an instance's legs and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from eddywatch.models.explain.evidence import Account, Leg
from eddywatch.models.explain.wording import money
from eddywatch.models.patterns.matches import MOST_LEGS
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.odds import passes_on
from eddywatch.stream.store.records import Records


@dataclass(frozen=True)
class Hop:
    """A payment from one account to another, in one part or several."""

    sender: Account
    receiver: Account
    total: float | None
    parts: int


def with_parts(edges: Records, legs: list[int]) -> list[int]:
    """These positions, and then their earlier parts, a round at a time until there is no room.

    A leg that fits its neighbour on the path only by itself stands alone.
    """
    alone: set[int] = set()
    for came, left in permutations(legs, 2):
        receipt, payment = edges[came], edges[left]
        if came < left and receipt["ends"][RECEIVER] == payment["ends"][SENDER]:
            fits_alone, fits_whole = (
                passes_on(receipt[k], payment[k]) for k in ("amount", "total")
            )
            alone |= {came, left} if fits_alone and not fits_whole else set()
    found = list(legs)
    for at in found:
        earlier = at - int(edges[at]["previous_part"])
        if edges[at]["parts"] > 1 and at not in alone and earlier >= 0 and len(found) < MOST_LEGS:
            found.append(earlier)
    return found


def hops_of(legs: Sequence[Leg]) -> list[Hop]:
    """The hops of legs that `with_parts` gave, in order. Totals take in parts that had no room."""
    by_ends: dict[tuple[Account, Account], list[Leg]] = {}
    for leg in legs:
        by_ends.setdefault((leg.sender, leg.receiver), []).append(leg)
    return [
        Hop(*ends, float(last.edge["total"]), int(last.edge["parts"]))
        if earlier
        else Hop(*ends, last.amount, 1)
        for ends, (last, *earlier) in by_ends.items()
    ]


def total_of(hops: Sequence[Hop], otherwise: str) -> str:
    """Their sum in words, or `otherwise` if any has no amount."""
    totals, parts = [hop.total for hop in hops if hop.total], sum(hop.parts for hop in hops)
    if len(totals) < len(hops):
        return otherwise
    return money(sum(totals)) + (f" in {parts} parts" if parts > len(hops) else "")
