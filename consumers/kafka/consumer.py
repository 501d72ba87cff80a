"""Records from a real cluster."""

import sys
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from kafka import KafkaConsumer, TopicPartition

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.connecting import explained
from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.kafka.record_batches import RecordBatch, keep_batches_whole
from eddywatch.consumers.settings import Settings

MAX_POLL_RECORDS = 10_000
MAX_POLL_BYTES = 2 * 2**20
"""Of records as they are unpacked. The client counts only compressed bytes."""

POLL_TIMEOUT_MS = 100

Unpack: TypeAlias = Callable[[str, Sequence[RecordBatch]], Batch]
"""Gives the records in some of a partition's batches."""


class PartitionConsumer:
    """The `Consumer` for a real cluster.

    It assigns partitions itself, since the graph cannot follow them through a rebalance.

    It takes each fetch from the client at once, still compressed, so that the next is on its way
    while polls work this one off.
    """

    def __init__(self, settings: Settings, consumer: KafkaConsumer, unpack: Unpack) -> None:
        self._settings, self._consumer, self._unpack = settings, consumer, unpack
        self._assigned: dict[str, TopicPartition] = {}
        self._starts: Offsets = {}  # what is new begins here, which may be within a batch
        self._packed: dict[str, deque[RecordBatch]] = {}  # for each that has records waiting
        self._unpacked: dict[str, Batch] = {}  # those that came before them, and are left over
        keep_batches_whole(consumer)

    def seek(self, offsets: Offsets) -> None:
        self._assigned = {name: parse_partition(name) for name in offsets}
        self._starts, self._packed, self._unpacked = dict(offsets), {}, {}
        self._consumer.assign(list(self._assigned.values()))
        for name, offset in offsets.items():
            self._consumer.seek(self._assigned[name], offset)

    def poll(self, paused: Collection[str]) -> list[Batch]:
        polled, count, size = [], MAX_POLL_RECORDS, MAX_POLL_BYTES
        with explained(self._settings, "reading"):
            if all(name in paused for name in self._packed):
                self._fetch(paused)
            for name in [name for name in self._packed if name not in paused]:
                if 2 * count <= MAX_POLL_RECORDS or size <= 0:  # a sliver would cost a decoding
                    break
                if batch := self._take(name, count, size):
                    polled.append(batch)
                    count, size = count - len(batch), size - len(batch.data)
        return polled

    def positions(self) -> Offsets:
        with explained(self._settings, "reading"):
            return {name: self._position(name) for name in self._assigned}

    def _position(self, name: str) -> int:
        if name in self._unpacked:
            return int(self._unpacked[name].offsets[0])
        if name in self._packed:
            return max(self._packed[name][0].base_offset, self._starts[name])
        return self._consumer.position(self._assigned[name], POLL_TIMEOUT_MS)

    def _fetch(self, paused: Collection[str]) -> None:
        for name, partition in self._assigned.items():
            (self._consumer.pause if name in paused else self._consumer.resume)(partition)
        for each, records in self._consumer.poll(POLL_TIMEOUT_MS, sys.maxsize).items():
            batches = map(RecordBatch.in_record, records)
            self._packed[f"{each.topic}:{each.partition}"] = deque(batches)

    def _take(self, name: str, count: int, size: int) -> Batch:
        """At most so many of a partition's waiting records, of about that size at most."""
        packed = self._packed[name]
        if not (batch := self._unpacked.pop(name, None)):
            batch = self._unpack(name, _first_of(packed, count, size))
            if skipped := batch.count_before(self._starts[name]):
                batch = batch[skipped:]
            if batch:
                self._starts[name] = int(batch.offsets[-1]) + 1
        count = min(count, int(batch.spans[0].searchsorted(size, "right")) or 1)
        if len(batch) > count:
            batch, self._unpacked[name] = batch[:count], batch[count:]
        elif not packed:
            del self._packed[name]
        return batch


def parse_partition(name: str) -> TopicPartition:
    topic, _, number = name.rpartition(":")
    return TopicPartition(topic, int(number))


def _first_of(packed: deque[RecordBatch], count: int, size: int) -> list[RecordBatch]:
    """Takes batches until they have so many records or bytes."""
    taken = []
    while packed and count > 0 and size > 0:
        taken.append(batch := packed.popleft())
        count, size = count - batch.records_count, size - len(batch.body())
    return taken
