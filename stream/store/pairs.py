"""What the store remembers of each pair of accounts: their dealings in either direction."""

import math

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, in_place, inlined
from eddywatch.stream.keys import mix
from eddywatch.stream.store.edge import DUST, is_declined, link_to, scaled, takes_part
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.table import Table, claim, look_ahead, touch
from eddywatch.stream.times import DAY_US, NEVER, SECOND_US

PAIR = [
    # Each is by direction: from the lower key to the higher, and back.
    ("latest", "i8", 2),  # the number of the latest edge
    ("dealings_until_us", "i8"),  # known fraud keeps the row for longer, but not the rest of it
    ("count", "f4", 2),
    ("log_amount", "f4", 2),
    ("fraud", "f4", 2),
    ("largest", "f4"),  # in either direction. A missing amount may have been any.
    ("tried", "?"),  # whether their latest edge was a failed attempt at a first contact
]

_ROUTINE_PAUSE_US = 5 * DAY_US  # a weekly payment is routine, even if a weekend puts one off
_ROUTINE_SPREAD = 0.1  # of log amounts


def pair_keys(ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """From accounts' keys [2, n], to a key that is the same in either direction."""
    return mix(np.minimum(ends[0], ends[1]), np.maximum(ends[0], ends[1]))


@in_place
def record_pairs(
    table: Table,
    keys: NDArray[np.int64],
    edges: Records,
    number: int,
    until_us: int,
    pace: float,
    features: Records,
) -> None:
    """Takes new edges into their pairs' rows, links them, and writes the pairs' features.

    `number` is the first one's. Their pairs are kept until `until_us`. A failed attempt is no
    dealing, so its retry finds the pair as it did.
    """
    for row in range(len(edges)):
        look_ahead(table, keys, row)
        edge, own = edges[row], features[row]
        pair = claim(table, keys[row], edge.ts_us, until_us)
        if pair.dealings_until_us <= edge.ts_us and (pair.last_us != NEVER or pair.tried):
            _forget_dealings(pair)
        pair.dealings_until_us = max(pair.dealings_until_us, until_us)
        ahead = int(edge.ends[0] > edge.ends[1])
        own.pair_count, own.reverse_count = pair.count[ahead], pair.count[1 - ahead]
        own.pair_fraud, own.reverse_fraud = pair.fraud[ahead], pair.fraud[1 - ahead]
        own.pair_usual = pair.log_amount[ahead] / pair.count[ahead]
        own.amount_for_pair = own.amount - own.pair_usual
        is_known, pause_us = own.pair_count + own.reverse_count > 0, edge.ts_us - pair.last_us
        own.pair_pause_s = pause_us / SECOND_US if is_known else math.nan
        edge.stranger = not is_known and edge.ends[0] != edge.ends[1]
        is_large = not pair.largest or pair.largest < DUST * scaled(edge)
        edge.novel, edge.retried = is_large and (takes_part(edge) or is_declined(edge)), pair.tried
        edge.routine = (
            pause_us >= pace * _ROUTINE_PAUSE_US and abs(own.amount_for_pair) < _ROUTINE_SPREAD
        )
        edge.previous_in_pair = link_to(number + row, pair.latest[ahead])
        pair.latest[ahead] = number + row
        pair.tried = edge.failed and (pair.tried or edge.novel or edge.stranger)
        if not edge.failed:
            _add(pair, ahead, edge, own.amount)


@inlined
def _add(pair: Record, ahead: int, edge: Record, log_amount: float) -> None:
    touch(pair, edge.ts_us)
    pair.largest = math.inf if math.isnan(edge.amount) else max(pair.largest, abs(scaled(edge)))
    pair.count[ahead] += 1
    pair.log_amount[ahead] += 0 if math.isnan(log_amount) else log_amount


@inlined
def _forget_dealings(pair: Record) -> None:
    """Or its next payment would be no first contact, and score lower for the known fraud."""
    pair.last_us, pair.largest, pair.tried = NEVER, 0, False
    for way in range(2):
        pair.latest[way], pair.count[way], pair.log_amount[way] = 0, 0, 0


@compiled
def record_pair_fraud(
    table: Table,
    keys: NDArray[np.int64],
    ends: NDArray[np.int64],
    signs: NDArray[np.float32],
    now_us: int,
    until_us: int,
    keeps_dealings: bool,
) -> None:
    """Adds findings of fraud to their pairs, or with a sign of -1 withdraws them."""
    for row in range(len(keys)):
        pair, ahead = claim(table, keys[row], now_us, until_us), int(ends[0, row] > ends[1, row])
        pair.fraud[ahead] = max(pair.fraud[ahead] + signs[row], 0)
        if keeps_dealings:
            pair.dealings_until_us = pair.expires_us
