"""Payments in parts, and the links by which a walk steps over dust.

An edge's *size class* is the binary exponent of its total. Each links to its accounts' latest edges
of a higher class, so a walk passes any number of smaller edges in at most one step for each class.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import AHEAD, compiled, in_place, inlined
from eddywatch.stream.store.edge import (
    DUST,
    NONE,
    WALKED_BYTES,
    are_comparable,
    fetch_linked,
    follow,
    latest_of,
    takes_part,
)
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.traffic import UNITS

Positions: TypeAlias = NDArray[np.int64]

MOST_PARTS = 32
"""After so many a new payment begins, or a daily customer's total would grow without end."""

PART_GAP_UNITS = 2
"""Each part of a payment follows the last within this time."""

_MOST_MISSES = 32  # edges of a high enough class that are a little too small, or out of time
_OTHER_UNIT = 1 / 8  # of a miss, since a high class in another unit may be worth next to nothing
_NO_PART, _LOWEST, _HIGHEST, _ANY = -11, -10, 50, 51  # from a tenth of a cent to a quadrillion


@in_place
def record_sizes(edges: Records, first: int, horizon_us: int) -> None:
    """For each edge from position `first` on, in order."""
    for at in range(first, len(edges)):
        edge, soon = edges[at], min(at + AHEAD, len(edges) - 1)
        for role in range(2):
            fetch_linked(edges, soon, edges[soon].previous[role], WALKED_BYTES)
        edge.total, edge.size_class = edge.amount, _NO_PART
        if takes_part(edge):
            _join_parts(edges, at, PART_GAP_UNITS * horizon_us // UNITS)
            edge.size_class = _ANY if math.isnan(edge.total) else size_class(edge.total)
        else:
            last = _last_part(edges, at)
            edge.previous_part = 0 if last == NONE else at - last
        for role in range(2):
            other = follow(at, edge.previous[role])
            while other != NONE and edges[other].size_class <= edge.size_class:
                other = follow(other, edges[other].larger[role])
            edge.larger[role] = 0 if other == NONE else at - other


@compiled
def recent(
    edges: Records, at: int, party: int, role: int, least: float, horizon_us: int, room: Positions
) -> Positions:
    """An account's edges in one role, within the horizon up to an edge, newest first.

    Args:
        edges: The log.
        at: The position of that edge, which may itself be the first.
        party: Whether the account is that edge's sender or its receiver.
        role: Whether to give its payments or its receipts.
        least: The least total. Edges without an amount always count, and with NaN all do. Refunds,
            zeros, self-transfers and failed attempts never do, nor amounts in another unit.
        horizon_us: How far to look back.
        room: Where the positions are written. The walk stops when it is full.
    """
    until_us, lowest = edges[at].ts_us, size_class(least)
    other, count, misses = latest_of(edges, at, party, role), 0, 0.0
    while other != NONE and count < len(room) and misses < _MOST_MISSES:
        edge = edges[other]
        if edge.clock_us < until_us - horizon_us:
            break
        if edge.size_class < lowest:
            other = follow(other, edge.larger[role])
            continue
        if not are_comparable(edge, edges[at]):
            misses += _OTHER_UNIT
        elif until_us - horizon_us <= edge.ts_us <= until_us and not edge.total < least:
            room[count] = other
            count += 1
        else:
            misses += 1
        other = follow(other, edge.previous[role])
    return room[:count]


@in_place
def fetch_recent(
    edges: Records, walks: Positions, lowest: Positions, role: int, steps: int
) -> None:
    """Brings into the cache what several walks of `recent` are about to read.

    One walk waits for memory at every step. These take their steps in turn, so the waits overlap.
    `walks` has each one's first position, and `lowest` its least size class. Both are used up.
    """
    count = len(walks)
    for _ in range(steps):
        going = 0
        for walk in range(count):
            at, edge = walks[walk], edges[walks[walk]]
            link = edge.larger[role] if edge.size_class < lowest[walk] else edge.previous[role]
            fetch_linked(edges, at, link, WALKED_BYTES)
            at = follow(at, link)
            walks[going], lowest[going], going = at, lowest[walk], going + (at != NONE)
        count = going


@compiled
def size_class(amount: float) -> int:
    if not amount >= 2.0**_LOWEST:
        return _LOWEST
    return math.frexp(min(amount, 2.0**_HIGHEST))[1] - 1


@inlined
def _join_parts(edges: Records, at: int, gap_us: int) -> None:
    """Takes an edge for the next part of its pair's latest payment, for dust, or for a new one."""
    edge, last = edges[at], _last_part(edges, at)
    edge.parts = 1
    if last != NONE and abs(edge.ts_us - edges[last].ts_us) <= gap_us:
        part = edges[last]
        ratio = edge.amount * part.parts / part.total if part.unit == edge.unit else math.nan
        if ratio < DUST:
            edge.parts, edge.previous_part = 0, at - last
        elif ratio <= 1 / DUST and part.parts < MOST_PARTS and not edge.novel:
            edge.parts, edge.previous_part = part.parts + 1, at - last
            edge.total, edge.novel = part.total + edge.amount, part.novel


@inlined
def _last_part(edges: Records, at: int) -> int:
    """The pair's latest edge before this one that is a part of a payment."""
    last = follow(at, edges[at].previous_in_pair)
    if last != NONE and not edges[last].parts:
        last = follow(last, edges[last].previous_part)
    return last
