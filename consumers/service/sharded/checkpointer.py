"""A checkpoint across the workers: the leader's file, and a part from each of the others."""

import secrets
from collections.abc import Callable
from concurrent.futures import Executor, wait
from functools import partial

from eddywatch.consumers.engine.sharded import LocalData
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.checkpointing.parts import load_own_part, with_part
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.models.model import Model
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State

_ASK_EVERY_S = 1.0  # so that a slow disk does not look like a hung worker


class ShardedCheckpointer(Checkpointer):
    """One worker's writer of checkpoints. The leader's passes each call on.

    Args:
        own_part: Copies a follower's part.
    """

    def __init__(
        self,
        storage: Storage,
        background: Executor,
        metrics: Metrics,
        now_us: Callable[[], int],
        comm: Communicator,
        local: LocalData,
        own_part: Callable[[], State],
    ) -> None:
        super().__init__(storage, background, metrics, now_us)
        self._comm, self._local, self._own_part = comm, local, own_part
        self._shards = shards_of(comm.rank, comm.size)
        self._unfinished: tuple[str, str] | None = None  # the name, and the token of this attempt
        comm.expose(self)

    def finish(self) -> None:
        unfinished, self._unfinished = self._unfinished, None
        if unfinished:
            while not all(self._comm.call_each(self._wait, _ASK_EVERY_S)):
                pass
            self._comm.call_each(self._finish)
            self._check_parts(*unfinished)

    def check_is_shared(self) -> None:
        """Finds out now, and not at the first checkpoint, whether all workers have one folder."""
        name = f"probe-{secrets.token_hex(4)}"  # sorts last, so that nobody prunes its parts
        self._comm.call_each(self._save_empty_part, name)
        try:
            self._check_parts(name, "")
        finally:
            self._comm.call_each(self._remove, name)

    def _with_parts(self, name: str, state: State) -> State | None:
        saved = name, state["token"], state["workers"]
        parts: list[State | None] = []

        def load_leaders() -> bool:
            parts.append(load_own_part(self.storage, *saved, 0, self._comm.size, state))
            return bool(parts[0])

        is_whole = all(self._comm.call_each(self._follow_load, *saved, own=load_leaders))
        return with_part(state, parts[0]) if is_whole and parts[0] else None

    def _start(
        self, name: str, state: Callable[[], State], model: Model | None, prune: bool
    ) -> None:
        self._unfinished = name, (token := secrets.token_hex(4))
        group = {"workers": self._comm.size, "token": token}
        own = partial(super()._start, name, lambda: state() | group, model, prune)
        self._comm.call_each(self._follow_start, name, token, own=own)

    def _is_written(self) -> bool:
        return all(self._comm.call_each(self._wait, 0.0))

    def _check_parts(self, name: str, token: str) -> None:
        others = (shards_of(rank, self._comm.size) for rank in range(1, self._comm.size))
        if not all(self.storage.has_part(name, token, shards) for shards in others):
            raise EddywatchError(
                "Worker 0 cannot see what the others wrote to --state-dir. Give all workers one"
                " shared folder or object store."
            )

    @remote("checkpoints.start")
    def _follow_start(self, name: str, token: str) -> None:
        write = partial(self.storage.save_part, name, token, self._shards)
        self._write_in_background(self._own_part, write)

    @remote("checkpoints.wait")
    def _wait(self, timeout_s: float) -> bool:
        """Whether this worker's part is written."""
        return not self._writing or not wait([self._writing], timeout_s).not_done

    @remote("checkpoints.finish")
    def _finish(self) -> None:
        super().finish()

    @remote("checkpoints.load")
    def _follow_load(self, name: str, token: str, saved_by: int) -> bool:
        place = self._comm.rank, self._comm.size
        self._local.checkpoint = load_own_part(self.storage, name, token, saved_by, *place) or {}
        return bool(self._local.checkpoint)

    @remote("checkpoints.save_empty_part")
    def _save_empty_part(self, name: str) -> None:
        self.storage.save_part(name, "", self._shards, {})

    @remote("checkpoints.remove")
    def _remove(self, name: str) -> None:
        self.storage.remove([name])
