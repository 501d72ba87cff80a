"""The service's connection to a real cluster."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack

from kafka import OffsetAndMetadata, errors

from eddywatch.consumers.kafka.bulk.unpacking import unpack_in_bulk
from eddywatch.consumers.kafka.connecting import (
    BATCH_BYTES,
    CALL_TIMEOUT_S,
    explained,
    open_consumer,
    open_producer,
    within,
)
from eddywatch.consumers.kafka.consumer import parse_partition
from eddywatch.consumers.kafka.delivery import deliver
from eddywatch.consumers.kafka.error_types import FENCED, is_caused_by
from eddywatch.consumers.kafka.interface import ClusterLost, Fenced, Message, Offsets
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.kafka.topics import TopicNeed, topic_needs
from eddywatch.consumers.kafka.withheld_topic import WITHOUT_IT, refuse_if_in_use
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError

RETRY_BACKOFF_MS = 2
"""A transaction that closely follows another is refused until the broker has marked that one's end,
which takes a few milliseconds. Every arrival waits for the retry."""

_TOO_FEW_BROKERS = (
    "With under three brokers, lower their transaction.state.log.replication.factor and min.isr."
)

_ACL_ERRORS = (errors.TransactionalIdAuthorizationFailedError, errors.GroupAuthorizationFailedError)

logger = logging.getLogger(__name__)


class KafkaClient(ReadOnlyKafkaClient):
    """The `Client` for a real cluster.

    Opening it creates the output topics, and refuses whatever ACLs and topics would stop the
    service or lose its output. It fences nobody until `take_over`.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, unpack_in_bulk)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.max_message_bytes: Mapping[str, int] = {}
            self.withheld_topic = settings.withheld_destination
            for need in topic_needs(settings):
                prepare = self._prepare_withheld if need.is_optional else self._prepare
                if limit := prepare(need):
                    self.max_message_bytes = {**self.max_message_bytes, need.name: limit}
            if (refusal := self.refusal_to_commit()) in _ACL_ERRORS:
                with explained(settings, "trying a commit"):
                    raise refusal()
            uncommitted = open_consumer(settings, isolation_level="read_uncommitted")
            self._uncommitted = self._clients.enter_context(uncommitted)
            self._committed = self._clients.enter_context(open_consumer(settings))
            on_failure.pop_all()

    def offsets_at(self, partitions: Collection[str], when: str) -> Offsets:
        """The latest are asked for on another thread than polls, so by a consumer of their own."""
        if when == "latest":
            return self._offsets_by(self._committed.end_offsets, partitions)
        return super().offsets_at(partitions, when)

    def ends(self, partitions: Collection[str]) -> Offsets:
        return self._offsets_by(self._uncommitted.end_offsets, partitions)

    def take_over(self) -> None:
        batch_bytes = min([BATCH_BYTES, *self.max_message_bytes.values()])
        self._producer = open_producer(
            self._settings,
            transactional_id=self._settings.name,
            batch_size=batch_bytes,
            retry_backoff_ms=RETRY_BACKOFF_MS,
        )
        self._clients.callback(self._producer.close_at_once)
        with (
            explained(self._settings, "taking over the transactional id", _TOO_FEW_BROKERS),
            self._producer.chaining_broker_error(),
        ):
            self._producer.init_transactions()

    def commit(self, messages: Sequence[Message], offsets: Offsets) -> int:
        with explained(self._settings, "committing"):
            try:
                with self._producer.chaining_broker_error():
                    return within(CALL_TIMEOUT_S, lambda: self._transact(messages, offsets))
            except errors.KafkaError as error:
                if not is_caused_by(error, *FENCED):
                    raise
        raise Fenced(
            f"Another instance has taken over the name {self._settings.name!r}, so this one stops."
            " To run two side by side, give each its own --name and output topics."
        )

    def _prepare(self, need: TopicNeed) -> int | None:
        """Gives an output topic's limit on a message, if the cluster tells it."""
        if need.create_with and not self.topic(need.name):
            self.admin.create(need.name, need.create_with)
        self.admin.require(need.name, *need.operations)
        if not (need.create_with and (topic := self.topic(need.name))):
            return None
        configs = self.admin.configs("topic", need.name)
        if fault := need.config_fault(configs):
            raise EddywatchError(fault)
        if fault := need.replication_fault(topic, len(self.admin.brokers())):
            logger.warning("%s", fault)
        return int(configs.get("max.message.bytes", 0)) or None

    def _prepare_withheld(self, need: TopicNeed) -> int | None:
        """The same for the default withheld topic, which the service can do without."""
        try:
            refuse_if_in_use(self._settings, self, need.name)
            return self._prepare(need)
        except ClusterLost:
            raise
        except EddywatchError as error:
            logger.warning("Cannot use the withheld topic. %s %s", error, WITHOUT_IT)
            self.withheld_topic = None
            return None

    def _transact(self, messages: Sequence[Message], offsets: Offsets) -> int:
        producer, journal = self._producer, self._settings.journal_topic
        producer.begin_transaction()
        if offsets:
            group = {parse_partition(name): OffsetAndMetadata(at) for name, at in offsets.items()}
            producer.send_offsets_to_transaction(group, self._settings.name)
        delivered = deliver(producer, messages, in_order=journal)
        producer.commit_transaction()
        to_journal = (each for each in delivered if each.topic_partition.topic == journal)
        return next((each.offsets[0] for each in to_journal), -1)
