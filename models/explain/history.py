"""A transaction that may alert, and the past of its two accounts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.explain.evidence import Account, Leg, legs_at
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.edge import NONE, follow, latest_of, takes_part
from eddywatch.stream.store.features import HALF_LIVES_US, MONTH
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.profiles.features import Profiles
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.transactions import record_of

MOST_COUNTED = 2000
"""Of one account's transactions, so that an alert on a hub costs no more than any other."""


class Appearance(NamedTuple):
    """An account in one edge of the log."""

    position: int
    role: int


@dataclass(frozen=True)
class Subject:
    """The transaction that a reason is about. A *party* is its sender or its receiver."""

    leg: Leg
    features: Record
    """As it arrived: a record of the type `features.FEATURES`."""

    log: EdgeLog
    horizon_us: int
    latest: tuple[Appearance, ...]
    """Each party's last transaction that may be told of: this one, or its last in the window."""

    profiles: Profiles = field(default_factory=dict)
    """Its own row of each of the batch's."""

    def of_party(self, party: int) -> Record:
        """That account's features."""
        return self.features["receiver" if party else "sender"]

    def recent(self, party: int, role: int, span_us: int) -> NDArray[np.int64]:
        """The positions of a party's transactions in this role, in time order. They go back this
        far from its latest, or to the subject if that is further."""
        return self.since(party, role, self.latest_us(party) - self.reach_us(party, span_us))

    def since(self, party: int, role: int, since_us: int) -> NDArray[np.int64]:
        """The same from this time on."""
        return _since(self.log.edges, *self.latest[party], role, since_us)

    def payments(self, party: int, role: int, since_us: int) -> NDArray[np.int64]:
        """Those of them that moved money to or from another account, in the subject's unit."""
        return _moving_money(self.log.edges, self.since(party, role, since_us), self.leg.position)

    def latest_us(self, party: int) -> int:
        return int(self.log.edges["ts_us"][self.latest[party].position])

    def dealings(self, account: Account, shown: Sequence[Leg], most: int) -> list[dict[str, Any]]:
        """An account's latest transactions besides those `shown`, as records in time order. If it
        is no party, they go up to the last of those that it is in."""
        edges, parties = self.log.edges, (self.leg.sender, self.leg.receiver)
        seen = [last for party, last in zip(parties, self.latest, strict=True) if party == account]
        seen += [Appearance(each.position, SENDER) for each in shown if each.sender == account]
        seen += [Appearance(each.position, RECEIVER) for each in shown if each.receiver == account]
        if not seen:
            return []
        last, since_us, found = max(seen), self.leg.ts_us - self.horizon_us, set[int]()
        for role in SENDER, RECEIVER:
            found.update(_walk(edges, *last, role, since_us, most + len(shown)).tolist())
        rows = self.log.rows(sorted(found - {each.position for each in shown})[-most:])
        return [*map(record_of, sorted(rows, key=itemgetter("ts_us")))]

    def reach_us(self, party: int, span_us: int) -> int:
        """How far back `recent` goes."""
        return max(span_us, self.latest_us(party) - self.leg.ts_us)

    def was_silent(self, party: int, span_us: int) -> bool:
        """Whether all that came before this one, for this party, is more than so much older."""
        edges, at, since_us = self.log.edges, self.leg.position, self.leg.ts_us - span_us
        found = (_walk(edges, at, party, role, since_us, 2) for role in (SENDER, RECEIVER))
        return all({*each.tolist()} <= {at} for each in found)

    def earlier(self, party: int) -> NDArray[np.int64]:
        """The positions of those that a party had before this one, in the same role."""
        since_us = self.leg.ts_us - self.horizon_us
        return _walk(self.log.edges, self.leg.position, party, party, since_us, MOST_COUNTED)[:0:-1]

    def previous(self, party: int) -> Leg | None:
        """A party's transaction just before this one, in either role."""
        position, edge = self.leg.position, self.leg.edge
        links = [int(edge[name][party]) for name in ("previous", "opposite")]
        nearest = min((each for each in links if 0 < each <= position), default=None)
        return legs_at(self.log, [position - nearest])[0] if nearest else None


def subjects_of(
    batch: Batch, latest: Sequence[tuple[Appearance, ...]] | None = None
) -> list[Subject]:
    """One for each row. Without each one's `Subject.latest`, they are as they arrived."""
    legs, subjects = legs_at(batch.log, batch.positions.tolist()), []
    for at, leg in enumerate(legs):
        own = Appearance(leg.position, SENDER), Appearance(leg.position, RECEIVER)
        profiles = {column: each[at] for column, each in batch.profiles.items()}
        known = batch.log, batch.horizon_us, latest[at] if latest else own
        subjects.append(Subject(leg, batch.features[at], *known, profiles))
    return subjects


def usual_count(leg: Leg, faded_count: float, age_us: float, span_us: int) -> float:
    """The number in such a span, at the rate of a sum that has halved each month over this age."""
    lifetime_us = float(leg.edge["traffic"]["pace"]) * HALF_LIVES_US[MONTH] / math.log(2)
    return max(faded_count, 0) * span_us / (lifetime_us * -math.expm1(-age_us / lifetime_us))


@compiled
def _moving_money(edges: Records, positions: NDArray[np.int64], like: int) -> NDArray[np.int64]:
    """It reuses `positions`."""
    count = 0
    for at in positions:
        positions[count] = at
        count += takes_part(edges[at]) and edges[at].unit == edges[like].unit
    return positions[:count]


@compiled
def _since(edges: Records, last: int, party: int, role: int, since_us: int) -> NDArray[np.int64]:
    """In time order, by insertion, since nearly all have come in that order."""
    walked = _walk(edges, last, party, role, since_us, MOST_COUNTED)
    found = np.empty(len(walked), np.int64)
    for count in range(len(walked)):
        place, position = count, walked[-1 - count]
        while place and edges[found[place - 1]].ts_us > edges[position].ts_us:
            found[place] = found[place - 1]
            place -= 1
        found[place] = position
    return found


@compiled
def _walk(
    edges: Records, last: int, party: int, role: int, since_us: int, most: int
) -> NDArray[np.int64]:
    """At most so many, newest first."""
    found, count = np.empty(most, np.int64), 0
    position = latest_of(edges, last, party, role)
    for _ in range(MOST_COUNTED):
        if position == NONE or edges[position].clock_us < since_us or count == most:
            break
        if edges[position].ts_us >= since_us:
            found[count] = position
            count += 1
        position = follow(position, edges[position].previous[role])
    return found[:count]
