"""Payments around an alert that may be of the same scheme, whatever their scores.

Each is given by its position in the log.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.cases import ALIKE, RECENT_PERIODS
from eddywatch.consumers.alerts.money import FAR_MORE
from eddywatch.models.explain.history import Subject
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import NONE, follow, latest_of, takes_part
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.trails import MOST_HOPS

_MOST_NEIGHBOURS = 8  # for each party in each role, so that one alert does not fill its case
_LEAST_MULTIPLE = 3  # of the stream's usual amount: smaller first payments are everywhere
_MOST_PEERS = 3  # a sender with more payments of such a size in a week makes them by habit
_MOST_SEARCHED = 40  # of one account's latest edges, so that a hub costs no more than any other
_MOST_PROBES = 4  # for the same reason as the neighbours
_TINY = 1 / 5  # of the stream's usual amount. Up to 1 joined no more schemes, and mixed more.


def near_payments(subject: Subject, parties: list[int]) -> list[int]:
    """Those that lead up to it, and those beside it of these parties."""
    since_us = subject.leg.ts_us - subject.horizon_us
    upstream = _upstream(subject.log.edges, subject.leg.position, since_us)
    return [*_trail(subject), *_neighbours(subject, parties, since_us), *upstream.tolist()]


def probes(subject: Subject) -> list[int]:
    """Its sender's recent tiny first payments, as when a stolen card is tried before it is used."""
    since_us = subject.leg.ts_us - RECENT_PERIODS * subject.horizon_us // 10
    return _probes(subject.log.edges, subject.leg.position, since_us).tolist()


def _trail(subject: Subject) -> Iterator[int]:
    """The receipts that best explain it, hop by hop, however faint the evidence."""
    position, funding = subject.leg.position, subject.log.edges["funding"]
    for _ in range(MOST_HOPS):
        if not 0 < funding[position] <= position:
            return
        yield (position := position - int(funding[position]))


def _neighbours(subject: Subject, parties: list[int], since_us: int) -> Iterator[int]:
    """These parties' other large first contacts of about its size."""
    for party in parties:
        for role in SENDER, RECEIVER:
            found = subject.since(party, role, since_us)
            alike = _rare_and_alike(subject.log.edges, found, subject.leg.position)
            yield from alike.tolist()[-_MOST_NEIGHBOURS:]


@compiled
def _rare_and_alike(edges: Records, positions: NDArray[np.int64], like: int) -> NDArray[np.int64]:
    """It reuses `positions`."""
    amount, count = edges[like].total * edges[like].scale, 0
    least = max(amount / ALIKE, _LEAST_MULTIPLE * math.exp(edges[like].traffic.log_amount))
    for at in positions:
        edge, positions[count] = edges[at], at
        is_alike = least <= edge.total * edge.scale <= ALIKE * amount
        count += is_alike and edge.novel and edge.peers <= _MOST_PEERS
    return positions[:count]


@compiled
def _upstream(edges: Records, position: int, since_us: int) -> NDArray[np.int64]:
    """Hop by hop, the sender's earlier receipt from a new payer that is most alike in size.

    A trail ends where a mule adds money or keeps much of it, and this goes on.
    """
    found, count = np.empty(MOST_HOPS, np.int64), 0
    for _ in range(MOST_HOPS):
        amount = edges[position].total * edges[position].scale
        at, best, least = latest_of(edges, position, SENDER, RECEIVER), NONE, float(ALIKE)
        for _ in range(_MOST_SEARCHED):
            if at == NONE or edges[at].clock_us < since_us:
                break
            receipt = edges[at]
            if receipt.novel and takes_part(receipt) and receipt.ts_us >= since_us:
                ratio = receipt.total * receipt.scale / amount
                if 0 < ratio < least and 1 / ratio < least:
                    best, least = at, max(ratio, 1 / ratio)
            at = follow(at, receipt.previous[RECEIVER])
        if best == NONE:
            break
        found[count] = position = best
        count += 1
    return found[:count]


@compiled
def _probes(edges: Records, position: int, since_us: int) -> NDArray[np.int64]:
    """Newest first."""
    own, found, count = edges[position], np.empty(_MOST_PROBES, np.int64), 0
    most = min(own.total * own.scale / FAR_MORE, _TINY * math.exp(own.traffic.log_amount))
    for _ in range(_MOST_SEARCHED):
        position = follow(position, edges[position].previous[SENDER])
        if position == NONE or edges[position].clock_us < since_us or count == _MOST_PROBES:
            break
        edge = edges[position]
        is_first = edge.novel and edge.ends[SENDER] != edge.ends[RECEIVER]
        if is_first and edge.ts_us >= since_us and 0 < edge.total * edge.scale <= most:
            found[count] = position
            count += 1
    return found[:count]
