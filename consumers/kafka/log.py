"""All that the service asks of a cluster. `cluster.KafkaLog` is the real one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from eddywatch.stream.errors import EddywatchError

Offsets: TypeAlias = dict[str, int]
"""An offset for each partition of each input topic. A partition is named `topic:number`."""


class ClusterLost(EddywatchError):
    """The cluster did not answer, or not as expected. Connecting afresh may cure it."""


class Fenced(EddywatchError):
    """Another instance has taken over, and nothing of ours can be committed any more."""


@dataclass(frozen=True)
class Topic:
    id: str
    """Changes when a topic is deleted and created again."""

    partitions: int


class Record(Protocol):
    @property
    def offset(self) -> int: ...

    @property
    def timestamp(self) -> int:
        """Kafka's record time, in milliseconds."""

    @property
    def value(self) -> bytes | None: ...


class Message(NamedTuple):
    topic: str
    key: bytes
    value: bytes


class Source(Protocol):
    def seek(self, offsets: Offsets) -> None:
        """Reads these partitions, and no others, from these offsets."""

    def poll(self, paused: Collection[str]) -> Mapping[str, Sequence[Record]]:
        """Some committed records. Waits a moment if there are none."""

    def positions(self) -> Offsets:
        """Where the next poll starts. Markers and aborted records move this too."""


class Log(Source, Protocol):
    """One connection, whose opening fenced all earlier ones. After any error, open another."""

    def topic(self, name: str) -> Topic | None: ...

    def offsets_at(self, partitions: Collection[str], when: str) -> Offsets:
        """The first offset from `when` on: `earliest`, `latest` or an ISO time."""

    def ends(self, partitions: Collection[str]) -> Offsets:
        """The positions that leave nothing unread, not even in a transaction still open."""

    def journal(self, start: int) -> Iterator[tuple[int, bytes]]:
        """The committed values in the journal from this offset on, each with its own."""

    def has_group_offsets(self, topic: str) -> bool:
        """Whether a commit under this name has left offsets on the topic."""

    def commit(self, messages: Sequence[Message], offsets: Offsets) -> int:
        """Writes all or nothing. Returns the journal's first new offset, or -1 if none."""

    def close(self) -> None: ...


def partitions_of(name: str, topic: Topic) -> list[str]:
    return [f"{name}:{number}" for number in range(topic.partitions)]


def topic_of(partition: str) -> str:
    return partition.rpartition(":")[0]
