"""A checkpoint across the workers: the leader's file, and a part from each of the others."""

import secrets
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from time import sleep
from typing import TypeVar

from eddywatch.consumers.engine.setup import explaining_out_of_memory
from eddywatch.consumers.engine.sharded import ShardedRunner
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.checkpointing.parts import SavedParts
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.models.model import Model
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State

_ASK_EVERY_S = 0.1  # since to wait for a slow disk would hold up the window pass

Value = TypeVar("Value")


class ShardedCheckpointer(Checkpointer):
    """One worker's writer of checkpoints. The leader's passes each call on.

    Args:
        background: The leader's one thread that may use the communicator.
    """

    def __init__(
        self,
        storage: Storage,
        writer: Executor,
        metrics: Metrics,
        now_us: Callable[[], int],
        comm: Communicator,
        background: Executor,
        runner: ShardedRunner,
    ) -> None:
        super().__init__(storage, writer, metrics, now_us)
        self._comm, self._background, self._runner = comm, background, runner
        self._followers_shards = [shards_of(each, comm.size - 1) for each in range(comm.size - 1)]
        self._shards = self._followers_shards[comm.rank - 1] if comm.rank else range(0)
        comm.expose(self)

    def save(self, name: str, state: Callable[[], State], model: Model | None, prune: bool) -> None:
        token = secrets.token_hex(4)  # tells this attempt's parts from another's
        # Queued now, so that the others copy their parts before they score another window.
        copied = self._background.submit(
            lambda: self._comm.call_each(self._save_part, name, token, own=lambda: None)
        )

        def write() -> None:
            copied.result()
            self._write(name, {"workers": self._comm.size, "token": token} | state(), model, prune)
            while any(self._call(lambda: self._comm.call_each(self._is_writing, own=bool))):
                sleep(_ASK_EVERY_S)
            self._check_parts(name, token)

        self._start(write)

    def check_is_shared(self) -> None:
        """Finds out now, and not at the first checkpoint, whether all workers have one folder."""
        name = f"probe-{secrets.token_hex(4)}"  # sorts last, so that nobody prunes its parts
        self._call(lambda: self._comm.call_each(self._save_empty_part, name, own=lambda: None))
        try:
            self._check_parts(name, "")
        finally:
            self._call(lambda: self._comm.call_each(self._remove, name))

    def _load_runner(self, name: str, state: State) -> State | None:
        parts = SavedParts.of(name, state)
        loaded = self._call(lambda: self._comm.call_each(self._load_part, parts, own=lambda: True))
        return {} if all(loaded) else None

    def _call(self, call: Callable[[], Value]) -> Value:
        return self._background.submit(call).result()

    def _check_parts(self, name: str, token: str) -> None:
        if not all(self.storage.has_part(name, token, shards) for shards in self._followers_shards):
            raise EddywatchError(
                "Worker 0 cannot see what the others wrote to --state-dir. Give all workers one"
                " shared folder or object store."
            )

    @remote("checkpoints.save_part")
    def _save_part(self, name: str, token: str) -> None:
        with self._metrics.timer("checkpoint"), explaining_out_of_memory():
            part = {"runner": self._runner.state()}
        self._start(partial(self.storage.save_part, name, token, self._shards, part))

    @remote("checkpoints.is_writing")
    def _is_writing(self) -> bool:
        """Raises if it has failed."""
        return self.is_busy

    @remote("checkpoints.load_part")
    def _load_part(self, parts: SavedParts) -> bool:
        self._runner.saved = {}  # or an earlier attempt's would be in memory too
        self._runner.saved = parts.load_runner(self.storage, self._shards) or {}
        return bool(self._runner.saved)

    @remote("checkpoints.save_empty_part")
    def _save_empty_part(self, name: str) -> None:
        self.storage.save_part(name, "", self._shards, {})

    @remote("checkpoints.remove")
    def _remove(self, name: str) -> None:
        self.storage.remove([name])
