"""A checkpoint across the workers: the leader's file, and a part from each of the others."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial

from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.setup import explaining_out_of_memory
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.storage.checkpoints import Checkpoint
from eddywatch.models.model import Model
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.times import SECOND_US


class Checkpointer:
    """Each file has a run of virtual shards, so any number of workers can share them out again.

    All but the leader have a shard of their own to save. The leader's comes with its pipeline's.
    """

    def __init__(self, context: Context, shard: ModelRunner | None = None) -> None:
        self._context, self._storage, self._group = context, context.storage, context.group
        self._shard = shard
        self._writing: Future[None] | None = None
        self._unfinished: tuple[str, str] | None = None  # the name, and the token of this attempt
        self._leaders: State | None = None

    # For the leader.

    @property
    def is_busy(self) -> bool:
        if self._unfinished and all(self._group.each(self._is_written)):
            self.finish()
        return bool(self._unfinished)

    def save(self, name: str, state: Callable[[], State], model: Model | None, prune: bool) -> None:
        """Scoring stands still only while the state is copied."""
        self.finish()
        self._unfinished = name, (token := secrets.token_hex(4))

        def write(state: State) -> None:
            self._storage.save(name, state | {"workers": self._group.size, "token": token}, model)
            if prune:
                self._storage.prune()

        self._own_work = state, write
        self._group.each(self._start, name, token)

    def finish(self) -> None:
        """Waits for the checkpoint in hand. If it failed, so does the service."""
        unfinished, self._unfinished = self._unfinished, None
        if not unfinished:
            return
        # Asking again and again, so that a slow disk does not look like a hung worker.
        while self._group.size > 1 and not all(self._group.each(self._is_written, wait_s=1)):
            pass
        self._group.each(self._await)
        self._check_parts(*unfinished)

    def check_is_shared(self) -> None:
        """Finds out now, and not at the first checkpoint, whether all workers have one folder."""
        if self._group.size > 1:
            name = f"probe-{secrets.token_hex(4)}"  # sorts last, so that nobody prunes its parts
            self._group.each(self._save_empty_part, name)
            try:
                self._check_parts(name, "")
            finally:
                self._group.each(self._remove, name)

    def load(self, name: str) -> Checkpoint | None:
        """Hands each worker what falls to it. None if any of that is unusable."""
        if not (checkpoint := self._storage.load(name)):
            return None
        state = self._leaders = checkpoint[0]
        is_whole = all(self._group.each(self._load_own, name, state["token"], state["workers"]))
        self._leaders = None
        return checkpoint if is_whole else None

    def _check_parts(self, name: str, token: str) -> None:
        others = (shards_of(rank, self._group.size) for rank in range(1, self._group.size))
        if not all(self._storage.has_part(name, token, shards) for shards in others):
            raise EddywatchError(
                "Worker 0 cannot see what the others wrote to --state-dir. Give all workers one"
                " shared folder or object store."
            )

    # For each worker.

    def _save_empty_part(self, name: str) -> None:
        self._storage.save_part(name, "", shards_of(self._group.rank, self._group.size), {})

    def _remove(self, name: str) -> None:
        self._storage.remove([name])

    def _start(self, name: str, token: str) -> None:
        shards = shards_of(self._group.rank, self._group.size)
        state_of, write = (
            (self._part, partial(self._storage.save_part, name, token, shards))
            if self._shard
            else self._own_work
        )
        with self._context.metrics.timer("checkpoint"):
            state = state_of()

        def work() -> None:
            write(state)
            self._context.metrics.checkpoint_time.set(self._context.now_us() / SECOND_US)

        self._writing = self._context.background.submit(work)

    @explaining_out_of_memory()
    def _part(self) -> State:
        assert self._shard
        return {"engine": {"shard": self._shard.state()}, "share": self._context.share.state()}

    def _is_written(self, wait_s: float = 0) -> bool:
        if self._writing and wait_s:
            wait([self._writing], wait_s)
        return not self._writing or self._writing.done()

    def _await(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _load_own(self, name: str, token: str, workers: int) -> bool:
        own, states = shards_of(self._group.rank, self._group.size), {}
        for shards in (shards_of(rank, workers) for rank in range(workers)):
            if shards.start < own.stop and own.start < shards.stop:
                if not (state := self._read(name, token, shards)):
                    return False
                states[shards.start] = state
        self._context.share.saved = [each["share"] for at, each in states.items() if at in own]
        engines = [each["engine"] for each in states.values()]
        if workers != self._group.size:
            engines[0]["shard"] = reshard([each["shard"] for each in engines], own)
        if self._shard:
            self._shard.saved = engines[0]["shard"]
        return True

    def _read(self, name: str, token: str, shards: range) -> State | None:
        if shards.start:
            return self._storage.load_part(name, token, shards)
        if self._leaders:
            return self._leaders
        return checkpoint[0] if (checkpoint := self._storage.load(name)) else None
