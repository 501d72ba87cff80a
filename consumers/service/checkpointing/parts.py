"""A checkpoint of several workers, shared out again among any number of them.

Each worker saves a part: its window buffer's records, and its runner's state for a run of virtual
shards. The leader's part is inside the checkpoint's own file.
"""

from eddywatch.consumers.service.checkpointing.migration import upgrade_checkpoint, upgrade_part
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.state import State


def load_own_part(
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
    own, parts = shards_of(rank, workers), {}
    for shards in (shards_of(each, saved_by) for each in range(saved_by)):
        if shards.start < own.stop and own.start < shards.stop:
            if not (part := _read(storage, name, token, shards, leaders)):
                return None
            parts[shards.start] = part
    runners = [each["runner"] for each in parts.values()]
    return {
        "held": [
            window for start, part in parts.items() if start in own for window in part["held"]
        ],
        "runner": runners[0] if saved_by == workers else reshard(runners, own),
    }


def with_part(state: State, part: State) -> State:
    """A checkpoint's state, with this part in place of the leader's."""
    buffer, engine = state["buffer"] | {"held": part["held"]}, state["engine"]
    return state | {"buffer": buffer, "engine": engine | {"runner": part["runner"]}}


def _read(
    storage: Storage, name: str, token: str, shards: range, leaders: State | None
) -> State | None:
    if shards.start:
        return (part := storage.load_part(name, token, shards)) and upgrade_part(part)
    if not leaders:
        if not (checkpoint := storage.load(name)):
            return None
        leaders = upgrade_checkpoint(checkpoint[0])
    return {"held": leaders["buffer"]["held"], "runner": leaders["engine"]["runner"]}
