"""A `Read` whose polls are made elsewhere, while the caller scores.

Only what is handed over counts as read. Whatever is still on its way is simply read again after a
crash, so reading ahead has no part in exactly-once.
"""

from collections.abc import Collection
from typing import Protocol

from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.kafka.reader import Batch, Poll

POLLS_AHEAD = 10
MAX_PARKED_BYTES = 32 * 2**20
MAX_RELEASED_BYTES = 4 * 2**20
"""A whole poll fits, so only what was parked is ever held back."""


class Worker(Protocol):
    """Answers each request for a poll, in order. `reader_process.ReaderProcess` is the real one."""

    def ask(self, added: Offsets, paused: Collection[str]) -> None: ...

    def answer(self) -> Poll | None:
        """The next, or None if it does not come in a moment."""


class ReadAhead:
    """A pause would reach the worker ten polls late, and so would its end. So a paused partition's
    batches are parked here, and the worker pauses it only once there are many."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._asked = worker, 0
        self._parked: list[Batch] = []
        self._positions: Offsets = {}  # after the parked batches

    def __call__(self, added: Offsets, paused: Collection[str]) -> Poll:
        self._ask(added)
        is_due = any(batch.partition not in paused for batch in self._parked)
        poll = Poll() if is_due else self._answer()
        self._parked, self._positions = (
            self._parked + poll.batches,
            self._positions | poll.positions,
        )
        given = self._release(paused)
        withheld = {*paused, *(batch.partition for batch in self._parked)}
        positions = {batch.partition: int(batch.offsets[-1]) + 1 for batch in given}
        positions |= {name: at for name, at in self._positions.items() if name not in withheld}
        return Poll(given, positions, poll.decoding_s)

    def _release(self, paused: Collection[str]) -> list[Batch]:
        """The oldest batches that may go: about a poll's worth, however many were parked."""
        given, kept, room = [], [], MAX_RELEASED_BYTES
        for batch in self._parked:
            if room > 0 and batch.partition not in paused:
                given.append(batch)
                room -= batch.size
            else:
                kept.append(batch)
        self._parked = kept
        return given

    def _ask(self, added: Offsets) -> None:
        is_full = sum(batch.size for batch in self._parked) > MAX_PARKED_BYTES
        while added or self._asked < POLLS_AHEAD:
            self._worker.ask(added, {batch.partition for batch in self._parked if is_full})
            added, self._asked = {}, self._asked + 1

    def _answer(self) -> Poll:
        poll = self._worker.answer()
        self._asked -= poll is not None
        return poll or Poll()
