"""Trails of money: each edge's link to the receipt that best explains it."""

from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.table import Records


@compiled
def extend_trails(edges: Records, first: int, horizon_us: int, features: Records) -> None:
    """For each edge from position `first` on, in order."""
