"""Trails of money: each edge's link to the receipt that best explains it.

That receipt has its own link, so one hop extends a trail of any length. A trail passes through no
account twice. Its evidence is the novelty of its last edge, plus that of each hop.
"""

import math

import numpy as np

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.store.edge import NONE, follow
from eddywatch.stream.store.features import COUNT, HALF_LIVES_US, MONTH, VOLUME, WEEK
from eddywatch.stream.store.odds import (
    MOST_PASSED_ON,
    amount_evidence,
    comparable,
    density_near,
    novelty_evidence,
    origin_evidence,
    passes_on,
    rivals,
    time_evidence,
)
from eddywatch.stream.store.sizes import recent, record_sizes
from eddywatch.stream.store.table import Record, Records
from eddywatch.stream.store.traffic import record_traffic
from eddywatch.stream.times import SECOND_US

FEWEST_HOPS, MOST_HOPS = 3, 12
"""Of a chain or a ring."""

RECEIPTS = 32
"""A payment is traced to this many of its sender's latest receipts that are large enough."""

BUSY = 64
"""An account with so many receipts of a payment's size in about ten days is a shop. One of them
would fit by chance, so none is tried."""

FORWARDER = 8
"""An account that has passed on so many such sums in about a month does so by habit."""

HOPELESS = -4.0
"""A hop with no more evidence than this is left out of trails."""

NEGLIGIBLE = 1 / 200
"""Of the stream's typical amount. Less is on no trail."""

IN_PARTS = -0.7
"""The evidence in taking a payment's parts together, which is a second chance of a coincidence."""

FORWARDED = 1.0
"""A hop with more evidence than this counts towards an account's habit of passing money on."""


def extend_trails(edges: Records, first: int, horizon_us: int, features: Records) -> None:
    """Completes the edges from position `first` on, which are in their pairs and accounts."""
    record_traffic(edges, first, horizon_us, features)
    record_sizes(edges, first, horizon_us)
    _record_trails(edges, first, horizon_us, features)


@compiled
def hop_evidence(
    receipt: Record, payment: Record, sender: Record, density: float, horizon_us: int
) -> float:
    """That a receipt funded a payment. Each may count alone, or with its earlier parts.

    `sender` is from the payment's features. What the account does `by_habit` is not allowed for.
    """
    best, size = -math.inf, math.nan
    for whole_came in range(min(receipt.parts, 2)):
        came = receipt.total if whole_came else receipt.amount
        for whole_left in range(min(payment.parts, 2)):
            evidence = amount_evidence(
                came, payment.total if whole_left else payment.amount, density
            )
            evidence += IN_PARTS * (whole_came + whole_left)
            if evidence > best:
                best, size = evidence, came
    if best == -math.inf:
        return best
    wait_us = payment.ts_us - receipt.ts_us
    others = rivals(sender, 1, receipt.novel, size, wait_us)
    return best + time_evidence(wait_us, receipt.novel, others, payment.traffic, horizon_us)


@compiled
def by_habit(evidence: float, payment: Record) -> float:
    """What is left of a hop's evidence, given how often the account passes such sums on.

    An account that does so with probability p offers no more than -log(p). Twice may be chance.
    """
    forwards = comparable(payment.forwards, payment.forwarded / 2, payment.total)
    if forwards >= FORWARDER:
        return -math.inf
    if forwards <= 2 or evidence <= 0:
        return evidence
    habit = ((forwards - 2) / (FORWARDER - 2)) ** 2
    return -math.log(habit + (1 - habit) * math.exp(-evidence))


@compiled
def is_traced(payment: Record, sender: Record) -> bool:
    """Whether to look for what funded a payment, which is not done for dust, nor at a shop."""
    count, volume = sender.sums[COUNT, 1, WEEK], sender.sums[VOLUME, 1, WEEK]
    if not payment.parts or comparable(count, volume, payment.total) >= BUSY:
        return False
    return not payment.total < NEGLIGIBLE * math.exp(payment.traffic.log_amount)


