"""What the store remembers of each account: fading sums, and its latest edges."""

import math

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, in_place, inlined
from eddywatch.stream.store.edge import link_to, scaled
from eddywatch.stream.store.features import (
    COUNT,
    DAY,
    HALF_LIVES_US,
    MONTH,
    STRANGERS,
    VOLUME,
)
from eddywatch.stream.store.memory import MONTH_US
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.table import Table, claim, find, look_ahead, touch
from eddywatch.stream.times import DAY_US, NEVER, SECOND_US

_CIRCLE = 8  # in each role: enough that an employer is still among a person's payers on pay day
_BOTH_CIRCLES = 2 * _CIRCLE

ACCOUNT = [
    ("born_us", "i8"),
    ("latest", "i8", 2),  # by role, as are all dimensions of two: the number of its latest edge
    # Of log amounts: their count, sum and sum of squares. In float32 a busy account's would stall.
    ("moments", "f8", (2, 3)),
    ("dealings_until_us", "i8"),  # known fraud keeps the row for longer, but not the rest of it
    ("fraud_us", "i8"),  # its known fraud stands as of the latest finding
    ("sums", "f4", (3, 2, len(HALF_LIVES_US))),
    ("novel", "f4", (2, 2, len(HALF_LIVES_US) - DAY)),
    ("circle", "u2", _BOTH_CIRCLES),  # 16 bits of each of its latest counterparties' keys, or 0
    ("novel_us", "i8", 2),  # the time of its latest first contact, or 0
    ("novel_amount", "f4", 2),
    ("largest", "f4", 2),  # halving in a month
    ("fraud", "f4", (2, len(HALF_LIVES_US) - DAY)),
    ("hours", "f4", 2),  # the sum of its times of day, as points on a circle
]

_MOST_HALVINGS = 60.0  # beyond this a sum is dropped, since arithmetic on tiny floats is slow
_MOST_RATIO = 1e6
_NO_FRAUD = 1e-3  # a finding that was withdrawn may leave a rounding error


@in_place
def record_accounts(
    table: Table,
    ends: NDArray[np.int64],
    edges: Records,
    number: int,
    until_us: int,
    pace: float,
    features: Records,
) -> None:
    """Takes new edges into their accounts' rows, links them, and writes the accounts' features.

    `ends` [2, rows] are their own, and `number` is the first one's. Their accounts are kept until
    `until_us`.
    """
    circle = to_fixed_tuple(table.rows[0].circle, _BOTH_CIRCLES)
    for row in range(len(edges)):
        edge, own = edges[row], features[row]
        angle = 2 * math.pi * (edge.ts_us % DAY_US) / DAY_US
        hour = math.cos(angle), math.sin(angle)
        for role in range(2):
            look_ahead(table, ends[role], row)
            account = claim(table, edge.ends[role], edge.ts_us, until_us)
            party = own.receiver if role else own.sender
            if account.dealings_until_us <= edge.ts_us and account.last_us != NEVER:
                _forget_dealings(account, table.rows[0])
            account.dealings_until_us = max(account.dealings_until_us, until_us)
            _age(account, party, edge.ts_us, pace)
            _recall_fraud(account, party, pace)
            _compare(account, party, role, own.amount, hour)
            _compare_with_latest(account, party, role, edge, own.amount)
            _add(account, party, role, edge, own.amount, hour)
            _compare_with_month(account, party, role, abs(scaled(edge)))
            if not role:
                circle = to_fixed_tuple(account.circle, _BOTH_CIRCLES)  # its row may give way
            elif edge.novel:
                edge.acquainted = _overlap(circle, account.circle)
            own.novel, own.acquainted = edge.novel, edge.acquainted
            if not edge.failed:
                _meet(account, role, edge.ends[1 - role])
            edge.age_s[role] = max(edge.ts_us - account.born_us, 0) / SECOND_US
            for side in range(2):
                edge.strangers[role, side] = account.sums[STRANGERS, side, MONTH]
            edge.previous[role] = link_to(number + row, account.latest[role])
            edge.opposite[role] = link_to(number + row, account.latest[1 - role])
            account.latest[role] = number + row


