"""Telling the operator when the store's capacity cuts a memory short."""

import logging
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge

from eddywatch.stream.times import HOUR_US, SECOND_US

CONSEQUENCES = {
    "accounts": "An account that is silent for longer counts as new",
    "pairs": "Two accounts that do not deal for longer count as strangers",
    "transactions": "Patterns and evidence look back less far than --horizon",
    "payments": "A payment that is sent again later is scored again, and no label finds it by id",
    "profiles": "An attribute's or an entity's value that is not seen for longer counts as new",
}

logger = logging.getLogger(__name__)


class MemoryShortfall:
    """A gauge for each memory, and a warning whenever one begins to be cut short."""

    def __init__(self, registry: CollectorRegistry) -> None:
        name, meaning = "memory_shortfall_seconds", "How much too soon each is forgotten."
        self._seconds = Gauge(name, meaning, ["memory"], "eddywatch", registry=registry)
        self._short: set[str] = set()
        self.show({})

    def show(self, shortfall_us: Mapping[str, int]) -> None:
        for memory, consequence in CONSEQUENCES.items():
            self._seconds.labels(memory).set((short_us := shortfall_us.get(memory, 0)) / SECOND_US)
            if short_us and memory not in self._short:
                logger.warning(
                    "At this traffic, %s are forgotten %.1f hours too soon. %s. Raise --capacity.",
                    memory,
                    short_us / HOUR_US,
                    consequence,
                )
        self._short = {memory for memory, short_us in shortfall_us.items() if short_us}
