"""The requests to erase an account, from their reading until no checkpoint has the account."""

from eddywatch.consumers.storage.checkpoints import KEEP
from eddywatch.stream.erasure import ErasureRequest
from eddywatch.stream.state import State

MOST_AT_ONCE = 20
"""Requests in one step. Each takes a pass over all accounts, and arrivals wait meanwhile."""


class ErasureQueue:
    """The requests that have been read and not yet carried out.

    Attributes:
        checkpoints_owed: Those to take even on a quiet stream, so that all from before the last
            erasure are pruned. It is one more than are kept, in case a crash cuts a pruning short.
    """

    def __init__(self) -> None:
        self.pending: list[ErasureRequest] = []
        self.checkpoints_owed = 0

    def pop(self, until_us: int) -> list[ErasureRequest]:
        """The oldest of those that were asked for by this time."""
        self.pending.sort()  # so that the order in which partitions were polled does not matter
        due = [each for each in self.pending[:MOST_AT_ONCE] if each.asked_us <= until_us]
        del self.pending[: len(due)]
        self.checkpoints_owed = KEEP + 1
        return due

    def note_checkpoint(self) -> None:
        self.checkpoints_owed = max(self.checkpoints_owed - 1, 0)

    def state(self) -> State:
        return {"pending": sorted(self.pending), "checkpoints_owed": self.checkpoints_owed}

    def restore(self, state: State) -> None:
        self.pending = [ErasureRequest(*each) for each in state["pending"]]
        self.checkpoints_owed = state["checkpoints_owed"]
