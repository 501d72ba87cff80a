"""What the service is given from outside, so that a simulation can stand in for all of it."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Protocol

from eddywatch.consumers.kafka.pipeline import Pipeline
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.stream.state import State


class Storage(Protocol):
    """`checkpoints.Checkpoints` is the real one."""

    def names(self) -> list[str]: ...

    def save(self, name: str, state: State, model: Model | None) -> None: ...

    def load(self, name: str) -> tuple[State, Model | None] | None: ...

    def remove(self, names: Iterable[str]) -> None: ...

    def prune(self) -> None: ...


class Stop(Protocol):
    """`threading.Event` is the real one."""

    def is_set(self) -> bool: ...

    def wait(self, timeout: float, /) -> bool: ...


class Stopped(Exception):
    """A stop was asked for before the service was live, so there is nothing to wind up."""


@dataclass(frozen=True)
class Context:
    settings: Settings
    new_pipeline: Callable[[], Pipeline]
    storage: Storage
    background: Executor
    """Writes checkpoints, one at a time."""

    metrics: Metrics
    now_us: Callable[[], int]
    stop: Stop

    def still(self, doing: str) -> None:
        """Long work before going live calls this, to stay healthy and to notice a stop."""
        self.metrics.health.beat(doing)
        if self.stop.is_set():
            raise Stopped
