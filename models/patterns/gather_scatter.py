"""Gather-scatter: an account collects from strangers, and spreads the sum over others."""

from collections.abc import Sequence

import numpy as np

from eddywatch.models.explain.evidence import Account, Leg, span_of, sum_of
from eddywatch.models.explain.wording import count
from eddywatch.models.patterns.bursts import LOOKED_AT
from eddywatch.models.patterns.fans import FAN, add_fan, fan_of, may_burst
from eddywatch.models.patterns.matches import MOST_LEGS, improve
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST, is_first_contact, scaled
from eddywatch.stream.store.odds import amount_evidence, passes_on
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.sizes import Positions, recent

FEWEST_EACH, MOST_EACH = 3, MOST_LEGS // 2
"""Of its receipts, and of its payments."""

_DENSITY_OF_SUMS = 1.0  # it is high, since of all the pairs of stretches some have like sums


@compiled
def _search(
    edges: Records, positions: Positions, features: Records, horizon_us: int, matches: Records
) -> None:
    room = np.empty(LOOKED_AT, np.int64)
    in_room, out_room = np.empty(MOST_EACH, FAN), np.empty(MOST_EACH, FAN)
    for row, at in enumerate(positions):
        edge, hub, match = edges[at], features[row].sender, matches[row]
        if not is_first_contact(edge) or not may_burst(hub, SENDER, scaled(edge), edge.traffic):
            continue
        if not may_burst(hub, RECEIVER, scaled(edge), edge.traffic):
            continue
        legs = recent(edges, at, SENDER, SENDER, DUST * edge.amount, horizon_us, room)
        scattered = fan_of(edges, legs, at, SENDER, SENDER, hub, FEWEST_EACH, horizon_us, out_room)
        legs = recent(edges, at, SENDER, RECEIVER, DUST * edge.amount, horizon_us, room)
        gathered = fan_of(edges, legs, at, SENDER, RECEIVER, hub, FEWEST_EACH, horizon_us, in_room)
        for last_out in range(FEWEST_EACH - 1, len(scattered)):
            for last_in in range(FEWEST_EACH - 1, len(gathered)):
                came, left = gathered[last_in], scattered[last_out]
                if came.leg > left.leg or not passes_on(came.total, left.total):
                    continue
                fit = amount_evidence(came.total, left.total, _DENSITY_OF_SUMS)
                if improve(match, came.evidence + left.evidence + fit):
                    add_fan(match, scattered, last_out)
                    add_fan(match, gathered, last_in)


class GatherScatter(Pattern):
    """A burst of receipts from strangers, and then one of payments to strangers with a like sum.

    Its legs are the payments and then the receipts, each newest first.
    """

    name = "gather_scatter"
    search = _search

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        hub = legs[0].sender
        payments = [leg for leg in legs if leg.sender == hub]
        receipts = legs[len(payments) :]
        text = (
            f"{hub} gathered {sum_of(receipts, 'money')} from {count(len(receipts), 'new sender')},"
            f" and spread {sum_of(payments, 'it')} over {count(len(payments), 'new receiver')}"
            f" within {span_of(legs)}"
        )
        return text, [hub, *(leg.receiver for leg in payments), *(leg.sender for leg in receipts)]
