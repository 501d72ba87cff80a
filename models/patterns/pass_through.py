"""Pass-through: a single mule is sent a large sum, and sends it straight on."""

import math
from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of
from eddywatch.models.patterns.matches import add_leg, improve
from eddywatch.models.patterns.parts import hops_of, total_of
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST
from eddywatch.stream.store.features import COUNT, MONTH, VOLUME, WEEK
from eddywatch.stream.store.odds import (
    BROAD_DENSITY,
    MOST_PASSED_ON,
    amount_evidence,
    density_near,
    novelty_evidence,
    rivals,
    time_evidence,
)
from eddywatch.stream.store.sizes import Positions, recent
from eddywatch.stream.store.table import Record, Records
from eddywatch.stream.store.trails import by_habit, hop_evidence, is_traced

LARGE = 10
"""A large receipt is at least so many times the stream's typical amount."""

MOST_PAYEES = 5
"""With more it is a fan-out."""

RECEIPTS, PAYMENTS = 4, 32
"""The latest large receipts that are tried, and the payments after each that are added up."""

_HONEST = -1.5  # two transactions are a short story, and people do fetch money in order to spend it
_UNKNOWN_SIZE = -2.0
_EACH_PAYEE = -0.5  # each is another chance for a sum to fit


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    receipts, payments = np.empty(RECEIPTS, np.int64), np.empty(PAYMENTS, np.int64)
    payees = np.empty(MOST_PAYEES, np.int64)
    for row, at in enumerate(positions):
        edge, mule = edges[at], features[row].sender
        large = LARGE * math.exp(edge.traffic.log_amount)
        if edge.total < DUST * large or not edge.opposite[SENDER] or not is_traced(edge, mule):
            continue
        if edge.amount > 0 and 0 < mule.sums[VOLUME, RECEIVER, WEEK] < large / 2:
            continue
        least = max(edge.amount / MOST_PASSED_ON, large) if edge.amount > 0 else large
        for source in recent(edges, at, SENDER, RECEIVER, least, horizon_us, receipts):
            receipt = edges[source]
            if edge.total < DUST * receipt.total or receipt.ends[SENDER] == edge.ends[RECEIVER]:
                continue
            unusual = _unusual(receipt, mule, large)
            density = density_near(edges, at, edge.total, horizon_us)
            alone = hop_evidence(receipt, edge, mule, density, horizon_us)
            payees[0], found, best = at, 1, 1
            novelty = novelty_evidence(edge.novel, edge.traffic)
            evidence = by_habit(alone, edge) + novelty
            wait_us = edge.ts_us - receipt.ts_us
            others = rivals(mule, RECEIVER, receipt.novel, receipt.total, wait_us)
            promptness = time_evidence(wait_us, receipt.novel, others, edge.traffic, horizon_us)
            left = edge.total
            for leg in recent(
                edges, at, SENDER, SENDER, DUST * receipt.total, horizon_us, payments
            ):
                payment, is_counted = edges[leg], False
                if leg < source or found == MOST_PAYEES or not left < receipt.total:
                    break
                for payee in range(found):
                    is_counted |= edges[payees[payee]].ends[RECEIVER] == payment.ends[RECEIVER]
                if is_counted or not payment.parts or math.isnan(payment.total):
                    continue
                payees[found], found, left = leg, found + 1, left + payment.total
                novelty += novelty_evidence(payment.novel, edge.traffic)
                fit = amount_evidence(receipt.total, left, BROAD_DENSITY) + _EACH_PAYEE * (
                    found - 1
                )
                together = by_habit(fit + promptness, edge) + novelty / found
                if together > evidence:
                    evidence, best = together, found
            if improve(matches[row], evidence + unusual):
                add_leg(matches[row], source)
                for payee in range(best):
                    add_leg(matches[row], payees[payee])


@compiled
def _unusual(receipt: Record, mule: Record, large: float) -> float:
    """The evidence in a receipt's size, beside the stream's and the account's other receipts."""
    count, volume = mule.sums[COUNT, RECEIVER, MONTH], mule.sums[VOLUME, RECEIVER, MONTH]
    if math.isnan(receipt.total):
        return _HONEST + _UNKNOWN_SIZE - math.log(max(count, 1.0))
    others = max(volume / receipt.total - 1, 0.0)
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
        source = f"{receipt.sender}{', a new sender' if receipt.edge['novel'] else ''}"
        text = f"{mule} received {total_of([receipt], 'money')} from {source}, and sent"
        text += f" {total_of(payments, 'it')} on to {names_of(payees)} within {span_of(legs)}"
        return text, [mule, *payees, receipt.sender]
