"""The profile of an entity: a field that names something which accounts can share."""

import math

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, in_place, inlined
from eddywatch.stream.store.profiles.fading import DAY_S, HOUR_S, LONGEST_S, MONTH_S, left
from eddywatch.stream.store.profiles.features import COMPANIONS
from eddywatch.stream.store.profiles.habits import HABITS, mark_of, record_use, slot_of
from eddywatch.stream.store.profiles.usage import FIELD, USAGE, Moment, claim_value, record_usage
from eddywatch.stream.store.profiles.values import MISSING
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.table import Table, claim, find, look_ahead
from eddywatch.stream.times import NEVER, SECOND_US

CROWD = 30
"""An entity that more accounts use is public, as an office's address is, and links none of them."""

_MEMBERS = COMPANIONS + 1
_ERASED = 2  # as a member, which still counts. Every real mark is odd.
_FARTHEST = 2**24  # in the log: single precision holds no longer distance exactly

OF_FIELD = [*FIELD, ("joins_us", "i8"), ("joins", "f8", CROWD + 1)]
"""`joins[k]` counts the times that an account became the k-th new one on an entity."""

OF_ACCOUNT = HABITS
OF_VALUE = [
    *USAGE,
    # Each account counts for 1 as it uses the entity, and fades from then. So no list is needed.
    ("accounts", "f8"),
    ("joined", "f4", 3),  # the accounts that began to use it, by an hour, a day and the horizon
    ("failures", "f4"),
    ("age_s", "f4"),
    # The latest to begin, newest first: 16 bits of its key, how long ago, and its edge's number.
    ("members", "u2", _MEMBERS),
    ("joined_s", "f4", _MEMBERS),
    ("joined_at", "u4", _MEMBERS),
]


@in_place
def record_entity(
    fields: Records,
    accounts: Table,
    values: Table,
    keys: NDArray[np.int64],
    edges: Records,
    ends: NDArray[np.int64],
    number: int,
    log_amounts: NDArray[np.float32],
    moment: Moment,
    features: Records,
) -> None:
    """Takes in a column, and writes its features.

    `ends` [2, rows] are the edges' own, and `number` is that of the first edge.
    """
    field = fields[0]
    for row in range(len(edges)):
        look_ahead(accounts, ends[0], row)
        look_ahead(accounts, ends[1], row)
        look_ahead(values, keys, row)
        if keys[row] == MISSING:
            continue
        edge, own = edges[row], features[row]
        _compare_with_receiver(accounts, values, keys[row], edge, moment, own)
        habits = claim(accounts, edge.ends[0], edge.ts_us, moment.accounts_until_us)
        record_use(habits, keys[row], edge.ts_us, moment.pace, own)
        value = claim_value(values, keys[row], edge.ts_us, moment)
        is_blank = value.last_us == NEVER
        pause = record_usage(field, value, edge, log_amounts[row], moment.pace, own)
        _age(value, pause, moment)
        unused_s = _unused_s(value, edge.ends[0], own.unused_for_s)
        joins = is_blank or math.isnan(unused_s)
        if joins:
            _join(value, edge.ends[0], number + row)
        else:
            value.accounts += 1 - left(unused_s, moment.horizon_s)
        value.failures += edge.failed
        own.accounts, own.failures_1h = max(round(value.accounts), 1), value.failures
        own.new_accounts_1h, own.new_accounts_1d = value.joined[0], value.joined[1]
        own.age_s = min(value.age_s, LONGEST_S)
        _count_new_accounts(value, edge.ends[0], number + row, moment.horizon_s, own)
        if own.new_accounts and max(own.new_accounts, own.accounts) <= CROWD:
            _compare_with_field(field, edge.ts_us, joins, moment.pace, own)


