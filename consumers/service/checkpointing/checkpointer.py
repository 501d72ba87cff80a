"""Taking checkpoints in the background, and loading them."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.checkpointing.migration import is_format_1, upgrade_checkpoint
from eddywatch.consumers.service.checkpointing.parts import SavedParts, load_parts
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.consumers.storage.checkpoints import Checkpoint
from eddywatch.models.model import Model
from eddywatch.stream.keys import SHARDS
from eddywatch.stream.state import State
from eddywatch.stream.times import SECOND_US


class Checkpointer:
    """The writer of checkpoints, one at a time.

    `sharded.checkpointer.ShardedCheckpointer` adds the other workers' parts.

    Args:
        writer: The thread that writes. It is not the window pass's, which must go on meanwhile.
    """

    def __init__(
        self, storage: Storage, writer: Executor, metrics: Metrics, now_us: Callable[[], int]
    ) -> None:
        self.storage, self._writer = storage, writer
        self._metrics, self._now_us = metrics, now_us
        self._writing: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        if self._writing and self._writing.done():
            self.finish()
        return bool(self._writing)

    def save(self, name: str, state: Callable[[], State], model: Model | None, prune: bool) -> None:
        """Does not wait. Call it after `finish`, and before the engine moves on from this state."""
        self._start(lambda: self._write(name, {"workers": 1, "token": ""} | state(), model, prune))

    def finish(self) -> None:
        """Waits for the checkpoint in hand. If it failed, so does the service."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def load(self, name: str) -> Checkpoint | None:
        """In today's format, however many workers wrote it. None if any of it is unusable."""
        if not (checkpoint := self.storage.load(name)):
            return None
        state, model = checkpoint
        if is_format_1(state):
            if (parts := load_parts(self.storage, name, state["token"], state["workers"])) is None:
                return None
            state = upgrade_checkpoint(state, parts)
        if (runner := self._load_runner(name, state)) is None:
            return None
        return state | {"engine": state["engine"] | {"runner": runner}}, model

    def _load_runner(self, name: str, state: State) -> State | None:
        return SavedParts.of(name, state).load_runner(self.storage, range(SHARDS), state)

    def _start(self, write: Callable[[], None]) -> None:
        def work() -> None:
            write()
            self._metrics.checkpoint_time.set(self._now_us() / SECOND_US)

        self._writing = self._writer.submit(work)

    def _write(self, name: str, state: State, model: Model | None, prune: bool) -> None:
        self.storage.save(name, state, model)
        if prune:
            self.storage.prune()
