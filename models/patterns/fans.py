"""What the fans share: the search for a burst of first contacts at one account."""

import math

import numpy as np

from eddywatch.models.patterns.bursts import (
    BURST_LEGS,
    LOOKED_AT,
    crowding,
    horizon_for,
    is_young,
    maturity,
    span_between,
    surprise,
    watched_before,
)
from eddywatch.models.patterns.matches import add_leg
from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.store.edge import (
    NONE,
    are_comparable,
    follow,
    is_first_contact,
    latest_of,
    scaled,
)
from eddywatch.stream.store.features import DAY, MONTH, STRANGERS, WEEK
from eddywatch.stream.store.odds import comparable, exposure_us, faded, log_odds
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.sizes import Positions, recent
from eddywatch.stream.store.traffic import UNITS, is_coarse, is_fresh
from eddywatch.stream.times import DAY_US, SECOND_US

FEWEST_LEGS = 4
BUSIEST = 10 * BURST_LEGS
"""An account with more first contacts than this, before the last two days, is treated as a shop,
and gets no fan."""

FAN = np.dtype([("leg", "i8"), ("total", "f8"), ("evidence", "f8")])
"""A leg of a fan, with the sum and the evidence of the legs from the newest back to this one.
The sum is of the money that moved in one unit: that of the edge being scored."""

WALKED = 2 * LOOKED_AT
"""Failed attempts, and first contacts in other units, are looked for among so many latest edges."""

_HONEST_BURST = 6.5  # honest bursts happen, so past this a count alone adds little
_FRESH_IN_SCHEMES = 0.4
_ACQUAINTED_IN_HONEST_BURSTS = 0.4
_BATCH_GAP_US = 10 * SECOND_US
_PRIOR_HABIT = 0.3
_LEAST_TRIED = 0.01  # what an attempt at nothing counts as, in the mean size of a fan's legs


@inlined
def is_contact(edge: Record) -> bool:
    """Whether it is a first contact, or a failed attempt at one."""
    return bool(is_first_contact(edge) | (edge.novel & edge.failed))


@inlined
def size_of(edge: Record) -> float:
    """As `may_burst` takes it. A failed attempt is in no volume, so its size must not count."""
    return math.nan if edge.failed else scaled(edge)


@compiled
def contacts(
    edges: Records, at: int, party: int, role: int, least: float, horizon_us: int, room: Positions
) -> Positions:
    """As `recent`, but with the first contacts that failed or were in another unit too.

    `room` has `LOOKED_AT` places, and `WALKED` more for those.
    """
    root, legs = edges[at], recent(edges, at, party, role, least, horizon_us, room[:LOOKED_AT])
    if not root.traffic.is_mixed:
        return legs
    other, count, since_us = latest_of(edges, at, party, role), len(legs), root.ts_us - horizon_us
    for _ in range(WALKED):
        if other == NONE or edges[other].clock_us < since_us:
            break
        edge = edges[other]
        is_left_out = is_contact(edge) and (edge.failed or not are_comparable(edge, root))
        is_in_time = since_us <= edge.ts_us <= root.ts_us
        if is_left_out and is_in_time and not scaled(edge) < least * root.scale:
            place, count = count, count + 1
            while place and room[place - 1] < other:
                room[place], place = room[place - 1], place - 1
            room[place] = other
        other = follow(other, edge.previous[role])
    return room[:count]


