"""Records from a real cluster."""

from collections.abc import Collection, Mapping, Sequence

from kafka import KafkaConsumer, TopicPartition

from eddywatch.consumers.kafka.clients import explained
from eddywatch.consumers.kafka.log import Offsets, Record
from eddywatch.consumers.settings import Settings

MAX_POLL_RECORDS = 10_000
POLL_TIMEOUT_MS = 100


class KafkaSource:
    """A `Source`. It assigns partitions itself, since the graph does not follow them around."""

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
        with explained(self._settings, "reading"):
            polled = self._consumer.poll(POLL_TIMEOUT_MS, MAX_POLL_RECORDS)
        return {f"{each.topic}:{each.partition}": records for each, records in polled.items()}

    def positions(self) -> Offsets:
        with explained(self._settings, "reading"):
            return {
                name: self._consumer.position(each, POLL_TIMEOUT_MS)
                for name, each in self._assigned.items()
            }


def parse_partition(name: str) -> TopicPartition:
    topic, _, number = name.rpartition(":")
    return TopicPartition(topic, int(number))
