"""How unlike an account it is to have so many transactions of some kind so soon."""

import math

from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.features import MONTH
from eddywatch.stream.store.memory import MONTH_US
from eddywatch.stream.store.odds import exposure_us
from eddywatch.stream.store.records import Record
from eddywatch.stream.store.traffic import UNITS, is_coarse
from eddywatch.stream.times import DAY_US, MINUTE_US, SECOND_US

BURST_LEGS = 24
"""At a hub only the latest legs count, and only they are shown."""

LOOKED_AT = 48
"""They are looked for among so many of its latest transactions, dust aside."""

_MATURE_UNITS = 4  # of a stream, before a burst of one unit means much
_BRIEF = 1 / 50  # of a young stream's age: half an hour, after a day
_BURSTINESS = 1.6  # honest events cluster more than a Poisson process's, so surprise is tempered


@compiled
def surprise(events: int, span: float, habit: float, watched: float) -> float:
    """How far so many events in a span exceed an account's own rate, or -inf if they do not.

    `habit` is its other events, with a prior's worth added, over the time `watched` before the
    span. The rate is then gamma distributed and the count negative binomial, which gives a new
    account room to be a shop. Times are in units.
    """
    more, odds = events - 1.0, span / (watched + 1)  # the last event itself is given
    if more <= habit * odds:
        return -math.inf
    ways = math.lgamma(more + habit) - math.lgamma(habit) - math.lgamma(more + 1)
    return ((more + habit) * math.log1p(odds) - more * math.log(odds) - ways) / _BURSTINESS


@compiled
def span_between(first: Record, last: Record, horizon_us: int) -> float:
    """In units. None is taken for an instant: honest errands cluster too, and times are rounded."""
    slack = 0.5 if is_coarse(last.traffic) else 0.2
    return float((last.ts_us - first.ts_us) * UNITS / horizon_us + slack)


@compiled
def watched_before(edge: Record, party: int, span: float, horizon_us: int) -> float:
    """The units of time before a span, from which the habits of an edge's party are known."""
    unit_us = horizon_us / UNITS
    age_us = edge.age_s[party] * SECOND_US + unit_us / 2
    in_span_us = exposure_us(span * unit_us, MONTH, edge.traffic)
    return max(exposure_us(age_us, MONTH, edge.traffic) - in_span_us, 0.0) / unit_us


@compiled
def is_young(traffic: Record) -> bool:
    """Whether the stream has yet to show what is usual in a day."""
    return bool(traffic.watched_us < _MATURE_UNITS * traffic.pace * DAY_US)


@compiled
def horizon_for(first: Record, last: Record, horizon_us: int) -> int:
    """By which to judge a burst. A young stream can tell one that is brief beside its own age."""
    traffic = last.traffic
    if not is_young(traffic) or last.ts_us - first.ts_us > _BRIEF * traffic.watched_us:
        return horizon_us
    so_far_us = UNITS * max(traffic.watched_us / _MATURE_UNITS, traffic.pace * MINUTE_US)
    return min(int(so_far_us), horizon_us)


@compiled
def maturity(traffic: Record, horizon_us: int) -> float:
    """From 0 to 1. At first every shop is a burst, and for a month so is every landlord."""
    units = traffic.watched_us * UNITS / horizon_us
    return float(
        min(units / _MATURE_UNITS, 0.8 + 0.2 * traffic.watched_us / (traffic.pace * MONTH_US), 1.0)
    )


@compiled
def crowding(traffic: Record, role: int) -> float:
    """The evidence in many accounts' bursting at once: it is rent day or pay day."""
    usual = 4 + traffic.live / UNITS / 1000
    return -4 * math.log(max(traffic.crowd[role] / usual, 1.0))