@compiled
def _record_trails(edges: Records, first: int, horizon_us: int, features: Records) -> None:
    room = np.empty(RECEIPTS, np.int64)
    for at in range(first, len(edges)):
        edge, own = edges[at], features[at - first]
        _recall_habits(edges, at, own.sender)
        edge.hops, own.trail_hops, own.share_passed_on, own.wait_s = 1, 1, math.nan, math.nan
        if not edge.opposite[0] or not is_traced(edge, own.sender):
            continue
        best, best_ring, plainest, density = -math.inf, -math.inf, -math.inf, 0.0
        for funding in recent(edges, at, 0, 1, edge.amount / MOST_PASSED_ON, horizon_us, room):
            receipt = edges[funding]
            if receipt.ends[0] == edge.ends[1] or not _may_fund(receipt, edge):
                continue
            density = density or density_near(edges, at, edge.total, horizon_us)
            hop = hop_evidence(receipt, edge, own.sender, density, horizon_us)
            plainest, hop = max(plainest, hop), by_habit(hop, edge)
            if hop <= HOPELESS:
                continue
            evidence = hop + novelty_evidence(edge.novel, edge.traffic)
            hops, strongest_hops, start, gain, ring = _walk(edges, funding, edge)
            if evidence + gain > best:
                best = evidence + gain
                edge.funding, edge.hop_evidence, edge.hops = at - funding, hop, hops
                edge.trail_start = at - start if best > 0 else 0
                own.trail_hops, own.trail_evidence = strongest_hops, best
                own.share_passed_on = edge.total / receipt.total
                own.wait_s = (edge.ts_us - receipt.ts_us) / SECOND_US
            if evidence + ring > best_ring:
                best_ring = evidence + ring
                edge.ring, own.ring_hops, own.ring_evidence = at - funding, hops + 1, best_ring
        edge.is_forward = plainest > FORWARDED


@inlined
def _may_fund(receipt: Record, payment: Record) -> bool:
    alone = passes_on(receipt.amount, payment.amount) | passes_on(receipt.amount, payment.total)
    return (
        alone | passes_on(receipt.total, payment.amount) | passes_on(receipt.total, payment.total)
    )


@inlined
def _walk(edges: Records, funding: int, payment: Record) -> tuple[int, int, int, float, float]:
    """Follows a receipt's trail back, as far as a payment could extend it.

    Returns:
        The edges of the longer trail. Then those of its strongest stretch, the position of the
        oldest in that, and what the stretch's earlier hops add. Last, what they would add as a
        ring, with its origin, if the next edge back was sent by the payment's receiver.
    """
    at, hops, added, ring = funding, 2, 0.0, -math.inf
    strongest_hops, start, gain = 2, funding, 0.0
    while hops < min(edges[funding].hops + 1, MOST_HOPS):
        added += edges[at].hop_evidence
        at = follow(at, edges[at].funding)
        if at == NONE:
            break
        if edges[at].ends[0] == payment.ends[1]:
            ring = added + origin_evidence(edges[at], payment.traffic)
            break
        hops += 1
        if added > gain:
            strongest_hops, start, gain = hops, at, added
    return hops, strongest_hops, start, gain, ring


@inlined
def _recall_habits(edges: Records, at: int, sender: Record) -> None:
    edge, last = edges[at], follow(at, edges[at].previous[0])
    count, volume = sender.sums[COUNT, 0, WEEK], sender.sums[VOLUME, 0, WEEK]
    edge.peers = comparable(count - 1, volume - edge.total, edge.total)
    if last != NONE and (edges[last].forwards or edges[last].is_forward):
        before = edges[last]
        left = 2 ** -min(abs(edge.ts_us - before.ts_us) / HALF_LIVES_US[MONTH], 1.0)
        amount = before.amount if before.is_forward and before.amount > 0 else 0.0
        edge.forwards = left * (before.forwards + before.is_forward)
        edge.forwarded = left * (before.forwarded + amount)
