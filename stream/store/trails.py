"""Trails of money: each edge's link to the receipt that best explains it.

That receipt has its own link, so one hop extends a trail of any length. A trail passes through no
account twice. Its evidence is the novelty of its last edge, plus that of each hop.
"""

import math
from typing import NamedTuple

import numpy as np

from eddywatch.stream.compiled import AHEAD, compiled, fetch, inlined
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST, NONE, WALKED_BYTES, fetch_linked, follow, scaled
from eddywatch.stream.store.features import COUNT, MONTH, VOLUME, WEEK, pace_of
from eddywatch.stream.store.odds import (
    MOST_PASSED_ON,
    amount_evidence,
    comparable,
    density_near,
    faded,
    funding_evidence,
    novelty_evidence,
    origin_evidence,
    passes_on,
    weekly,
)
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.sizes import Positions, fetch_recent, recent, record_sizes, size_class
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

FORWARDED = 1.0
"""A hop with more evidence than this counts towards an account's habit of passing money on."""

_WALKS = 64  # edges whose receipts are fetched together, and still fit in a core's own cache


class _Trail(NamedTuple):
    """A trail that an edge could take. Its evidence leaves out that edge's novelty."""

    funding: int
    last_hop: float
    hops: int
    evidence: float
    strongest_hops: int
    start: int
    """These three are of its strongest stretch, which may leave out the oldest hops."""

    as_ring: float
    """Its evidence as a ring of one more hop, if that leads back to the edge's receiver."""


_NO_TRAIL = _Trail(NONE, 0.0, 0, -math.inf, 0, NONE, -math.inf)


def extend_trails(edges: Records, first: int, horizon_us: int, features: Records) -> None:
    """Completes the edges from position `first` on, which are in their pairs and accounts."""
    record_traffic(edges, first, horizon_us, pace_of(horizon_us), features)
    record_sizes(edges, first, horizon_us)
    record_trails(edges, first, horizon_us, features)


@compiled
def hop_evidence(
    receipt: Record, payment: Record, sender: Record, density: float, horizon_us: int
) -> float:
    """That a receipt funded a payment. Each may count alone, or with its earlier parts.

    `sender` is from the payment's features. What the account does `by_habit` is not allowed for.
    """
    best = -math.inf
    for is_whole in range(min(receipt.parts, 2)):
        came = receipt.total if is_whole else receipt.amount
        fit = amount_evidence(came, payment.amount, density)
        if payment.parts > 1:
            fit = max(fit, amount_evidence(came, payment.total, density) - math.log(payment.parts))
        if fit > -math.inf:
            fit += funding_evidence(receipt, bool(is_whole), payment, sender, horizon_us)
            best = max(best, fit)
    return best


@compiled
def by_habit(evidence: float, payment: Record) -> float:
    """What is left of a hop's evidence, given how often the account passes such sums on.

    An account that does so with probability p offers no more than -log(p). Twice may be chance.
    """
    forwards = comparable(payment.forwards, payment.forwarded / 2, payment.total * payment.scale)
    if forwards >= FORWARDER:
        return -math.inf
    if forwards <= 2 or evidence <= 0:
        return evidence
    habit = ((forwards - 2) / (FORWARDER - 2)) ** 2
    return -math.log(habit + (1 - habit) * math.exp(-evidence))


@compiled
def is_traced(payment: Record, sender: Record) -> bool:
    """Whether to look for what funded a payment. It is not done at a shop, nor for what is dust
    beside the pair's last payment or beside the stream's typical amount."""
    if not payment.parts or weekly(sender, RECEIVER, payment.total * payment.scale) >= BUSY:
        return False
    return not scaled(payment) < DUST * math.exp(payment.traffic.log_amount)


@compiled
def record_trails(edges: Records, first: int, horizon_us: int, features: Records) -> None:
    room = np.empty(RECEIPTS, np.int64)
    for at in range(first, len(edges)):
        edge, own, soon = edges[at], features[at - first], min(at + AHEAD, len(edges) - 1)
        fetch_linked(edges, soon, edges[soon].previous[SENDER], edges.itemsize)
        if not (at - first) % _WALKS:
            _fetch_receipts(edges, at, features[at - first :][:_WALKS])
        edge.hops, own.trail_hops, own.share_passed_on, own.wait_s = 1, 1, math.nan, math.nan
        _recall_habits(edges, at, own.sender, horizon_us)
        if edge.opposite[SENDER] and is_traced(edge, own.sender):
            least = edge.amount / MOST_PASSED_ON
            receipts = recent(edges, at, SENDER, RECEIVER, least, horizon_us, room)
            _choose_trail(edges, at, receipts, own, horizon_us)