@compiled
def record_fraud(
    table: Table,
    ends: NDArray[np.int64],
    signs: NDArray[np.float32],
    since_us: NDArray[np.int64],
    now_us: int,
    until_us: int,
    pace: float,
) -> None:
    """Adds findings of fraud to both accounts, or with a sign of -1 withdraws them."""
    for row in range(len(signs)):
        for role in range(2):
            account = claim(table, ends[role, row], now_us, until_us)
            before_us = account.fraud_us if account.fraud.any() else since_us[row]
            account.fraud_us = max(before_us, since_us[row])
            for scale in range(len(HALF_LIVES_US) - DAY):
                account.fraud[:, scale] *= _left(account.fraud_us - before_us, DAY + scale, pace)
                added = signs[row] * _left(account.fraud_us - since_us[row], DAY + scale, pace)
                account.fraud[role, scale] = max(account.fraud[role, scale] + added, 0)


@compiled
def forget_counterparty(table: Table, accounts: NDArray[np.int64], key: int) -> None:
    """Takes an account out of these accounts' circles."""
    for each in accounts:
        if find(table, each):
            circle = claim(table, each, NEVER, NEVER).circle
            circle[circle == _mark_of(key)] = 0


@in_place
def _forget_dealings(account: Record, blank: Record) -> None:
    """Or it would not look new again, and would score lower for its known fraud."""
    account.last_us = NEVER
    account.latest, account.novel_us, account.circle = blank.latest, blank.novel_us, blank.circle
    account.moments, account.sums, account.novel = blank.moments, blank.sums, blank.novel
    account.largest, account.hours = blank.largest, blank.hours


@inlined
def _left(pause_us: int, scale: int, pace: float) -> float:
    """The share of a sum that outlasts a pause."""
    halvings = max(pause_us, 0) / (pace * HALF_LIVES_US[scale])
    return np.exp2(-halvings) if halvings < _MOST_HALVINGS else 0.0


@inlined
def _recall_fraud(account: Record, party: Record, pace: float) -> None:
    if account.fraud[0, -1] or account.fraud[1, -1]:
        for scale in range(len(HALF_LIVES_US) - DAY):
            left = _left(account.last_us - account.fraud_us, DAY + scale, pace)
            for side in range(2):
                party.fraud[side, scale] = account.fraud[side, scale] * left


@inlined
def _age(account: Record, party: Record, ts_us: int, pace: float) -> None:
    """Fades the sums up to this time. Times stop at a month, so that none grows with uptime."""
    if account.last_us == NEVER:
        account.born_us = ts_us
    pause_us = touch(account, ts_us)
    party.pause_s = min(abs(pause_us), MONTH_US) / SECOND_US
    party.age_s = min(max(ts_us - account.born_us, 0), MONTH_US) / SECOND_US
    for scale in range(len(HALF_LIVES_US)):
        exactly_left = _left(pause_us, scale, pace)
        left = np.float32(exactly_left)
        for role in range(2):
            for kind in range(3):
                account.sums[kind, role, scale] *= left
            if scale >= DAY:
                for kind in range(2):
                    account.novel[kind, role, scale - DAY] *= left
            if scale == MONTH:
                account.hours[role] *= left
                account.largest[role] *= left
                for power in range(3):
                    account.moments[role, power] *= exactly_left


@inlined
def _compare(
    account: Record, party: Record, role: int, log_amount: float, hour: tuple[float, float]
) -> None:
    """The transaction against the account's habits, before it becomes one of them."""
    moments = account.moments
    for side in range(2):
        party.usual[side] = moments[side, 1] / moments[side, 0]
    count, mean = moments[role, 0], party.usual[role] if moments[role, 0] else 0.0
    # A short history counts for less, and never looks very steady.
    variance = (max(moments[role, 2] - moments[role, 1] * mean, 0) + 1) / (count + 1) + 0.01
    party.unusual_amount = (log_amount - mean) / math.sqrt(variance) * count / (count + 1)
    dealings = account.sums[COUNT, 0, MONTH] + account.sums[COUNT, 1, MONTH]
    party.usual_hour = (account.hours[0] * hour[0] + account.hours[1] * hour[1]) / (dealings + 1)


