"""What an account is used to in one field: its few most used values."""

import math

import numpy as np

from eddywatch.stream.compiled import inlined
from eddywatch.stream.store.profiles.fading import LONGEST_S, MONTH_S, left, pause_s
from eddywatch.stream.store.records import Record

SLOTS = 6
"""An account's values in one field. A further one takes the place of the least used."""

HABITS = [
    ("latest", "i8"),  # the key of its latest value
    ("marks", "u2", SLOTS),  # 16 bits of each value's key, or 0
    ("uses", "f4", SLOTS),
    ("first_s", "f4", SLOTS),  # how long ago it first used each, and last
    ("last_s", "f4", SLOTS),
    ("total", "f4"),
    ("novel", "f4"),
    ("streak", "f4"),
]


@inlined
def mark_of(key: int) -> np.uint16:
    return np.uint16(key >> 32 | 1)


@inlined
def slot_of(habits: Record, key: int) -> int:
    """Or -1."""
    found, mark = -1, mark_of(key)
    for slot in range(SLOTS):
        found = slot if habits.marks[slot] == mark else found
    return found


@inlined
def record_use(habits: Record, key: int, ts_us: int, pace: float, own: Record) -> float:
    """Writes the features of an account's habits, and then takes this value into them.

    Returns:
        The share of the account's sums that has outlasted its pause.
    """
    pause = pause_s(habits, ts_us)
    share_left, weakest, own.variety = left(pause, pace * MONTH_S), 0, 0
    for slot in range(SLOTS):
        habits.uses[slot] *= np.float32(share_left)
        habits.first_s[slot] += np.float32(pause)
        habits.last_s[slot] += np.float32(pause)
        own.variety += habits.marks[slot] != 0
        weakest = (
            slot if habits.uses[slot] < habits.uses[weakest] or not habits.marks[slot] else weakest
        )
    total, novel = habits.total * share_left, habits.novel * share_left
    own.streak, own.novelty = habits.streak, novel / (total + 1)
    own.is_change = habits.streak > 0 and habits.latest != key
    slot = slot_of(habits, key)
    own.is_new = habits.streak > 0 and slot < 0
    if slot < 0:
        slot = weakest
        habits.marks[slot], habits.uses[slot] = mark_of(key), 0
        habits.first_s[slot], habits.last_s[slot] = 0, math.nan
    own.uses, own.share = habits.uses[slot], habits.uses[slot] / total
    own.known_for_s = min(habits.first_s[slot], LONGEST_S)
    own.unused_for_s = np.minimum(habits.last_s[slot], LONGEST_S)
    habits.uses[slot], habits.last_s[slot] = habits.uses[slot] + 1, 0
    habits.total, habits.novel = total + 1, novel + own.is_new
    habits.latest, habits.streak = key, 1 if own.is_change else habits.streak + 1
    return share_left
