"""Sends messages in record batches that are packed here.

kafka-python's `send` takes a lock and makes a future for each record, which costs more than scoring
it. Everything about a batch is still the library's work: its header and checksum, sequence numbers,
transactions, retries, and splitting one that the broker finds too large.

No public method takes a batch, so this fills the library's builder and joins its queue.
test_delivery.py compares the outcome with `send`'s.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from kafka import TopicPartition, errors
from kafka.partitioner import murmur2
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import FinalState, ProducerBatch
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecordsBuilder
from kafka.record.util import encode_varint

from eddywatch.consumers.kafka.connecting import CALL_TIMEOUT_S, Producer
from eddywatch.consumers.kafka.error_types import TOO_LARGE, is_caused_by
from eddywatch.consumers.kafka.interface import Message, TooLarge


class PackedBatch(ProducerBatch):  # type: ignore[misc]
    """Some messages for one partition, and the `_record` of each."""

    def __init__(
        self, partition: TopicPartition, messages: Sequence[Message], records: Sequence[bytes]
    ) -> None:
        wrapper = MemoryRecordsBuilder(2, DefaultRecordBatchBuilder.CODEC_NONE, batch_size=0)
        wrapper.skip(len(records))
        builder = wrapper._builder
        builder._buffer += b"".join(records)
        builder._num_records, builder._last_offset = len(records), len(records) - 1
        builder._first_timestamp = builder._max_timestamp = time.time_ns() // 10**6
        super().__init__(partition, wrapper)
        del self._record_futures
        self.messages = messages

    @cached_property
    def offsets(self) -> Sequence[int]:
        """Each message's. It waits for the broker, and raises the error of any that failed."""
        if not self.produce_future.wait(CALL_TIMEOUT_S):
            raise errors.KafkaTimeoutError()
        if self.is_done:  # which a batch that was split never is
            first, _, failures = self.produce_future.value
            if not failures:
                return range(first, first + len(self.messages))
        return [each.get(CALL_TIMEOUT_S).offset for each in self._record_futures]

    @property
    def failed(self) -> list[Message]:
        outcomes = zip(self.messages, self._record_futures, strict=True)
        return [message for message, future in outcomes if future.failed()]

    @cached_property
    def _record_futures(self) -> list[FutureRecordMetadata]:
        """Needed only after a failure, or by the library to split the batch."""
        unknown = None, None, -1, -1, -1  # the time, the checksum and three sizes
        places = range(len(self.messages))
        return [FutureRecordMetadata(self.produce_future, place, *unknown) for place in places]


def deliver(
    producer: Producer, messages: Sequence[Message], in_order: str | None = None
) -> list[PackedBatch]:
    """Sends the messages and waits for each, since the client would commit without one that
    failed. Those for the topic `in_order` all go to its first partition."""
    batches = [
        batch
        for partition, own in _by_partition(producer, messages, in_order).items()
        for batch in _packed(partition, own, producer.config["batch_size"])
    ]
    try:
        _enqueue(producer, batches)
        with suppress(errors.UnknownError):  # how `flush` ends once a batch has been split
            producer.flush(CALL_TIMEOUT_S)
        for batch in batches:
            _ = batch.offsets
    except errors.KafkaError as error:
        if not is_caused_by(error, *TOO_LARGE):
            raise
        # Other messages fall with the transaction, and have the same error.
        sent = [batch for batch in batches if batch.final_state is not FinalState.ABORTED]
        failed = [message for batch in sent for message in batch.failed]
        if not failed:  # the transaction had failed before
            raise
        topic, _, value = max(failed, key=lambda each: len(each.value))
        text = f"The topic {topic} refused a message of {len(value):,} bytes."
        raise TooLarge(f"{text} Raise its max.message.bytes.", topic, len(value)) from error
    return batches


def _by_partition(
    producer: Producer, messages: Sequence[Message], in_order: str | None
) -> dict[TopicPartition, list[Message]]:
    """By their keys, as Kafka's default partitioner has it."""
    topics = {each.topic for each in messages}
    counts = {topic: len(producer.partitions_for(topic)) for topic in topics} | {in_order: 1}
    found: dict[tuple[str, int], list[Message]] = defaultdict(list)
    for each in messages:
        count = counts[each.topic]
        number = (murmur2(each.key) & 0x7FFF_FFFF) % count if count > 1 else 0
        found[each.topic, number].append(each)
    return {TopicPartition(*partition): own for partition, own in found.items()}


def _packed(
    partition: TopicPartition, messages: Sequence[Message], most_bytes: int
) -> Iterator[PackedBatch]:
    """Only a batch of one message may be larger."""
    start, records = 0, list[bytes]()
    room = empty_room = most_bytes - DefaultRecordBatchBuilder.header_size_in_bytes()
    for at, message in enumerate(messages):
        if len(record := _record(at - start, message)) > room and records:
            yield PackedBatch(partition, messages[start:at], records)
            start, records, room, record = at, [], empty_room, _record(0, message)
        records.append(record)
        room -= len(record)
    yield PackedBatch(partition, messages[start:], records)


def _record(place: int, message: Message) -> bytes:
    """In the format that `bulk.unpacking` describes, with the batch's time and no headers."""
    _, key, value = message
    body = b"\0\0%b%b%b%b%b\0" % (
        _varint(place),
        _varint(len(key)),
        key,
        _varint(len(value)),
        value,
    )
    return _varint(len(body)) + body


@lru_cache(1 << 14)
def _varint(number: int) -> bytes:
    encode_varint(number, (encoded := bytearray()).append)
    return bytes(encoded)


def _enqueue(producer: Producer, batches: Sequence[PackedBatch]) -> None:
    """As `send` does. The transaction gains all the partitions first, and so in one request."""
    transaction, accumulator = producer._transaction_manager, producer._accumulator
    for batch in batches if transaction.is_transactional() else ():
        transaction.maybe_add_partition_to_transaction(batch.topic_partition)
    for batch in batches:
        with accumulator._tp_lock(batch.topic_partition):
            if accumulator._closed:
                raise errors.IllegalStateError("The producer is closed.")
            accumulator._incomplete.add(batch)
            accumulator._batches[batch.topic_partition].append(batch)
