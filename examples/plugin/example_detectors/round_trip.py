"""A pattern: money goes to an account, and comes straight back."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from eddywatch.models.base_detector import DetectorOptions
from eddywatch.models.explain.evidence import Account, Leg, span_of, sum_of
from eddywatch.models.patterns import Pattern, add_leg, improve
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.odds import BROAD_DENSITY, origin_evidence
from eddywatch.stream.store.sizes import recent
from eddywatch.stream.store.trails import hop_evidence

_RECEIPTS = 8  # only an account's latest are tried, so that a shop costs no more than a person


@compiled
def _search(edges, positions, features, horizon_us, matches, least_amount, tolerance):
    room = np.empty(_RECEIPTS, np.int64)
    for row, at in enumerate(positions):
        back, sender = edges[at], features[row].sender
        if not back.amount >= least_amount * (1 - tolerance):
            continue
        for leg in recent(edges, at, SENDER, RECEIVER, least_amount, horizon_us, room):
            there = edges[leg]
            fits = abs(there.amount - back.amount) <= tolerance * there.amount
            if fits and there.ends[SENDER] == back.ends[RECEIVER]:
                evidence = hop_evidence(there, back, sender, BROAD_DENSITY, horizon_us)
                if improve(matches[row], evidence + origin_evidence(there, back.traffic)):
                    add_leg(matches[row], leg)
                    add_leg(matches[row], at)


class RoundTrip(Pattern):
    """A payment back to someone who has just sent about the same amount."""

    name = "round_trip"
    search = _search

    class Options(DetectorOptions, frozen=True):
        least_amount: float = Field(1000.0, gt=0)
        tolerance: float = Field(0.02, ge=0, le=1)
        """The share by which the two amounts may differ."""

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        there, back = legs
        text = f"{there.sender} sent {sum_of([there], 'money')} to {there.receiver}, and had"
        text += f" {sum_of([back], 'it')} back within {span_of(legs)}"
        return text, [there.sender, there.receiver]
