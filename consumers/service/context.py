"""What the service is given from outside, so that a simulation can stand in for all of it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.connecting import on_a_thread
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model

Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class ModelSource:
    """A source of models that asks for no change. `models.files.ModelFiles` is the real one."""

    @property
    def refusal(self) -> str | None:
        """Why a model that was offered cannot be used."""
        return None

    def open(self, saved_window_us: int | None, has_checkpoint: bool = True) -> None:
        """Before a pipeline is made, with the window of the state that it could resume."""

    def insist(self) -> None:
        """Raises what it has refused, since there is no model from before to go on with."""

    def look(self) -> None:
        """Finds out whether anything has changed."""

    def desired(self, in_force: DesiredModels) -> DesiredModels:
        return in_force


class RefitSource:
    """A source of refits that has none. `models.refits.Refits` is the real one."""

    def open(self, engine: Engine) -> None:
        """For an engine that has just been recovered."""

    def windows_until_due(self, engine: Engine, sizes: Sequence[int]) -> int:
        """How many of the next windows, of these sizes, can be pushed before `is_due` is asked."""
        return len(sizes)

    def is_due(self, engine: Engine) -> bool:
        return False

    def poll(self, engine: Engine) -> Model | None:
        """Begins one that is due, in the background. Gives its model once, when that is trained."""
        return None

    def wait(self, engine: Engine, pause: Callable[[], object]) -> Model | None:
        """Runs the one that is due, and calls `pause` until it ends. None if it has failed."""
        return None


class Stop(Protocol):
    """A signal to stop. `threading.Event` is the real one."""

    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    def wait(self, timeout: float, /) -> bool: ...


class Stopped(Exception):
    """A stop came in the middle of long work, which is dropped just as a crash would drop it."""


@dataclass(frozen=True)
class Context:
    """The service's surroundings: its settings, its parts, its clock and its stop signal."""

    settings: Settings
    processor: PartitionProcessor
    checkpointer: Checkpointer
    new_pipeline: Callable[[], Pipeline]
    metrics: Metrics
    now_us: Callable[[], int]
    stop: Stop
    configuration: Callable[[], Configuration] = Configuration
    """Gives the allow-list, the rules and the rates that should be in force now."""

    models: ModelSource = field(default_factory=ModelSource)
    refits: RefitSource = field(default_factory=RefitSource)
    check_workers: Callable[[], object] = lambda: None
    """Raises if another worker has been lost. It is called often, and never waits."""

    spawn: Callable[[Callable[[], Any]], Future[Any]] = on_a_thread
    """Starts work that must not hold up arrivals."""

    @property
    def storage(self) -> Storage:
        return self.checkpointer.storage

    def still(self, doing: str) -> None:
        """Long work calls this, to stay healthy and to notice a stop."""
        self.metrics.health.beat(doing)
        self.check_workers()
        if self.stop.is_set():
            raise Stopped

    def track(self, items: Iterable[Item], task: str, total: int) -> Iterator[Item]:
        """The same for training, which reports its progress this way."""
        logger.info("%s", task)
        for item in items:
            self.still("training")
            yield item
