"""Fetching records again, for a replay."""

from bisect import bisect_left
from operator import attrgetter

from eddywatch.consumers.kafka.interface import Consumer, Offsets, Record
from eddywatch.consumers.kafka.reader import Batch


class ReplayFetcher:
    """A reader of records that were read before, in the pieces that the journal gives."""

    def __init__(self, consumer: Consumer, start: Offsets) -> None:
        self._consumer, self._positions = consumer, start
        self._fetched: dict[str, list[Record]] = {partition: [] for partition in start}
        if start:
            consumer.seek(start)

    def fetch_towards(self, offsets: Offsets) -> bool:
        """Polls once, unless it has got there, and says whether it had.

        It goes by positions, since the last offset may be a marker that no poll returns.
        """
        enough = {name for name, at in self._positions.items() if at >= offsets.get(name, 0)}
        if len(enough) == len(self._fetched):
            return True
        for partition, records in self._consumer.poll(paused=enough).items():
            self._fetched[partition] += records
        self._positions = self._consumer.positions()
        return False

    def count_before(self, offsets: Offsets) -> int:
        return sum(self._count(partition, end) for partition, end in offsets.items())

    def take(self, offsets: Offsets) -> list[Batch]:
        """Gives up what it has fetched before these offsets."""
        batches = []
        for partition, end in offsets.items():
            if count := self._count(partition, end):
                batches.append(Batch.of(partition, self._fetched[partition][:count]))
                del self._fetched[partition][:count]
        return batches

    def _count(self, partition: str, end: int) -> int:
        return bisect_left(self._fetched.get(partition, []), end, key=attrgetter("offset"))