@compiled
def _fetch_receipts(edges: Records, first: int, features: Records) -> None:
    """Prefetches the receipts that may have funded the edges from position `first` on."""
    walks, lowest, count = np.empty(_WALKS, np.int64), np.empty(_WALKS, np.int64), 0
    for row, edge in enumerate(edges[first : first + len(features)]):
        latest = follow(first + row, edge.opposite[SENDER])
        if latest != NONE and is_traced(edge, features[row].sender):
            fetch(edges, latest, WALKED_BYTES)
            walks[count], lowest[count] = latest, size_class(edge.amount / MOST_PASSED_ON)
            count += 1
    fetch_recent(edges, walks[:count], lowest, RECEIVER, RECEIPTS)


@inlined
def _choose_trail(
    edges: Records, at: int, receipts: Positions, own: Record, horizon_us: int
) -> None:
    edge, density = edges[at], 0.0
    best, next_best = _NO_TRAIL, _NO_TRAIL
    for funding in receipts:
        receipt = edges[funding]
        if not _may_fund(receipt, edge) or receipt.ends[SENDER] == edge.ends[RECEIVER]:
            continue
        density = density or density_near(edges, at, edge.total, horizon_us)
        hop = hop_evidence(receipt, edge, own.sender, density, horizon_us)
        edge.is_forward |= hop > FORWARDED
        hop = by_habit(hop, edge)
        if hop > HOPELESS:
            trail = _extended(edges, funding, edge, hop)
            if trail.evidence > best.evidence:
                best, trail = trail, best
            if (trail.as_ring, trail.evidence) > (next_best.as_ring, next_best.evidence):
                next_best = trail
    if next_best.funding != NONE:
        edge.runner_up, edge.runner_up_evidence = at - next_best.funding, next_best.last_hop
    if best.funding != NONE:
        edge.funding, edge.hop_evidence, edge.hops = at - best.funding, best.last_hop, best.hops
        own.trail_hops = best.strongest_hops
        own.trail_evidence = best.evidence + novelty_evidence(edge.novel, edge.traffic)
        own.share_passed_on = edge.total / edges[best.funding].total
        own.wait_s = (edge.ts_us - edges[best.funding].ts_us) / SECOND_US
        edge.trail_start = at - best.start if own.trail_evidence > 0 else 0


@inlined
def _may_fund(receipt: Record, payment: Record) -> bool:
    alone = passes_on(receipt.amount, payment.amount) | passes_on(receipt.amount, payment.total)
    whole = passes_on(receipt.total, payment.amount) | passes_on(receipt.total, payment.total)
    return alone | whole


@inlined
def _extended(edges: Records, funding: int, payment: Record, last_hop: float) -> _Trail:
    """A receipt's trail with a payment added, back to where it meets the payment's receiver."""
    at, hops, evidence, as_ring = funding, 2, last_hop, -math.inf
    strongest_hops, start, strongest = hops, at, evidence
    while hops < min(edges[funding].hops + 1, MOST_HOPS):
        evidence += edges[at].hop_evidence
        at = follow(at, edges[at].funding)
        if at == NONE:
            break
        if edges[at].ends[SENDER] == payment.ends[RECEIVER]:
            as_ring = evidence + origin_evidence(edges[at], payment.traffic)
            break
        hops += 1
        if evidence > strongest:
            strongest_hops, start, strongest = hops, at, evidence
    return _Trail(funding, last_hop, hops, strongest, strongest_hops, start, as_ring)


@inlined
def _recall_habits(edges: Records, at: int, sender: Record, horizon_us: int) -> None:
    edge, last = edges[at], follow(at, edges[at].previous[SENDER])
    count, volume = sender.sums[COUNT, SENDER, WEEK], sender.sums[VOLUME, SENDER, WEEK]
    total = edge.total * edge.scale
    edge.peers = comparable(count - 1, volume - total, total)
    if last == NONE:
        return
    before, pause_us = edges[last], edge.ts_us - edges[last].ts_us
    if (before.forwards or before.is_forward) and pause_us <= horizon_us:
        left, has_volume = (
            faded(pause_us, MONTH, edge.traffic),
            before.is_forward and before.amount > 0,
        )
        edge.forwards = left * (before.forwards + before.is_forward)
        edge.forwarded = left * (before.forwarded + (scaled(before) if has_volume else 0.0))
