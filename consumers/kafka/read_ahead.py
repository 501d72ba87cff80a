"""A `Read` whose polls are made elsewhere, while the caller scores.

Only what is handed over counts as read. Whatever is still on its way is simply read again after a
crash, so reading ahead has no part in exactly-once.
"""

from collections.abc import Collection
from typing import Protocol

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.kafka.reader import FEW_RECORDS, Poll

POLLS_AHEAD = 10
MAX_BUFFERED_BYTES = 32 * 2**20
MAX_RELEASED_BYTES = 4 * 2**20
"""A whole poll fits, so only what was buffered is ever held back."""


class BackgroundReader(Protocol):
    """A reader that answers requests for polls in order, as `ReaderProcess` does."""

    def ask(self, added: Offsets, paused: Collection[str]) -> None: ...

    def answer(self, wait: bool = True) -> Poll | None:
        """The next, or None if it has not come, or with `wait` does not come in a moment."""


class ReadAhead:
    """A `Read` that keeps a background reader `POLLS_AHEAD` polls ahead of the caller.

    A pause would reach the reader that many polls late, and so would its end. So a paused
    partition's batches are buffered here, and the reader pauses it only once there are many.
    """

    def __init__(self, reader: BackgroundReader) -> None:
        self._reader, self._asked = reader, 0
        self._buffered: list[Batch] = []
        self._positions: Offsets = {}  # after the buffered batches

    def __call__(self, added: Offsets, paused: Collection[str]) -> Poll:
        self._ask(added)
        is_due = any(batch.partition not in paused for batch in self._buffered)
        polls = [] if is_due else self._answers()
        for poll in polls:
            self._buffered += poll.batches
            self._positions = self._positions | poll.positions
        given = self._release(paused)
        withheld = {*paused, *(batch.partition for batch in self._buffered)}
        positions = {batch.partition: int(batch.offsets[-1]) + 1 for batch in given}
        positions |= {name: at for name, at in self._positions.items() if name not in withheld}
        return Poll(_joined(given), positions, sum(poll.decoding_s for poll in polls))

    def _release(self, paused: Collection[str]) -> list[Batch]:
        """The oldest batches that may go: about a poll's worth, however many were buffered."""
        given, kept, room = [], [], MAX_RELEASED_BYTES
        for batch in self._buffered:
            if room > 0 and batch.partition not in paused:
                given.append(batch)
                room -= batch.size
            else:
                kept.append(batch)
        self._buffered = kept
        return given

    def _ask(self, added: Offsets) -> None:
        is_full = sum(batch.size for batch in self._buffered) > MAX_BUFFERED_BYTES
        while added or self._asked < POLLS_AHEAD:
            self._reader.ask(added, {batch.partition for batch in self._buffered if is_full})
            added, self._asked = {}, self._asked + 1

    def _answers(self) -> list[Poll]:
        """The next, and after a small one any more that have come. Otherwise each few records of a
        live stream would wait for a commit of their own."""
        polls: list[Poll] = []
        while poll := self._reader.answer(wait=not polls):
            polls.append(poll)
            if any(len(batch) >= FEW_RECORDS for batch in poll.batches):
                break
        self._asked -= len(polls)
        return polls


def _joined(batches: list[Batch]) -> list[Batch]:
    """With each partition's runs of undecoded batches as one."""
    runs: dict[str, list[Batch]] = {}
    for batch in batches:
        run = runs.setdefault(batch.partition, [])
        is_joinable = run and not (run[-1].decoded or batch.decoded)
        run.append(Batch.join([run.pop(), batch]) if is_joinable else batch)
    return [batch for run in runs.values() for batch in run]