@compiled
def may_burst(hub: Record, role: int, size: float, traffic: Record) -> bool:
    """Whether a walk is worth while: the last day or week has more first contacts of this size than
    the month would give it at a steady rate. `hub` is from a transaction's features."""
    counts, volumes = hub.novel[0, role], hub.novel[1, role]
    month = comparable(counts[MONTH - DAY], volumes[MONTH - DAY], size)
    if month < 2 or month - _last_two_days(hub, role, size) >= BUSIEST:
        return False
    if is_young(traffic) and _is_sudden(hub, role, traffic):
        return True
    rate = month / exposure_us(traffic.watched_us + 1.0, MONTH, traffic)
    for scale in (DAY, WEEK):
        expected = rate * exposure_us(traffic.watched_us + 1.0, scale, traffic)
        lately = comparable(counts[scale - DAY], volumes[scale - DAY], size)
        if lately > expected + 1 + math.sqrt(expected) / 2:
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
    """The first contacts among an account's `recent` edges or `contacts`, as `FAN` records.

    The account is the `party` of the edge `at`, and `hub` is from that edge's features. A stretch
    that is no burst, or has less than `fewest` separate acts, has evidence of -inf.
    """
    root, traffic = edges[at], edges[at].traffic
    others, volume = float(hub.novel[0, role, MONTH - DAY]), float(hub.novel[1, role, MONTH - DAY])
    found, acts, total, log_total, fresh, aloof = 0, 0, 0.0, 0.0, 0.0, 0.0
    for leg in legs:
        edge = edges[leg]
        if not is_contact(edge) or found == len(room):
            continue
        if edge.failed and _has_counterparty(edges, room[:found], edge, 1 - role):
            continue
        moved = 0.0 if edge.failed else edge.amount
        is_new = is_fresh(edge, 1 - role, horizon_us)
        weight = faded(root.ts_us - edge.ts_us, MONTH, traffic)
        if not (found and _in_batch(edge, edges[room[found - 1].leg], role, is_new, traffic)):
            acts, others, volume = acts + 1, others - weight, volume - weight * moved * edge.scale
        total += moved if are_comparable(edge, root) else 0.0
        log_total += math.log(scaled(edge) or _LEAST_TRIED)
        fresh += _fresh_evidence(is_new, traffic.fresh[1 - role])
        aloof += _aloof_evidence(edge.acquainted, traffic.acquainted)
        stretch, found = room[found], found + 1
        stretch.leg, stretch.total, stretch.evidence = leg, total, -math.inf
        if acts < fewest:
            continue
        judged_us = horizon_for(edge, root, horizon_us)
        span, size = span_between(edge, root, judged_us), math.exp(log_total / found)
        habit, apart = comparable(others, volume, size), span
        flood = _last_two_days(hub, role, size)
        # A flood's own legs beyond those looked at are no sign of a habit.
        if flood > BURST_LEGS and judged_us == horizon_us:
            habit = max(habit + acts - flood, 0.0)
            apart = max(span, 2 * traffic.pace * DAY_US * UNITS / horizon_us)
        watched = watched_before(root, party, apart, judged_us)
        burst = surprise(acts, span, habit + _PRIOR_HABIT, watched)
        if burst > -math.inf:
            burst = _tempered(burst, maturity(traffic, judged_us))
            burst += crowding(traffic, role) if judged_us == horizon_us else 0.0
            # Half of all fans are taken to use accounts that were opened for them.
            burst += min(math.log1p(math.exp(fresh)), 6.0) - math.log(2)
            stretch.evidence = burst + min(max(aloof, -5.0), 1.0)
    return room[:found]


@inlined
def add_fan(match: Record, fan: Records, last: int) -> None:
    """Adds a fan's legs to a match, from the newest back to this one."""
    for place in range(last + 1):
        add_leg(match, fan[place].leg)


@inlined
def _has_counterparty(edges: Records, fan: Records, edge: Record, party: int) -> bool:
    """Whether a later leg has the same one, as a retry has."""
    has = False
    for place in range(len(fan)):
        has |= edges[fan[place].leg].ends[party] == edge.ends[party]
    return has


@compiled
def _is_sudden(hub: Record, role: int, traffic: Record) -> bool:
    """Whether the last minutes or hour hold twice the strangers of a steady rate, and more."""
    strangers, watched_us = hub.sums[STRANGERS, role], traffic.watched_us + 1.0
    rate = strangers[MONTH] / exposure_us(watched_us, MONTH, traffic)
    for scale in range(DAY):
        if strangers[scale] > 2 * rate * exposure_us(watched_us, scale, traffic) + 1:
            return True
    return False


@compiled
def _tempered(burst: float, weight: float) -> float:
    """The evidence in a surprising count. Each length that is tried is another chance of one."""
    evidence = max(burst, 0.0) * weight - math.log(2)
    return min(evidence, _HONEST_BURST) + math.log1p(max(evidence - _HONEST_BURST, 0.0))


@compiled
def _fresh_evidence(is_new: bool, usual: float) -> float:
    return log_odds(is_new, _FRESH_IN_SCHEMES, min(max(usual, 0.02), _FRESH_IN_SCHEMES))


@compiled
def _aloof_evidence(acquainted: bool, usual: float) -> float:
    """An honest burst, such as a collection, is often among people who share other counterparties.
    A scheme's accounts share them no more than any strangers do."""
    usual = min(max(usual, 0.02), 0.98)
    return log_odds(acquainted, usual, usual + (1 - usual) * _ACQUAINTED_IN_HONEST_BURSTS)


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
    return bool(abs(later.ts_us - edge.ts_us) <= traffic.pace * _BATCH_GAP_US)
