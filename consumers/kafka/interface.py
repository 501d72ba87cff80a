"""All that the service asks of a cluster. `client.KafkaClient` is the real one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.stream.errors import EddywatchError

Offsets: TypeAlias = dict[str, int]
"""An offset for each partition of each input topic. A partition is named `topic:number`."""

NO_TOPIC_ID = "None"
"""The id of every topic on a broker that has none: Kafka before 2.8, and some of its relatives."""


class ClusterLost(EddywatchError):
    """The error for a cluster that did not answer as expected. Connecting afresh may cure it."""


class Fenced(EddywatchError):
    """The error for a takeover by another instance. This one can commit nothing any more."""


class TooLarge(EddywatchError):
    """The error for a message that a topic has refused for its size."""

    def __init__(self, text: str, topic: str = "", size: int = 0) -> None:
        super().__init__(text)
        self.topic, self.size = topic, size


@dataclass(frozen=True)
class Topic:
    """A topic's metadata."""

    id: str
    """Changes when a topic is deleted and created again, unless it is `NO_TOPIC_ID`."""

    partitions: int
    replicas: int = 1
    """Of the partition that has the fewest."""

    def may_be(self, known_id: str) -> bool:
        """Topics gain ids when their brokers are upgraded."""
        return known_id == self.id or NO_TOPIC_ID in (known_id, self.id)


class Message(NamedTuple):
    """A record to be written."""

    topic: str
    key: bytes
    value: bytes


class Consumer(Protocol):
    """A consumer of committed records, from partitions that the caller assigns."""

    def seek(self, offsets: Offsets) -> None:
        """Reads these partitions, and no others, from these offsets."""

    def poll(self, paused: Collection[str]) -> list[Batch]:
        """Some committed records, in a batch for each partition. With none, it waits a moment."""

    def positions(self) -> Offsets:
        """Where the next poll starts. Markers and aborted records move this too."""


class ReadOnlyClient(Consumer, Protocol):
    """A client with the reads that recovery needs. None of them disturbs a running instance."""

    def topic(self, name: str) -> Topic | None: ...

    def offsets_at(self, partitions: Collection[str], when: str) -> Offsets:
        """The first offset from `when` on: `earliest`, `latest` or an ISO time."""

    def journal(self, start: int) -> Iterator[tuple[int, bytes]]:
        """The committed values in the journal from this offset on, each with its own."""

    def has_group_offsets(self, topic: str) -> bool:
        """Whether a commit under this name has left offsets on the topic."""


class Client(ReadOnlyClient, Protocol):
    """A client that also writes, in transactions. After any error, open another."""

    max_message_bytes: Mapping[str, int]
    """For each output topic whose limit is known."""

    withheld_topic: str | None
    """None if that is switched off, or if the default one cannot be used."""

    def ends(self, partitions: Collection[str]) -> Offsets:
        """The positions that leave nothing unread, not even in a transaction still open."""

    def take_over(self) -> None:
        """Fences all earlier connections, and settles any commit of theirs that was under way."""

    def commit(self, messages: Sequence[Message], offsets: Offsets) -> int:
        """Writes all or nothing. Returns the journal's first new offset, or -1 if none."""

    def close(self) -> None: ...


def partitions_of(name: str, topic: Topic) -> list[str]:
    return [f"{name}:{number}" for number in range(topic.partitions)]


def topic_of(partition: str) -> str:
    return partition.rpartition(":")[0]
