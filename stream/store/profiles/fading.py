"""Sums that fade, and the z-scores that they give."""

import math

import numpy as np

from eddywatch.stream.compiled import inlined
from eddywatch.stream.store.features import HALF_LIVES_US, SCALES
from eddywatch.stream.store.memory import MONTH_US
from eddywatch.stream.store.records import Record
from eddywatch.stream.store.table import touch
from eddywatch.stream.times import NEVER, SECOND_US

HOUR_S, DAY_S, MONTH_S = (
    HALF_LIVES_US[SCALES.index(each)] / SECOND_US for each in ("1h", "1d", "30d")
)
"""Half-lives, which are multiplied by the store's pace."""

LONGEST_S = MONTH_US / SECOND_US
"""Times stop here, so that none grows with uptime."""


def moments(precision: str) -> list[tuple[str, str]]:
    """The fields that `z_score` keeps. In single precision, a busy value's would stall."""
    return [(name, precision) for name in ("count", "sum", "squares")]


@inlined
def pause_s(row: Record, ts_us: int) -> float:
    """Notes a transaction, and gives the time since the row's latest. It is 0 for a late one."""
    is_blank = row.last_us == NEVER
    pause_us = touch(row, ts_us)
    return 0.0 if is_blank else max(pause_us, 0) / SECOND_US


@inlined
def left(elapsed_s: float, half_life_s: float) -> float:
    """The share of a sum that outlasts this time. Arithmetic on tiny floats is slow."""
    return float(np.exp2(-elapsed_s / half_life_s)) if elapsed_s < 60 * half_life_s else 0.0


@inlined
def z_score(past: Record, share_left: float, value: float, joins: bool) -> float:
    """Of a value among the earlier ones, which it may then join. Few count for less."""
    count, total = past.count * share_left, past.sum * share_left
    squares, mean = past.squares * share_left, total / count if count else 0.0
    variance = (max(squares - total * mean, 0) + 1) / (count + 1) + 0.01
    past.count, past.sum, past.squares = count, total, squares
    if joins and not math.isnan(value):
        past.count, past.sum, past.squares = count + 1, total + value, squares + value * value
    return float((value - mean) / math.sqrt(variance) * count / (count + 1))