@inlined
def _compare_with_latest(
    account: Record, party: Record, role: int, edge: Record, log_amount: float
) -> None:
    """The transaction against the account's largest and its latest first contacts, which it may
    then replace."""
    for side in range(2):
        party.above_largest[side] = log_amount - math.log1p(account.largest[side])
        party.above_novel[side] = party.since_novel[side] = math.nan
        if account.novel_us[side]:
            party.above_novel[side] = log_amount - account.novel_amount[side]
            party.since_novel[side] = min(edge.ts_us - account.novel_us[side], MONTH_US) / SECOND_US
    if scaled(edge) > account.largest[role] and not edge.failed:
        account.largest[role] = scaled(edge)
    if edge.novel and not edge.failed:
        account.novel_us[role], account.novel_amount[role] = edge.ts_us, log_amount


@inlined
def _add(
    account: Record,
    party: Record,
    role: int,
    edge: Record,
    log_amount: float,
    hour: tuple[float, float],
) -> None:
    """A failed attempt counts, and adds no amount. Its retry is no second first contact."""
    has_amount = not (math.isnan(edge.amount) or edge.failed)
    amount = scaled(edge) if has_amount else 0.0
    for scale in range(len(HALF_LIVES_US)):
        account.sums[COUNT, role, scale] += 1
        account.sums[STRANGERS, role, scale] += edge.stranger and not edge.retried
        account.sums[VOLUME, role, scale] += abs(amount)
    if edge.novel:
        for scale in range(len(HALF_LIVES_US) - DAY):
            account.novel[0, role, scale] += not edge.retried
            account.novel[1, role, scale] += amount
    if has_amount:
        account.moments[role, 0] += 1
        account.moments[role, 1] += log_amount
        account.moments[role, 2] += log_amount * log_amount
    for side in range(2):
        account.hours[side] += hour[side]
        for kind in range(3):
            for scale in range(len(HALF_LIVES_US)):
                party.sums[kind, side, scale] = account.sums[kind, side, scale]
        for kind in range(2):
            for scale in range(len(HALF_LIVES_US) - DAY):
                party.novel[kind, side, scale] = account.novel[kind, side, scale]


@inlined
def _compare_with_month(account: Record, party: Record, role: int, amount: float) -> None:
    """Ratios of the sums, with this transaction in them. Trees could not work these out."""
    sums = account.sums
    count = sums[COUNT, role, MONTH]
    mean = sums[VOLUME, role, MONTH] / count
    party.over_mean[0] = _ratio(amount, mean)
    for scale in range(DAY, MONTH + 1):
        party.fraud_share[scale - DAY] = party.fraud[role, scale - DAY] / count
        if scale < MONTH:
            longer = party.fraud[role, scale + 1 - DAY] + _NO_FRAUD
            party.fraud_recency[scale - DAY] = party.fraud[role, scale - DAY] / longer
            lately = sums[VOLUME, role, scale] / sums[COUNT, role, scale]
            party.over_mean[1 + scale - DAY] = _ratio(lately, mean)
    for side in range(2):
        party.novel_share[side] = account.novel[0, side, MONTH - DAY] / sums[COUNT, side, MONTH]
        party.share_of_day[side] = _ratio(amount, sums[VOLUME, side, DAY])


@inlined
def _ratio(amount: float, other: float) -> float:
    """Unknown where the other is nothing, or next to it."""
    return amount / other if amount + 1e-3 < _MOST_RATIO * other else math.nan


@inlined
def _mark_of(key: int) -> np.uint16:
    return np.uint16(key >> 16 | 1)


@inlined
def _meet(account: Record, role: int, key: int) -> None:
    """Moves a counterparty to the front of the account's circle in this role."""
    carried = mark = _mark_of(key)
    for place in range(role * _CIRCLE, (role + 1) * _CIRCLE):
        carried, account.circle[place] = account.circle[place], carried
        if carried == mark:
            break


@inlined
def _overlap(one: tuple[int, ...], other: NDArray[np.uint16]) -> bool:
    found = False
    for place in range(_BOTH_CIRCLES):
        if one[place]:
            for other_place in range(_BOTH_CIRCLES):
                found |= one[place] == other[other_place]
    return found