@compiled
def leave(values: Table, keys: NDArray[np.int64], accounts: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Blots each account out among its entity's members, and says if that has had no others."""
    is_unused = np.zeros(len(keys), np.bool_)
    for row in range(len(keys)):
        if find(values, keys[row]):
            value = claim(values, keys[row], NEVER, NEVER)
            for place in range(_MEMBERS):
                if value.members[place] == mark_of(accounts[row]):
                    value.members[place] = _ERASED
            is_unused[row] = not (value.members[-1] or (value.members & 1).any())
    return is_unused


@inlined
def _compare_with_receiver(
    accounts: Table, values: Table, key: int, edge: Record, moment: Moment, own: Record
) -> None:
    habits = accounts.rows[find(accounts, edge.ends[1])]
    if habits.streak and habits.expires_us > edge.ts_us:
        slot, latest = slot_of(habits, key), values.rows[find(values, habits.latest)]
        own.receiver_uses = habits.uses[slot] if slot >= 0 else 0
        if latest.accounts and latest.expires_us > edge.ts_us:
            idle_s = max(edge.ts_us - latest.last_us, 0) / SECOND_US
            own.receiver_accounts = max(round(latest.accounts * left(idle_s, moment.horizon_s)), 1)


@in_place
def _age(value: Record, pause_s: float, moment: Moment) -> None:
    of_hour, of_horizon = left(pause_s, moment.pace * HOUR_S), left(pause_s, moment.horizon_s)
    value.accounts *= of_horizon
    value.failures *= of_hour
    value.joined[0] *= of_hour
    value.joined[1] *= left(pause_s, moment.pace * DAY_S)
    value.joined[2] *= of_horizon
    value.age_s += pause_s
    for place in range(_MEMBERS):
        value.joined_s[place] += np.float32(pause_s)


@in_place
def _unused_s(value: Record, account: int, by_its_habits: float) -> float:
    """Since the account last used the entity, or NaN. One that uses many may have forgotten."""
    is_member = False
    for place in range(_MEMBERS):
        is_member |= value.members[place] == mark_of(account)
    return 0.0 if is_member and math.isnan(by_its_habits) else by_its_habits


@in_place
def _join(value: Record, account: int, number: int) -> None:
    for place in range(_MEMBERS - 1, 0, -1):
        value.members[place] = value.members[place - 1]
        value.joined_s[place] = value.joined_s[place - 1]
        value.joined_at[place] = value.joined_at[place - 1]
    value.members[0], value.joined_s[0], value.joined_at[0] = mark_of(account), 0, np.uint32(number)
    value.accounts += 1
    for scale in range(3):
        value.joined[scale] += 1


@in_place
def _count_new_accounts(
    value: Record, account: int, number: int, horizon_s: float, own: Record
) -> None:
    """Exactly, as far as the entity's members go."""
    count, others = 0, 0
    for place in range(_MEMBERS):
        if value.members[place] and value.joined_s[place] <= horizon_s:
            count += 1
            distance = (number - value.joined_at[place]) & 0xFFFFFFFF
            is_other = value.members[place] != mark_of(account)
            if is_other and others < COMPANIONS and distance < _FARTHEST:
                own.companions[others] = distance
                others += 1
    own.new_accounts = count if count < _MEMBERS else max(round(value.joined[2]), count)


@in_place
def _compare_with_field(field: Record, ts_us: int, joins: bool, pace: float, own: Record) -> None:
    """How often other entities gain so many accounts. Until the field has shown that, a larger
    number is taken to be rarer, so that a small stream's first ring stands out too."""
    count = int(own.new_accounts)
    others = max(field.joins[count] - (not joins), 0)
    own.new_accounts_share = (others + 1 / count**2) / (field.joins[0] + 1)
    if joins:
        idle_s = (ts_us - field.joins_us) / SECOND_US
        if idle_s > pace * HOUR_S:
            for each in range(CROWD + 1):
                field.joins[each] *= left(idle_s, pace * MONTH_S)
            field.joins_us = ts_us
        field.joins[0] += 1
        field.joins[count] += 1
