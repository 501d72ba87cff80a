"""Every setting. Each field is a flag, an `EDDYWATCH_*` variable and a key of the TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from eddywatch.consumers.settings.engine import (
    AlertSettings,
    EngineSettings,
    ModelSettings,
)
from eddywatch.consumers.settings.kafka import NO_TOPIC, ClusterSettings
from eddywatch.consumers.settings.loader import load
from eddywatch.consumers.settings.service import ServiceSettings
from eddywatch.consumers.settings.workers import WorkerSettings
from eddywatch.models.registry import DETECTOR_NAMES
from eddywatch.stream.fields import Fields
from eddywatch.stream.simulator.settings import SimulationSettings

__all__ = ["DETECTOR_NAMES", "AlertSettings", "EngineSettings", "ModelSettings", "Settings"]


class Settings(
    Fields,
    WorkerSettings,
    EngineSettings,
    ClusterSettings,
    ServiceSettings,
    SimulationSettings,
    frozen=True,
):
    """All settings, with each subject's fields as plain attributes, as in `settings.grace`.

    `Settings(...)` takes only its arguments. `gather` also reads variables and a file.
    """

    @property
    def withheld_destination(self) -> str | None:
        """The topic that --withheld-topic comes to, or None if that is switched off."""
        if self.withheld_topic == NO_TOPIC:
            return None
        return self.withheld_topic or f"{self.alerts_topic}.withheld"

    @classmethod
    def gather(
        cls, flags: Mapping[str, Any], environment: Mapping[str, str], config: Path | None = None
    ) -> Self:
        """Flags win over the environment, and that over the TOML file `config`."""
        return load(cls, flags, environment, config)
