"""Publishes to the input topics."""

from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from typing import Self

from eddywatch.consumers.kafka.connecting import (
    Admin,
    deliver,
    explained,
    open_producer,
)
from eddywatch.consumers.kafka.interface import Message
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import encode
from eddywatch.stream.transactions import Transactions

MAX_IN_FLIGHT = 10_000


class Publisher:
    """A producer of transactions, keyed by sender and written as `run` would read them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __enter__(self) -> Self:
        with closing(Admin(self._settings)) as admin:
            admin.ensure(self._settings.transactions_topic)
        self._producer = open_producer(self._settings)
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.close_at_once()

    def send(self, transactions: Transactions) -> None:
        """Returns once the cluster has acknowledged every one of them."""
        for start in range(0, len(transactions), MAX_IN_FLIGHT):
            self._deliver(Transactions(transactions.table.slice(start, MAX_IN_FLIGHT)))

    def _deliver(self, transactions: Transactions) -> None:
        topic = self._settings.transactions_topic
        records = zip(transactions["src"], encode(transactions, self._settings), strict=True)
        with (
            explained(self._settings, f"publishing to {topic}"),
            self._producer.chaining_broker_error(),
        ):
            deliver(self._producer, [Message(topic, src.encode(), each) for src, each in records])


def publish_messages(settings: Settings, topic: str, messages: Sequence[Message]) -> list[str]:
    """Sends these to their topic, which it creates if need be, and gives their positions."""
    with closing(Admin(settings)) as admin:
        admin.ensure(topic)
    producer = open_producer(settings)
    try:
        with explained(settings, f"publishing to {topic}"), producer.chaining_broker_error():
            starts = range(0, len(messages), MAX_IN_FLIGHT)
            parts = (deliver(producer, messages[at : at + MAX_IN_FLIGHT]) for at in starts)
            sent = [*chain.from_iterable(parts)]
    finally:
        producer.close_at_once()
    return [f"{topic}:{each.partition}:{each.offset}" for each in sent]
