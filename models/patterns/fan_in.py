"""The fan-in: strangers pay one account in a burst."""

import math
from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, sum_of
from eddywatch.models.explain.facts import strangers_text
from eddywatch.models.patterns.bursts import BURST_LEGS, LOOKED_AT
from eddywatch.models.patterns.fans import (
    FAN,
    FEWEST_LEGS,
    WALKED,
    add_fan,
    contacts,
    fan_of,
    is_contact,
    may_burst,
    size_of,
)
from eddywatch.models.patterns.matches import add_leg, improve
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST, scaled
from eddywatch.stream.store.odds import (
    BROAD_DENSITY,
    amount_evidence,
    passes_on,
    rivals,
    time_evidence,
)
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.sizes import Positions

_USUAL_LEGS = 8  # a payment that passes a fan on is about so many times the size of its legs


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    room, fan_room = np.empty(LOOKED_AT + WALKED, np.int64), np.empty(BURST_LEGS, FAN)
    for row, at in enumerate(positions):
        edge, match = edges[at], matches[row]
        for party in (RECEIVER, SENDER):  # it may be the fan's last receipt, or pass the sum on
            hub = features[row].receiver if party == RECEIVER else features[row].sender
            is_root = is_contact(edge) if party == RECEIVER else edge.parts > 0
            each = 1 if party == RECEIVER else _USUAL_LEGS
            if not is_root or not may_burst(hub, RECEIVER, size_of(edge) / each, edge.traffic):
                continue
            legs = contacts(edges, at, party, RECEIVER, DUST * edge.amount / each, horizon_us, room)
            fan = fan_of(edges, legs, at, party, RECEIVER, hub, FEWEST_LEGS, horizon_us, fan_room)
            for last in range(FEWEST_LEGS - 1, len(fan)):
                evidence = fan[last].evidence
                if party == SENDER:
                    newest = edges[fan[0].leg]
                    evidence += _passed_on(fan[last].total, newest, edge, hub, horizon_us)
                if improve(match, evidence):
                    if party == SENDER:
                        add_leg(match, at)
                    add_fan(match, fan, last)


@compiled
def _passed_on(came: float, newest: Record, payment: Record, hub: Record, horizon_us: int) -> float:
    """The evidence that a payment is the sum of a burst of receipts."""
    if math.isnan(came + payment.amount) or not passes_on(came, payment.amount):
        return -math.inf
    others = rivals(hub, SENDER, payment.novel, scaled(payment), 0, payment.traffic)
    wait_us = payment.ts_us - newest.ts_us
    promptness = time_evidence(wait_us, payment.novel, others, payment.traffic, horizon_us)
    return promptness + amount_evidence(came, payment.amount, BROAD_DENSITY)


class FanIn(Pattern):
    """A burst of receipts from strangers, or of attempts, as when stolen cards are tested. It says
    more once the account passes their sum on.

    Its legs are newest first, so any such payment is the first.
    """

    name = "fan_in"
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hub = legs[-1].receiver
        receipts = [leg for leg in legs if leg.receiver == hub]
        text = strangers_text(RECEIVER, receipts)
        suspects = [hub, *(leg.sender for leg in receipts)]
        if legs[0].sender == hub:
            text += f". It then sent {sum_of(legs[:1], 'money')} on to {legs[0].receiver}"
            suspects.insert(1, legs[0].receiver)
        return text, suspects
