"""What the fans share: the search for a burst of first contacts at one account."""

import math

import numpy as np

from eddywatch.models.patterns.bursts import (
    BURST_LEGS,
    crowding,
    maturity,
    span_between,
    surprise,
    watched_for,
)
from eddywatch.models.patterns.matches import add_leg
from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.store.edge import is_first_contact
from eddywatch.stream.store.features import DAY, MONTH, WEEK
from eddywatch.stream.store.odds import (
    comparable,
    exposure_us,
    log_odds,
)
from eddywatch.stream.store.sizes import Positions
from eddywatch.stream.store.table import Record, Records
from eddywatch.stream.store.traffic import is_coarse, is_fresh
from eddywatch.stream.times import SECOND_US

FEWEST_LEGS = 4
BUSIEST = 10 * BURST_LEGS
"""An account with more first contacts than this, before the last two days, is treated as a shop,
and gets no fan."""

FAN = np.dtype([("leg", "i8"), ("total", "f8"), ("evidence", "f8")])
"""A leg of a fan, with the sum and the evidence of the legs from the newest back to this one."""

_HONEST_BURST = 6.5  # honest bursts happen, so past this a count alone adds little
_FRESH_IN_SCHEMES = 0.4
_ACQUAINTED_IN_HONEST_BURSTS = 0.4
_BATCH_GAP_US = 10 * SECOND_US
_PRIOR_HABIT = 0.3


@compiled
def may_burst(hub: Record, role: int, size: float, traffic: Record) -> bool:
    """Whether a walk is worth while: the last day or week has more first contacts of this size than
    the month would give it at a steady rate. `hub` is from a transaction's features."""
    counts, volumes = hub.novel[0, role], hub.novel[1, role]
    month = comparable(counts[MONTH - DAY], volumes[MONTH - DAY], size)
    if month < 2 or month - _last_two_days(hub, role, size) >= BUSIEST:
        return False
    rate = month / exposure_us(traffic.watched_us + 1.0, MONTH)
    for scale in (DAY, WEEK):
        expected = rate * exposure_us(traffic.watched_us + 1.0, scale)
        if (
            comparable(counts[scale - DAY], volumes[scale - DAY], size)
            > expected + 1 + math.sqrt(expected) / 2
        ):
            return True
    return False


@compiled
def fan_of(
    edges: Records,
    legs: Positions,
    at: int,
    party: int,
    role: int,
    hub: Record,
    fewest: int,
    horizon_us: int,
    room: Records,
) -> Records:
    """The first contacts among an account's `recent` edges, as records of the type `FAN`.

    The account is the `party` of the edge `at`, and `hub` is from that edge's features. A stretch
    that is no burst, or has less than `fewest` separate acts, has evidence of -inf.
    """
    root, traffic = edges[at], edges[at].traffic
    watched, ripe = watched_for(root, party, horizon_us), maturity(traffic, horizon_us)
    ever, volume = hub.novel[0, role, MONTH - DAY], hub.novel[1, role, MONTH - DAY]
    usual_fresh = min(max(traffic.fresh[1 - role], 0.02), _FRESH_IN_SCHEMES)
    usual_known = min(max(traffic.acquainted, 0.02), 0.98)
    honest_known = usual_known + (1 - usual_known) * _ACQUAINTED_IN_HONEST_BURSTS
    crowded = crowding(traffic, role)
    found, acts, total, fresh, aloof = 0, 0, 0.0, 0.0, 0.0
    for leg in legs:
        edge = edges[leg]
        if not is_first_contact(edge) or found == len(room):
            continue
        is_new = is_fresh(edge, 1 - role, horizon_us)
        acts += not (found and _in_batch(edge, edges[room[found - 1].leg], role, is_new, traffic))
        total += edge.amount
        # Half of all fans are taken to use accounts that were opened for them.
        fresh += log_odds(is_new, _FRESH_IN_SCHEMES, usual_fresh)
        # An honest burst, such as a collection, is often among people who share counterparties.
        aloof += log_odds(edge.acquainted, usual_known, honest_known)
        stretch, found = room[found], found + 1
        stretch.leg, stretch.total, stretch.evidence = leg, total, -math.inf
        if acts < fewest:
            continue
        span, size = span_between(edge, root, horizon_us), total / found
        habit, apart = comparable(ever - acts, volume - total, size), span
        flood = _last_two_days(hub, role, size)
        if flood > BURST_LEGS:
            # A flood's own legs beyond those looked at are no sign of a habit.
            habit, apart = max(comparable(ever, volume, size) - flood, 0.0), max(span, 2.0)
        burst = surprise(acts, span, habit + _PRIOR_HABIT, watched - apart)
        if burst > -math.inf:
            # Each length that is tried is another chance of a coincidence.
            burst = max(burst, 0.0) * ripe - math.log(2)
            burst = min(burst, _HONEST_BURST) + math.log1p(max(burst - _HONEST_BURST, 0.0))
            burst += min(math.log1p(math.exp(fresh)), 6.0) - math.log(2)
            stretch.evidence = burst + min(max(aloof, -5.0), 1.0) + crowded
    return room[:found]


@inlined
def add_fan(match: Record, fan: Records, last: int) -> None:
    """Adds a fan's legs to a match, from the newest back to this one."""
    for place in range(last + 1):
        add_leg(match, fan[place].leg)


@compiled
def _last_two_days(hub: Record, role: int, size: float) -> float:
    """About how many first contacts of this size it has had in them."""
    return 2 * math.log(2) * comparable(hub.novel[0, role, 0], hub.novel[1, role, 0], size)


@compiled
def _in_batch(edge: Record, later: Record, role: int, is_new: bool, traffic: Record) -> bool:
    """A sender's batch, such as a payroll, is one act, unless it pays accounts that were just
    opened. Where times are as coarse as dates, nothing tells a batch."""
    if role == RECEIVER or is_coarse(traffic) or (is_new and traffic.fresh[RECEIVER] < 0.3):
        return False
    return bool(abs(later.ts_us - edge.ts_us) <= _BATCH_GAP_US)
