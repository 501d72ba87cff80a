"""A match: the best instance of a pattern that has been found for one transaction."""

import numpy as np

from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.records import Record
from eddywatch.stream.store.sizes import Positions

MOST_LEGS = 39
"""No more fit in an alert's evidence."""

MATCH = np.dtype([("evidence", "f4"), ("count", "i4"), ("legs", "i4", MOST_LEGS)])
"""The first `count` of `legs` are the positions of its transactions in the log."""


@compiled
def improve(match: Record, evidence: float) -> bool:
    """Whether an instance is the best so far. If so it replaces the last, and has no legs yet."""
    if not evidence > match.evidence:
        return False
    match.evidence, match.count = evidence, 0
    return True


@compiled
def add_leg(match: Record, position: int) -> None:
    """Any beyond `MOST_LEGS` are left out."""
    if match.count < MOST_LEGS:
        match.legs[match.count] = position
        match.count += 1


@compiled
def add_legs(match: Record, positions: Positions) -> None:
    for position in positions:
        add_leg(match, position)
