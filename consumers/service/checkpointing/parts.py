"""A checkpoint of several workers, shared out again among any number of them.

Each worker that holds some of the graph saves a part: its runner's state for a run of virtual
shards. The leader holds one only if it is alone, or in format 1. That part is then the first, and
is inside the checkpoint's own file.
"""

from dataclasses import dataclass
from typing import Self

from eddywatch.consumers.service.checkpointing.migration import runner_in
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.state import State


@dataclass(frozen=True)
class SavedParts:
    """The way to one checkpoint's parts."""

    name: str
    token: str
    count: int
    first_is_inside: bool

    @classmethod
    def of(cls, name: str, state: State) -> Self:
        """From the state in the checkpoint's own file."""
        first_is_inside = state["workers"] == 1 or bool(runner_in(state))
        return cls(name, state["token"], state["workers"] - (not first_is_inside), first_is_inside)

    def load_runner(
        self, storage: Storage, own: range, at_hand: State | None = None
    ) -> State | None:
        """For these shards. None if a file that they need is unusable.

        `at_hand` is the checkpoint's own state, if that has been read already.
        """
        runners = []
        for shards in (shards_of(each, self.count) for each in range(self.count)):
            if shards.start < own.stop and own.start < shards.stop:
                if not (part := self._load(storage, shards, at_hand)):
                    return None
                if shards == own:
                    return runner_in(part)
                runners.append(runner_in(part))
        return reshard(runners, own)

    def _load(self, storage: Storage, shards: range, at_hand: State | None) -> State | None:
        if shards.start or not self.first_is_inside:
            return storage.load_part(self.name, self.token, shards)
        return at_hand or ((checkpoint := storage.load(self.name)) and checkpoint[0])


def load_parts(storage: Storage, name: str, token: str, saved_by: int) -> list[State] | None:
    """Those of format 1, all but the leader's, as they were saved. None if any is unusable."""
    parts = [storage.load_part(name, token, shards_of(n, saved_by)) for n in range(1, saved_by)]
    return [*filter(None, parts)] if all(parts) else None
