"""An alert on a ring's early hop, when the ring has closed later in the same window.

This only words the alert. The choice of alerts and of their cases rests on each one's own past.
"""

from dataclasses import replace

import numpy as np

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.alerts.choosing import CONCLUSIVE, UNFINISHED
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.reasons import MOST_EVIDENCE
from eddywatch.models.arrival.detector import ArrivalDetector
from eddywatch.models.explain.assessment import assess
from eddywatch.models.explain.evidence import Reason, legs_at

_MOST_SEARCHED = 8  # rings for one alert, so that an account with many costs no more


def with_closed_ring(each: Explanation, candidates: WindowCandidates) -> Explanation:
    """With any such ring as its scheme. Its reason replaces those on parts of it, or comes last."""
    if not (ring := _ring_through(each, candidates)):
        return each
    hops = {*ring.evidence}
    reasons = [ring if why.is_path and {*why.evidence} <= hops else why for why in each.reasons]
    reasons = [*{why.text: why for why in (*reasons, ring)}.values()]
    if len({leg for why in reasons for leg in why.evidence}) > MOST_EVIDENCE:
        return each
    patterns = [ring, *(why for why in reasons if why.code in UNFINISHED)]
    return replace(each, reasons=reasons, assessment=assess(each.subject, patterns, [], {}))


def _ring_through(each: Explanation, candidates: WindowCandidates) -> Reason | None:
    """A ring closes at its origin, which is the sender or an account on the trail back from it."""
    rings, batch = candidates.closing_rings, candidates.batch
    if not rings or candidates.strongest_pattern(each.row) not in ("", *UNFINISHED):
        return None
    origins = {each.leg.sender.key, *(tie.key for tie in candidates.ties(each.row))}
    rows = np.array(sorted(row for key in origins for row in rings.get(key, ())), np.int64)
    rows = rows[batch.positions[rows] > each.leg.position][:_MOST_SEARCHED]
    if not len(rows) or each.typology == CONCLUSIVE:
        return None
    cycle = candidates.detectors[CONCLUSIVE]
    assert isinstance(cycle, ArrivalDetector)
    for positions in cycle.supporting_legs(batch.take(rows)):
        if each.leg.position in positions:
            legs = legs_at(batch.log, positions)
            return cycle.reason(legs[0], 0, legs)
    return None
