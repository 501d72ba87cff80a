"""Publishes to the input topics."""

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from typing import Self

from eddywatch.consumers.kafka.connecting import Admin, explained, open_producer
from eddywatch.consumers.kafka.delivery import PackedBatch, deliver
from eddywatch.consumers.kafka.interface import Message
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import encode
from eddywatch.stream.transactions import Transactions

MAX_IN_FLIGHT = 10_000


class Publisher:
    """A producer for one input topic, which it creates if need be.

    Args:
        topic: Default: that of the transactions.
    """

    def __init__(self, settings: Settings, topic: str | None = None) -> None:
        self._settings, self._topic = settings, topic or settings.transactions_topic

    def __enter__(self) -> Self:
        with closing(Admin(self._settings)) as admin:
            admin.ensure(self._topic)
        self._producer = open_producer(self._settings)
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.close_at_once()

    def send(self, transactions: Transactions) -> None:
        """Keys each by its sender, and writes it as `run` would read it."""
        for start in range(0, len(transactions), MAX_IN_FLIGHT):
            part = transactions[start : start + MAX_IN_FLIGHT]
            records = zip(part["src"], encode(part, self._settings), strict=True)
            self.send_messages([Message(self._topic, src.encode(), each) for src, each in records])

    def send_messages(self, messages: Sequence[Message]) -> list[PackedBatch]:
        """Returns once the cluster has acknowledged every one of them."""
        sent = []
        with (
            explained(self._settings, f"publishing to {self._topic}"),
            self._producer.chaining_broker_error(),
        ):
            for start in range(0, len(messages), MAX_IN_FLIGHT):
                sent += deliver(self._producer, messages[start : start + MAX_IN_FLIGHT])
        return sent


def publish_messages(settings: Settings, topic: str, messages: Sequence[Message]) -> list[str]:
    """`Publisher.send_messages`, on a connection of its own. Gives each one's position."""
    positions: dict[Message, deque[str]] = defaultdict(deque)  # equal ones stay in their order
    with Publisher(settings, topic) as publisher:
        for batch in publisher.send_messages(messages):
            for message, offset in zip(batch.messages, batch.offsets, strict=True):
                positions[message].append(f"{topic}:{batch.topic_partition.partition}:{offset}")
    return [positions[each].popleft() for each in messages]
