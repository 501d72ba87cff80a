"""Fetching records again, for a replay."""

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.interface import Consumer, Offsets


class ReplayFetcher:
    """A reader of records that were read before, in the pieces that the journal gives."""

    def __init__(self, consumer: Consumer, start: Offsets) -> None:
        self._consumer, self._positions = consumer, start
        self._fetched: dict[str, list[Batch]] = {partition: [] for partition in start}
        if start:
            consumer.seek(start)

    def fetch_towards(self, offsets: Offsets) -> bool:
        """Polls once, unless it has got there, and says whether it had.

        It goes by positions, since the last offset may be a marker that no poll returns.
        """
        enough = {name for name, at in self._positions.items() if at >= offsets.get(name, 0)}
        if len(enough) == len(self._fetched):
            return True
        for batch in self._consumer.poll(paused=enough):
            self._fetched[batch.partition].append(batch)
        self._positions = self._consumer.positions()
        return False

    def count_before(self, offsets: Offsets) -> int:
        return sum(self._count(partition, end) for partition, end in offsets.items())

    def take(self, offsets: Offsets) -> list[Batch]:
        """Gives up what it has fetched before these offsets."""
        batches = []
        for partition, end in offsets.items():
            if count := self._count(partition, end):
                fetched = Batch.join(self._fetched[partition])
                batches.append(fetched[:count])
                self._fetched[partition] = [fetched[count:]]
        return batches

    def _count(self, partition: str, end: int) -> int:
        return sum(batch.count_before(end) for batch in self._fetched.get(partition, ()))
