"""Pass-through: a single mule is sent a large sum, and sends it straight on."""

import math
from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of
from eddywatch.models.patterns.matches import add_leg, add_legs, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST
from eddywatch.stream.store.features import COUNT, MONTH, VOLUME
from eddywatch.stream.store.odds import (
    BROAD_DENSITY,
    MOST_PASSED_ON,
    amount_evidence,
    density_near,
    funding_evidence,
    novelty_evidence,
)
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.sizes import Positions, recent
from eddywatch.stream.store.trails import by_habit, hop_evidence, is_traced

LARGE = 10
"""A large receipt is at least so many times the stream's typical amount."""

MOST_PAYEES = 5
"""With more it is a fan-out."""

RECEIPTS, PAYMENTS = 4, 32
"""The latest large receipts that are tried, and the payments after each that are added up."""

_HONEST = -0.7  # two transactions are a short story, and people do fetch money in order to spend it
_UNKNOWN_SIZE = -2.0
_EACH_PAYEE = -0.5  # each is another chance for a sum to fit


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    receipts, payments = np.empty(RECEIPTS, np.int64), np.empty(PAYMENTS, np.int64)
    for row, at in enumerate(positions):
        edge, mule, match = edges[at], features[row].sender, matches[row]
        large = LARGE * math.exp(edge.traffic.log_amount) / edge.scale
        if not edge.opposite[SENDER] or not is_traced(edge, mule):
            continue
        earned = float(mule.sums[VOLUME, RECEIVER, MONTH])
        if edge.total < DUST * large or 0 < earned < large * edge.scale / 2:
            continue
        least = edge.amount / MOST_PASSED_ON if edge.amount > large * MOST_PASSED_ON else large
        for source in recent(edges, at, SENDER, RECEIVER, least, horizon_us, receipts):
            receipt = edges[source]
            if edge.total < DUST * receipt.total or receipt.ends[SENDER] == edge.ends[RECEIVER]:
                continue
            unusual = _unusual(receipt, mule, large)
            density = density_near(edges, at, edge.total, horizon_us)
            hop = by_habit(hop_evidence(receipt, edge, mule, density, horizon_us), edge)
            if improve(match, unusual + hop + novelty_evidence(edge.novel, edge.traffic)):
                add_leg(match, source)
                add_leg(match, at)
            if edge.total < receipt.total:
                dust = DUST * receipt.total
                latest = recent(edges, at, SENDER, SENDER, dust, horizon_us, payments)
                by_payee = _by_payee(edges, source, latest)
                if len(by_payee) > 1:
                    _add_up(edges, source, by_payee, mule, unusual, horizon_us, match)


@inlined
def _by_payee(edges: Records, source: int, payments: Positions) -> Positions:
    """The last payment to each of the latest few payees since a receipt. It reuses `payments`."""
    found = 0
    for leg in payments:
        if leg < source or found == MOST_PAYEES:
            break
        is_new = edges[leg].parts > 0 and edges[leg].total > 0
        for other in payments[:found]:
            is_new &= edges[other].ends[RECEIVER] != edges[leg].ends[RECEIVER]
        if is_new:
            payments[found], found = leg, found + 1
    return payments[:found]


@inlined
def _add_up(
    edges: Records,
    source: int,
    payments: Positions,
    mule: Record,
    unusual: float,
    horizon_us: int,
    match: Record,
) -> None:
    """Tries the sum of the latest two payments against a receipt, then of three, and so on."""
    receipt, last = edges[source], edges[payments[0]]
    promptness = funding_evidence(receipt, True, last, mule, horizon_us) - math.log(last.parts)
    left, novelty = last.total, novelty_evidence(last.novel, last.traffic)
    for more in range(1, len(payments)):
        left += edges[payments[more]].total
        novelty += novelty_evidence(edges[payments[more]].novel, last.traffic)
        promptness -= math.log(edges[payments[more]].parts)
        fit = amount_evidence(receipt.total, left, BROAD_DENSITY) + _EACH_PAYEE * more
        if improve(match, unusual + by_habit(fit + promptness, last) + novelty / (more + 1)):
            add_leg(match, source)
            add_legs(match, payments[: more + 1])


@compiled
def _unusual(receipt: Record, mule: Record, large: float) -> float:
    """The evidence in a receipt's size, beside the stream's and the account's other receipts."""
    count, volume = mule.sums[COUNT, RECEIVER, MONTH], mule.sums[VOLUME, RECEIVER, MONTH]
    if math.isnan(receipt.total):
        return _HONEST + _UNKNOWN_SIZE - math.log(max(count, 1.0))
    others = max(volume / (receipt.total * receipt.scale) - 1, 0.0)
    return _HONEST + min(math.log(receipt.total / large) / 2, 1.0) - math.log1p(others) / 2


class PassThrough(Pattern):
    """A large receipt that leaves promptly for one or a few others, from an account that seldom
    does so. Its legs are the receipt, and then the payments, newest first."""

    name = "pass_through"
    is_path = True
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        receipt, *payments = hops_of(legs)
        mule, payees = receipt.receiver, [payment.receiver for payment in reversed(payments)]
        source = f"{receipt.sender}{', a new sender' if legs[0].edge['novel'] else ''}"
        text = f"{mule} received {total_of([receipt], 'money')} from {source}, and sent"
        text += f" {total_of(payments, 'it')} on to {names_of(payees)} within {span_of(legs)}"
        return text, [mule, *payees, receipt.sender]
