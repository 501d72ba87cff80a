"""A checkpoint of several workers, shared out again among any number of them.

Each worker saves a part: its runner's state for a run of virtual shards. The leader's part is
inside the checkpoint's own file.
"""

from eddywatch.consumers.service.checkpointing.migration import runner_in
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.state import State


def load_parts(storage: Storage, name: str, token: str, saved_by: int) -> list[State] | None:
    """All but the leader's, as they were saved. None if any is unusable."""
    parts = [storage.load_part(name, token, shards_of(n, saved_by)) for n in range(1, saved_by)]
    return [*filter(None, parts)] if all(parts) else None


def load_own_runner(
    storage: Storage,
    name: str,
    token: str,
    saved_by: int,
    rank: int,
    workers: int,
    leaders: State | None = None,
) -> State | None:
    """What falls to one of so many `workers` now. None if a file that it needs is unusable.

    `leaders` is the checkpoint's own state, if that is at hand already.
    """
    own, runners = shards_of(rank, workers), []
    for shards in (shards_of(each, saved_by) for each in range(saved_by)):
        if shards.start < own.stop and own.start < shards.stop:
            if not (part := _read(storage, name, token, shards, leaders)):
                return None
            runners.append(runner_in(part))
    return runners[0] if saved_by == workers else reshard(runners, own)


def _read(
    storage: Storage, name: str, token: str, shards: range, leaders: State | None
) -> State | None:
    if shards.start:
        return storage.load_part(name, token, shards)
    return leaders or ((checkpoint := storage.load(name)) and checkpoint[0])
