"""Has kafka-python hand over record batches whole, so that they can be unpacked in bulk.

It makes Python objects for each record, which takes longer than decoding that does. So its fetcher
is shown each batch as one record. Everything about a batch is still the library's work: checksums,
aborted transactions, control batches, compression, leader epochs and the position.

No public method gives batches, so this overrides the fetcher's `PartitionRecords` and reads a
batch's buffer. test_record_batches.py compares the outcome with the library's own.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import ConsumerRecord, Fetcher
from kafka.record.default_records import (
    DefaultRecord,
    DefaultRecordBatch,
    DefaultRecordBatchBuilder,
)

from eddywatch.consumers.kafka.batch import Batch


class RecordBatch(DefaultRecordBatch):  # type: ignore[misc]
    """One of Kafka's record batches. To the fetcher it is a record, and that record's value."""

    __slots__ = ()

    @classmethod
    def in_record(cls, record: ConsumerRecord) -> "RecordBatch":
        """One in the format from before Kafka 0.11 is a real record, and is put in a batch."""
        if isinstance(record.value, cls):
            return record.value
        builder = DefaultRecordBatchBuilder(2, cls.CODEC_NONE, False, -1, -1, -1, 0)
        time_ms = -1 if record.timestamp is None else record.timestamp
        builder.append(0, time_ms, None, record.value, [])
        struct.pack_into(">q", data := builder.build(), 0, record.offset)  # the base offset
        return cls(data)

    def __iter__(self) -> Iterator[DefaultRecord]:
        yield DefaultRecord(len(self), self.last_offset, -1, self.CREATE_TIME, None, self, ())

    def __len__(self) -> int:
        return self.size_in_bytes

    def body(self) -> memoryview:
        """Its records, uncompressed."""
        super().__iter__()
        return memoryview(self._buffer)[self._pos :]


def keep_batches_whole(consumer: KafkaConsumer) -> None:
    """From now on its polls give records for `RecordBatch.in_record`."""
    consumer._fetcher.PartitionRecords = _PartitionBatches


def unpack_one_by_one(partition: str, batches: Sequence[RecordBatch]) -> Batch:
    """By the library. For a few records, that is quicker than loading `unpack_in_bulk`."""
    records: list[Any] = []
    for batch in batches:
        batch.body()
        records += iter(batch.__next__, None)
    return Batch.of(partition, records)


class _PartitionBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's part of a fetch."""

    def __init__(self, fetch_offset: int, partition: Any, records: Any, **options: Any) -> None:
        super().__init__(fetch_offset, partition, _WholeBatches(records), **options)


class _WholeBatches:
    """A stand-in for the library's `MemoryRecords`."""

    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if isinstance(batch, DefaultRecordBatch) and not batch.is_control_batch:
            batch.__class__ = RecordBatch
        return batch
