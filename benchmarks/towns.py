"""Simulated towns that played no part in development."""

from collections.abc import Sequence

from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window
from eddywatch.stream.typologies.registry import built_in

FIRST_SEED = 1000
"""Seeds below this were used in development."""


def town(
    seed: int, kinds: Sequence[str] = (), **settings: float | bool
) -> tuple[list[Window], dict[str, str]]:
    """Its daily windows, and each transaction's scheme by its id. `kinds` are the typologies,
    by default all."""
    typologies = {name: built_in()[name] for name in kinds}
    windows, schemes = [], {}
    for day in simulate(SimulationSettings(**settings), FIRST_SEED + seed, typologies=typologies):
        windows.append(Window(int(day.transactions["ts_us"][0]) // DAY_US, day.transactions))
        schemes |= zip(day.transactions["id"], day.scheme.tolist(), strict=True)
    return windows, schemes
