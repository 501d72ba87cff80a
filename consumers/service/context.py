"""What the service is given from outside, so that a simulation can stand in for all of it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.checkpoints import Checkpoint
from eddywatch.models.model import Model
from eddywatch.stream.group import Group
from eddywatch.stream.state import State

Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class Storage(Protocol):
    """`checkpoints.Checkpoints` is the real one."""

    def names(self) -> list[str]: ...

    def save(self, name: str, state: State, model: Model | None) -> None: ...

    def load(self, name: str) -> Checkpoint | None: ...

    def save_model(self, model: Model) -> None: ...

    def load_model(self, model_id: str) -> Model: ...

    def model_ids(self) -> list[str]: ...

    def remove_model(self, model_id: str) -> None: ...

    def save_part(self, name: str, token: str, shards: range, state: State) -> None: ...

    def has_part(self, name: str, token: str, shards: range) -> bool: ...

    def load_part(self, name: str, token: str, shards: range) -> State | None: ...

    def save_outbox(self, name: str, state: State) -> None: ...

    def has_outbox(self, name: str) -> bool: ...

    def load_outbox(self, name: str) -> State | None: ...

    def remove_outbox(self, name: str) -> None: ...

    def remove(self, names: Iterable[str]) -> None: ...

    def prune(self) -> None: ...


class ModelSource:
    """Asks for no change. `files.ModelFiles` is the real one."""

    @property
    def refusal(self) -> str | None:
        """Why a model that was offered cannot be used."""
        return None

    def open(self, saved_window_us: int | None) -> None:
        """Before a pipeline is made, with the window of the checkpoint that it could resume."""

    def insist(self) -> None:
        """Raises what it has refused, since there is no model from before to go on with."""

    def look(self) -> None:
        """Finds out whether anything has changed."""

    def wanted(self, in_force: DesiredModels) -> DesiredModels:
        return in_force


class Stop(Protocol):
    """`threading.Event` is the real one."""

    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    def wait(self, timeout: float, /) -> bool: ...


class Stopped(Exception):
    """A stop came in the middle of long work, which is dropped just as a crash would drop it."""


@dataclass(frozen=True)
class Context:
    share: PartitionProcessor
    new_pipeline: Callable[[PartitionProcessor], Pipeline]
    storage: Storage
    background: Executor
    """Writes checkpoints, one at a time."""

    metrics: Metrics
    now_us: Callable[[], int]
    stop: Stop
    allow_list: Callable[[], AllowList] = AllowList
    """Gives the list that should be in force now."""

    models: ModelSource = field(default_factory=ModelSource)
    refit: Callable[[Pipeline], Model | None] = lambda _: None
    """Sees to refitting, without waiting for it. Gives a model when one has just been trained."""

    @property
    def settings(self) -> Settings:
        return self.share.settings

    @property
    def group(self) -> Group:
        return self.share.group

    def still(self, doing: str) -> None:
        """Long work calls this, to stay healthy and to notice a stop."""
        self.metrics.health.beat(doing)
        self.group.keep_alive()
        if self.stop.is_set():
            raise Stopped

    def track(self, items: Iterable[Item], task: str, total: int) -> Iterator[Item]:
        """The same for training, which reports its progress this way."""
        logger.info("%s", task)
        for item in items:
            self.still("training")
            yield item
