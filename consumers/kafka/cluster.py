"""The service's connection to a real cluster."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from time import monotonic
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from eddywatch.consumers.kafka.clients import (
    CALL_TIMEOUT_S,
    Admin,
    close_producer,
    explained,
    open_consumer,
    open_producer,
    within,
)
from eddywatch.consumers.kafka.log import Fenced, Message, Offsets, Topic
from eddywatch.consumers.kafka.source import (
    MAX_POLL_RECORDS,
    POLL_TIMEOUT_MS,
    KafkaSource,
    parse_partition,
)
from eddywatch.consumers.settings import Settings

CALL_TIMEOUT_MS = CALL_TIMEOUT_S * 1000

_FENCED = ("ProducerFenced", "InvalidProducerEpoch")
"""The second is what a partition's leader says when the takeover falls within a transaction."""

_TOO_FEW_BROKERS = (
    "With under three brokers, lower their transaction.state.log.replication.factor and min.isr."
)

# Bounded by size alone: after however long a lull, the last entries must still be there.
_JOURNAL_TOPIC = {
    "num_partitions": 1,
    "configs": {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": str(256 * 2**20),
        "segment.bytes": str(64 * 2**20),
    },
}


class KafkaLog(KafkaSource):
    """A `Log`."""

    def __init__(self, settings: Settings) -> None:
        with ExitStack() as clients:
            self._admin = clients.enter_context(closing(Admin(settings)))
            self._admin.ensure(settings.alerts_topic)
            self._admin.ensure(settings.rejected_topic)
            self._admin.ensure(settings.journal_topic, _JOURNAL_TOPIC)
            super().__init__(settings, clients.enter_context(open_consumer(settings)))
            uncommitted = open_consumer(settings, isolation_level="read_uncommitted")
            self._watcher = clients.enter_context(uncommitted)
            self._producer = open_producer(settings, transactional_id=settings.name)
            clients.callback(close_producer, self._producer)
            with explained(settings, "taking over the transactional id", _TOO_FEW_BROKERS):
                self._producer.init_transactions()
            self._clients = clients.pop_all()

    def close(self) -> None:
        self._clients.close()

    def topic(self, name: str) -> Topic | None:
        return self._admin.topic(name)

    def offsets_at(self, partitions: Collection[str], when: str) -> Offsets:
        if when == "earliest":
            return self._offsets_by(self._consumer.beginning_offsets, partitions)
        if when == "latest":
            return self._offsets_by(self._consumer.end_offsets, partitions)
        with explained(self._settings, "looking up offsets"):
            return {name: self._offset_from(parse_partition(name), when) for name in partitions}

    def ends(self, partitions: Collection[str]) -> Offsets:
        return self._offsets_by(self._watcher.end_offsets, partitions)

    def journal(self, start: int) -> Iterator[tuple[int, bytes]]:
        journal = TopicPartition(self._settings.journal_topic, 0)
        with (
            open_consumer(self._settings) as reader,
            explained(self._settings, "reading the journal"),
        ):
            first = reader.beginning_offsets([journal], CALL_TIMEOUT_MS)[journal]
            end = reader.end_offsets([journal], CALL_TIMEOUT_MS)[journal]
            reader.assign([journal])
            reader.seek(journal, max(start, first))
            heard_s = monotonic()
            while reader.position(journal, CALL_TIMEOUT_MS) < end:
                if records := reader.poll(POLL_TIMEOUT_MS, MAX_POLL_RECORDS).get(journal):
                    yield from ((record.offset, record.value or b"") for record in records)
                    heard_s = monotonic()
                elif monotonic() - heard_s > CALL_TIMEOUT_S:
                    raise TimeoutError

    def has_group_offsets(self, topic: str) -> bool:
        return topic in self._admin.topics_read_by(self._settings.name)

    def commit(self, messages: Sequence[Message], offsets: Offsets) -> int:
        with explained(self._settings, "committing"):
            try:
                return within(CALL_TIMEOUT_S, lambda: self._transact(messages, offsets))
            except KafkaError as error:
                if not any(name in str(error) for name in _FENCED):  # they also come wrapped
                    raise
        raise Fenced(
            f"Another instance has taken over the name {self._settings.name!r}, so this one stops."
            " To run two side by side, give each its own --name and output topics."
        )

    def _offsets_by(self, ask: Callable[..., Any], partitions: Collection[str]) -> Offsets:
        named = {name: parse_partition(name) for name in partitions}
        with explained(self._settings, "looking up offsets"):
            try:
                found = ask(named.values(), CALL_TIMEOUT_MS)
            except KeyError:  # the client waits for a partition's leader only if asked for it alone
                found = {each: ask([each], CALL_TIMEOUT_MS)[each] for each in named.values()}
        return {name: found[each] for name, each in named.items()}

    def _offset_from(self, partition: TopicPartition, time: str) -> int:
        time_ms = max(0, int(datetime.fromisoformat(time).timestamp() * 1000))
        end = self._consumer.end_offsets([partition], CALL_TIMEOUT_MS)[partition]
        first = self._consumer.offsets_for_times({partition: time_ms}, CALL_TIMEOUT_MS)[partition]
        return first.offset if first else end

    def _transact(self, messages: Sequence[Message], offsets: Offsets) -> int:
        producer, journal = self._producer, self._settings.journal_topic
        producer.begin_transaction()
        group_offsets = {
            parse_partition(name): OffsetAndMetadata(at) for name, at in offsets.items()
        }
        producer.send_offsets_to_transaction(group_offsets, self._settings.name)
        sent = [
            producer.send(topic, value, key, partition=0 if topic == journal else None)
            for topic, key, value in messages
        ]
        producer.flush()
        # The client would commit without a message that failed, so each one is asked first.
        delivered = [each.get() for each in sent]
        producer.commit_transaction()
        return next((each.offset for each in delivered if each.topic == journal), -1)
