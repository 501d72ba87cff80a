"""Whole batches, unpacked either way, give the records that kafka-python's own polls give."""

import struct
from contextlib import closing, suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.errors import CorruptRecordError
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from eddywatch.consumers.kafka import consumer
from eddywatch.consumers.kafka.batch import Batch, Record
from eddywatch.consumers.kafka.bulk.unpacking import unpack_in_bulk
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.kafka.record_batches import (
    RecordBatch,
    keep_batches_whole,
    unpack_one_by_one,
)

FIELD = st.none() | st.binary(max_size=200)
RECORDS = st.lists(st.tuples(st.integers(0, 2**45), FIELD, FIELD, st.integers(0, 99)), max_size=5)


def packed(records, base_offset=0, magic=2, codec=0):
    """Each record is a time, a key, a value, and the offsets after it that compaction has freed."""
    builder = MemoryRecordsBuilder(magic, codec, 2**20)
    for time_ms, key, value, gap in records:
        builder.append(time_ms, key, value, [("header", value)] * (magic == 2))
        builder.skip(gap)
    builder.close()
    return struct.pack(">q", base_offset) + builder.buffer()[8:]


def fetched(data):
    """The batches that a fetch of this data comes to."""
    keep_batches_whole(client := SimpleNamespace(_fetcher=SimpleNamespace()))
    part = client._fetcher.PartitionRecords(0, TopicPartition("t", 0), MemoryRecords(data))
    return [*map(RecordBatch.in_record, part.take())]


def by_the_library(data):
    records = (record for batch in MemoryRecords(data) for record in batch)
    return [Record(each.offset, each.timestamp, each.value) for each in records]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(RECORDS, st.integers(0, 4)), min_size=1, max_size=3))
def test_any_records_under_any_compression(batches):
    data = b"".join(packed(each, n << 33, codec=codec) for n, (each, codec) in enumerate(batches))
    for unpack in unpack_in_bulk, unpack_one_by_one:
        batch, expected = unpack("t:0", fetched(data)), by_the_library(data)
        assert [*batch] == [*Batch.join([batch[:1], batch[1:3], batch[3:]])] == expected


def test_records_in_an_old_format():
    data = packed([(5, b"k", b"one", 0)], 7, magic=0) + packed([(6, b"k", None, 0)], 9, magic=1)
    assert [*unpack_in_bulk("t:0", fetched(data))] == [(7, -1, b"one"), (9, 6, None)]


def test_a_fetch_that_begins_within_a_batch_repeats_nothing():
    records, client = [(5, None, b"%d" % each, 0) for each in range(5)], Mock()
    client.poll.side_effect = [
        {TopicPartition("t", 0): [SimpleNamespace(value=each) for each in fetched(packed(part))]}
        for part in (records[:3], records)
    ]
    reader = consumer.PartitionConsumer(Mock(), client, unpack_in_bulk)
    reader.seek({"t:0": 0})
    assert [reader.poll(())[0].offsets.tolist() for _ in range(2)] == [[0, 1, 2], [3, 4]]


def test_any_damaged_byte_fails_the_checksum_and_no_length_is_trusted():
    data = packed([(5, b"key", b"first", 0), (900, None, b"second", 0)])
    for place in range(RecordBatch.HEADER_STRUCT.size - 4, len(data)):  # from the count on
        for byte in {0, 1, 0x7E, 0xFF} - {data[place]}:
            damaged = data[:place] + bytes([byte]) + data[place + 1 :]
            with pytest.raises(CorruptRecordError, match="crc"):
                fetched(damaged)
            with suppress(CorruptRecordError):
                found = unpack_in_bulk("t:0", [RecordBatch(damaged)])
                assert 0 <= found.spans.min() <= found.spans.max() < len(found.data)
                assert len(found) == 2
    with pytest.raises(CorruptRecordError, match="t:0 has malformed records"):
        unpack_in_bulk("t:0", [RecordBatch(data[:-1])])


@pytest.mark.parametrize("time", ["CreateTime", "LogAppendTime"])
def test_transactions_and_a_start_within_a_batch_on_a_real_broker(rig, monkeypatch, time):
    monkeypatch.setattr(consumer, "MAX_POLL_RECORDS", 4)
    rig.create(configs={"message.timestamp.type": time})
    with rig.producer(transactional_id=rig.name, compression_type="lz4") as producer:
        producer.init_transactions()
        for number, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
            producer.begin_transaction()
            for each in range(9):
                producer.send(rig.topic, b"%d" % number * 50, timestamp_ms=1000 - each)
            producer.flush()
            end()
    expected = [Record(each.offset, each.timestamp, each.value) for each in rig.read("in")]
    assert len(expected) == 18
    with closing(ReadOnlyKafkaClient(rig.settings(), unpack_in_bulk)) as client:
        client.seek({(name := f"{rig.topic}:0"): 3})
        read = []
        while (position := client.positions()[name]) < 40:  # after the last abort's marker
            assert read == [each for each in expected[3:] if each.offset < position]
            read += [record for batch in client.poll(()) for record in batch]
    assert read == expected[3:]
