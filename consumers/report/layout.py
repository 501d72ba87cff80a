"""Lays out a case's accounts so that its shape shows. Points are complex: x + yj, y down."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

COLUMN, ROW, STEP = 256, 42, 72
_LONGEST_WALK = 12  # as many accounts as the longest trail has senders
_MOST_WALKS = 2000  # a trail has few, and a tangle has more than there is time to list

Pair = tuple[str, str]


@dataclass(frozen=True)
class Layout:
    """The position of each account in a case's drawing."""

    places: dict[str, complex]
    ring: list[str] = field(default_factory=list)
    """The accounts on a circle about the origin, clockwise."""


def arrange(pairs: Sequence[Pair], alerted: Pair, suspect: str, shape: str | None) -> Layout:
    """Lays the accounts out as a ring, as a chain, or else in columns.

    `pairs` are distinct and in time order. A ring or a chain ends with the `alerted` pair.
    """
    src, dst = alerted
    walks = sorted(islice(_walks_to(src, pairs), _MOST_WALKS), key=len, reverse=True)
    ring = next((walk for walk in walks if walk[0] == dst), [])
    if shape == "ring" and len(ring) >= 3:
        return Layout(_with_others_beside(_circle(ring), pairs), ring)
    if shape == "chain" and src != dst:
        path = [*next(walk for walk in walks if dst not in walk), dst]
        slant = 0 if any(end not in path for pair in pairs for end in pair) else 56
        return Layout(
            _with_others_beside({a: n * complex(slant, STEP) for n, a in enumerate(path)}, pairs)
        )
    return Layout(_columns(_ranks(pairs, suspect), pairs))


def _walks_to(account: str, pairs: Sequence[Pair], rest: Sequence[str] = ()) -> Iterator[list[str]]:
    """Every short path that ends at this account, and visits none twice."""
    yield (walk := [account, *rest])
    if len(walk) < _LONGEST_WALK:
        for src, dst in pairs:
            if dst == account and src not in walk:
                yield from _walks_to(src, pairs, walk)


def _circle(ring: Sequence[str]) -> dict[str, complex]:
    """A large one leaves room for an amount between each two accounts."""
    radius, turn = max(96 + 12 * len(ring), 30 * len(ring)), math.tau / len(ring)
    return {each: cmath.rect(radius, n * turn - math.pi / 2) for n, each in enumerate(ring)}


def _with_others_beside(core: dict[str, complex], pairs: Sequence[Pair]) -> dict[str, complex]:
    """Places the other accounts beside the core, each as near to its counterparty as it can be."""
    sides = defaultdict[int, dict[str, float]](dict)
    placed = set(core)
    for pair in sorted(pairs, key=lambda pair: core.keys().isdisjoint(pair)):
        for account, partner, side in ((*pair, -1), (*pair[::-1], 1)):
            if account not in placed:
                placed.add(account)
                near = core.get(partner, 0j)
                sides[int(math.copysign(1, round(near.real) or side))][account] = near.imag
    reach, places = max(abs(place.real) for place in core.values()) + COLUMN, dict(core)
    for side, wanted_y in sides.items():
        y, lift = -math.inf, (len(wanted_y) - 1) * ROW / 2
        for account in sorted(wanted_y, key=wanted_y.__getitem__):
            y = max(y + ROW, wanted_y[account] - lift)
            places[account] = complex(side * reach, y)
    return places


def _ranks(pairs: Sequence[Pair], suspect: str) -> dict[str, int]:
    """Each account's column, outward from the suspect: senders to the left, receivers right."""
    accounts = list(dict.fromkeys(end for pair in pairs for end in pair))
    steps = [pair for pair in pairs if not _cuts_across_a_diamond(*pair, pairs)]
    ranks: dict[str, int] = {}
    for root in sorted(accounts, key=lambda account: account != suspect):
        ranks.setdefault(root, 0)
        for account in (queue := [root]):
            for src, dst in steps:
                for near, far, step in ((src, dst, 1), (dst, src, -1)):
                    if near == account and far not in ranks:
                        ranks[far] = ranks[near] + step
                        queue.append(far)
    return {account: ranks[account] for account in accounts}


def _cuts_across_a_diamond(src: str, dst: str, pairs: Sequence[Pair]) -> bool:
    middles = {middle for start, middle in pairs if start == src and (middle, dst) in pairs}
    return len(middles - {src, dst}) >= 2


def _columns(ranks: dict[str, int], pairs: Sequence[Pair]) -> dict[str, complex]:
    """Each column is sorted by where its accounts' partners stand, so that few arrows cross."""
    columns = defaultdict[int, list[str]](list)
    for account, rank in ranks.items():
        columns[rank].append(account)
    row = max(ROW, min(STEP, 300 / max(map(len, columns.values()))))
    places = dict.fromkeys(ranks, 0j)

    def pull(account: str) -> float:
        return fmean(places[pair[pair[0] == account]].imag for pair in pairs if account in pair)

    for rank in sorted(columns, key=abs) * 3:
        column = columns[rank]
        column.sort(key=pull)
        for n, account in enumerate(column):
            places[account] = complex(rank * COLUMN, (n - (len(column) - 1) / 2) * row)
    return places
