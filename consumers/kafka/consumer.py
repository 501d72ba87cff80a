"""Records from a real cluster."""

from collections.abc import Collection, Mapping, Sequence

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from eddywatch.consumers.kafka.connecting import explained
from eddywatch.consumers.kafka.interface import Offsets, Record
from eddywatch.consumers.settings import Settings

MAX_POLL_RECORDS = 10_000
MAX_POLL_BYTES = 2 * 2**20
"""Of records as they are unpacked. The client counts only records, and compressed bytes."""

POLL_TIMEOUT_MS = 100
_STEP_RECORDS = 64
"""A poll takes so many at a time from the client, and so passes its limit by no more."""


class PartitionConsumer:
    """The `Consumer` for a real cluster.

    It assigns partitions itself, since the graph cannot follow them through a rebalance.
    """

    def __init__(self, settings: Settings, consumer: KafkaConsumer) -> None:
        self._settings, self._consumer = settings, consumer
        self._assigned: dict[str, TopicPartition] = {}

    def seek(self, offsets: Offsets) -> None:
        self._assigned = {name: parse_partition(name) for name in offsets}
        self._consumer.assign(list(self._assigned.values()))
        for name, offset in offsets.items():
            self._consumer.seek(self._assigned[name], offset)

    def poll(self, paused: Collection[str]) -> Mapping[str, Sequence[Record]]:
        for name, partition in self._assigned.items():
            (self._consumer.pause if name in paused else self._consumer.resume)(partition)
        polled: dict[str, list[Record]] = {}
        count = size = 0
        with explained(self._settings, "reading"):
            more = self._consumer.poll(POLL_TIMEOUT_MS, min(_STEP_RECORDS, MAX_POLL_RECORDS))
            while more:
                for each, records in more.items():
                    polled.setdefault(f"{each.topic}:{each.partition}", []).extend(records)
                    count, size = count + len(records), size + sum(map(_size, records))
                if count >= MAX_POLL_RECORDS or size >= MAX_POLL_BYTES:
                    break
                more = self._consumer.fetched(min(_STEP_RECORDS, MAX_POLL_RECORDS - count))
        return polled

    def positions(self) -> Offsets:
        with explained(self._settings, "reading"):
            return {
                name: self._consumer.position(each, POLL_TIMEOUT_MS)
                for name, each in self._assigned.items()
            }


def parse_partition(name: str) -> TopicPartition:
    topic, _, number = name.rpartition(":")
    return TopicPartition(topic, int(number))


def _size(record: ConsumerRecord) -> int:
    return record.serialized_key_size + record.serialized_value_size + record.serialized_header_size
