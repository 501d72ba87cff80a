"""Taking checkpoints in the background, and loading them."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.checkpointing.migration import upgrade_checkpoint
from eddywatch.consumers.service.checkpointing.parts import load_own_part, with_part
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.consumers.storage.checkpoints import Checkpoint
from eddywatch.models.model import Model
from eddywatch.stream.state import State
from eddywatch.stream.times import SECOND_US


class Checkpointer:
    """The writer of checkpoints, one at a time. Scoring stands still only while state is copied.

    `sharded.checkpointer.ShardedCheckpointer` adds the other workers' parts.
    """

    def __init__(
        self, storage: Storage, background: Executor, metrics: Metrics, now_us: Callable[[], int]
    ) -> None:
        self.storage, self._background = storage, background
        self._metrics, self._now_us = metrics, now_us
        self._writing: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        if self._writing and self._is_written():
            self.finish()
        return bool(self._writing)

    def save(self, name: str, state: Callable[[], State], model: Model | None, prune: bool) -> None:
        self.finish()
        self._start(name, state, model, prune)

    def finish(self) -> None:
        """Waits for the checkpoint in hand. If it failed, so does the service."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def load(self, name: str) -> Checkpoint | None:
        """In today's format, however many workers wrote it. None if any of it is unusable."""
        if not (checkpoint := self.storage.load(name)):
            return None
        state = self._with_parts(name, upgrade_checkpoint(checkpoint[0]))
        return (state, checkpoint[1]) if state else None

    def _with_parts(self, name: str, state: State) -> State | None:
        if state["workers"] == 1:
            return state
        part = load_own_part(self.storage, name, state["token"], state["workers"], 0, 1, state)
        return part and with_part(state, part)

    def _start(
        self, name: str, state: Callable[[], State], model: Model | None, prune: bool
    ) -> None:
        def write(state: State) -> None:
            self.storage.save(name, {"workers": 1, "token": ""} | state, model)
            if prune:
                self.storage.prune()

        self._write_in_background(state, write)

    def _write_in_background(
        self, state_of: Callable[[], State], write: Callable[[State], None]
    ) -> None:
        with self._metrics.timer("checkpoint"):
            state = state_of()

        def work() -> None:
            write(state)
            self._metrics.checkpoint_time.set(self._now_us() / SECOND_US)

        self._writing = self._background.submit(work)

    def _is_written(self) -> bool:
        return not self._writing or self._writing.done()
