"""Hops that were paid in parts, among an instance's legs and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

from eddywatch.models.explain.evidence import Account, Leg, sum_of
from eddywatch.models.explain.wording import about, sums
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
    """In the unit of its legs."""

    parts: int
    legs: Sequence[Leg]
    """Those of its parts that are shown, newest first."""


def with_parts(edges: Records, legs: list[int]) -> list[int]:
    """These positions, and then their earlier parts, a round at a time until there is no room.

    A leg that fits its neighbours on the path only by itself stands alone.
    """
    if not legs:
        return []
    used: dict[str, set[int]] = {"total": set(), "amount": set()}
    ends = dict(zip(legs, edges["ends"][legs].tolist(), strict=True))
    for came, left in permutations(legs, 2):
        if came < left and ends[came][RECEIVER] == ends[left][SENDER]:
            receipt, payment = edges[came], edges[left]
            for as_received, as_paid in product(used, repeat=2):
                if passes_on(receipt[as_received], payment[as_paid]):
                    used[as_received].add(came)
                    used[as_paid].add(left)
                    break
    alone = used["amount"] - used["total"]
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
        Hop(*ends, float(last.edge["total"]), int(last.edge["parts"]), [last, *earlier])
        if earlier
        else Hop(*ends, last.amount, 1, [last])
        for ends, (last, *earlier) in by_ends.items()
    ]


def total_of(hops: Sequence[Hop], otherwise: str) -> str:
    """Their sum in words, or `otherwise` if any has no amount."""
    totals = [(hop.total, hop.legs[0].unit) for hop in hops if hop.total]
    if len(totals) < len(hops):
        return otherwise
    legs, parts = [leg for hop in hops for leg in hop.legs], sum(hop.parts for hop in hops)
    if all(leg.currency == leg.unit for leg in legs):
        text = sums(totals)
    elif len(legs) == parts:
        text = sum_of(legs, otherwise)
    else:
        text = f"{about(sum(total for total, _ in totals), legs[0].unit)} (converted)"
    return text + (f" in {parts} parts" if parts > len(hops) else "")
