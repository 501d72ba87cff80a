"""What is usual in the whole stream, against which a pattern is rare.

Each edge carries these running figures on from the one before it.
"""

import math

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.store.edge import scaled, takes_part
from eddywatch.stream.store.features import COUNT, DAY, HALF_LIVES_US, MONTH, SCALES
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.times import HOUR_US, SECOND_US

UNITS = 10
"""Patterns count time in *units*, of which the horizon has so many. By default each is a day."""

_FRESH_UNITS = 1.5
_MEAN_OF = 4096  # edges: enough to know a share to a hundredth
_FLOOD = 24.0  # an account's edges in an hour, past which each counts for less in the means
_BURST = 3.0  # first contacts in about a day
_TICKS = 16  # counts fade so often in a unit, since the pause between two edges may be too slight
_HOUR = SCALES.index("1h")


@compiled
def record_traffic(
    edges: Records, first: int, horizon_us: int, pace: float, features: Records
) -> None:
    """For each edge from position `first` on, in order."""
    for at in range(first, len(edges)):
        edge, own = edges[at], features[at - first]
        pause_us = edge.ts_us - edges[max(at - 1, 0)].ts_us
        if at:
            edge.traffic = edges[at - 1].traffic
        traffic = edge.traffic
        traffic.pace = pace
        traffic.is_mixed |= edge.failed or edge.unit != edges[max(at - 1, 0)].unit
        _pass_time(traffic, pause_us, max(horizon_us // UNITS, _TICKS))
        if not takes_part(edge):
            continue
        busiest = max(own.sender.sums[COUNT, 0, _HOUR], own.receiver.sums[COUNT, 1, _HOUR])
        weight = min(_FLOOD / busiest, 1.0) ** 2
        traffic.live += weight
        step = weight / min(max(traffic.live, 1.0), _MEAN_OF)
        traffic.novel += step * (edge.novel - traffic.novel)
        traffic.on_the_hour += step * ((pause_us % HOUR_US == 0) - traffic.on_the_hour)
        if not math.isnan(edge.amount):
            traffic.log_amount += step * (math.log(scaled(edge)) - traffic.log_amount)
        if edge.novel:
            step /= max(traffic.novel, step)
            traffic.acquainted += step * (edge.acquainted - traffic.acquainted)
            for role in range(2):
                fresh = is_fresh(edge, role, horizon_us)
                traffic.fresh[role] += step * (fresh - traffic.fresh[role])
                party = own.receiver if role else own.sender
                traffic.crowd[role] += _begins_burst(party, role, traffic)


@inlined
def is_fresh(edge: Record, role: int, horizon_us: int) -> bool:
    """Whether the account in this role had only just been opened."""
    return bool(edge.age_s[role] * SECOND_US < _FRESH_UNITS * horizon_us / UNITS)


@inlined
def is_coarse(traffic: Record) -> bool:
    """Whether times are only dates, hours or steps."""
    return bool(traffic.on_the_hour > 0.9)


@compiled
def _pass_time(traffic: Record, pause_us: int, unit_us: int) -> None:
    """No pause counts for more than a unit, so a wrong time and the return from it cancel out."""
    before_us, tick_us = traffic.watched_us, unit_us // _TICKS
    traffic.watched_us = max(before_us + min(max(pause_us, -unit_us), unit_us), 0)
    units = (traffic.watched_us // tick_us - before_us // tick_us) / _TICKS
    if units != 0:
        traffic.live *= math.exp(-units / UNITS)
        for role in range(2):
            traffic.crowd[role] *= math.exp(-units)


@compiled
def _begins_burst(party: Record, role: int, traffic: Record) -> bool:
    """Whether this first contact takes the account's day well past what its month would give it."""
    today, month = party.novel[0, role, 0], party.novel[0, role, MONTH - DAY]
    days = min(traffic.watched_us / traffic.pace, HALF_LIVES_US[MONTH]) / HALF_LIVES_US[DAY]
    return bool(0 <= today - _BURST - 1.5 * (month - today) / max(days, 1.0) < 1)
