"""The fan-out: one account pays strangers in a burst."""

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
from eddywatch.stream.store.edge import DUST, NONE, scaled
from eddywatch.stream.store.odds import (
    BROAD_DENSITY,
    MOST_PASSED_ON,
    amount_evidence,
    passes_on,
    rivals,
    time_evidence,
)
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.sizes import Positions, recent

FUNDINGS = 8
"""The latest receipts that are large enough, among which a fan-out's source is looked for."""


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    room, fan_room = np.empty(LOOKED_AT + WALKED, np.int64), np.empty(BURST_LEGS, FAN)
    for row, at in enumerate(positions):
        edge, hub, match = edges[at], features[row].sender, matches[row]
        if not is_contact(edge) or not may_burst(hub, SENDER, size_of(edge), edge.traffic):
            continue
        legs = contacts(edges, at, SENDER, SENDER, DUST * edge.amount, horizon_us, room)
        fan = fan_of(edges, legs, at, SENDER, SENDER, hub, FEWEST_LEGS, horizon_us, fan_room)
        if len(fan) < FEWEST_LEGS:
            continue
        least = fan[FEWEST_LEGS - 1].total / MOST_PASSED_ON
        sources = recent(edges, at, SENDER, RECEIVER, least, horizon_us, room[:FUNDINGS])
        for last in range(FEWEST_LEGS - 1, len(fan)):
            stretch, best, funding = fan[last], NONE, 0.0
            for source in sources:
                funded = _funded(
                    stretch.total, edges[source], edges[stretch.leg], edge, hub, horizon_us
                )
                if funded > funding:
                    best, funding = source, funded
            if improve(match, stretch.evidence + funding):
                add_fan(match, fan, last)
                if best != NONE:
                    add_leg(match, best)


@compiled
def _funded(
    left: float, source: Record, oldest: Record, newest: Record, hub: Record, horizon_us: int
) -> float:
    """The evidence that a receipt is the sum of a burst of payments."""
    came, wait_us = source.amount, oldest.ts_us - source.ts_us
    if wait_us < 0 or math.isnan(came + left) or not passes_on(came, left):
        return -math.inf
    ago_us = newest.ts_us - source.ts_us
    others = rivals(hub, RECEIVER, source.novel, scaled(source), ago_us, newest.traffic)
    promptness = time_evidence(wait_us, source.novel, others, newest.traffic, horizon_us)
    return promptness + amount_evidence(came, left, BROAD_DENSITY)


class FanOut(Pattern):
    """A burst of payments to strangers. It says more if the account had just been sent their sum.

    Its legs are newest first, so any such receipt is the last.
    """

    name = "fan_out"
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hub = legs[0].sender
        payments = [leg for leg in legs if leg.sender == hub]
        text = strangers_text(SENDER, payments)
        suspects = [hub, *(leg.receiver for leg in payments)]
        if legs[-1].receiver == hub:
            text += f". It had just received {sum_of(legs[-1:], 'money')} from {legs[-1].sender}"
            suspects.insert(1, legs[-1].sender)
        return text, suspects
