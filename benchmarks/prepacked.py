"""Publishing to a local broker in batches that are packed beforehand, so that it takes no time
from what is measured."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder as Builder
from kafka.record.util import calc_crc32c

from benchmarks.topic_forms import Payment
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.settings import Settings

PARTITIONS = 4

Batches = dict[int, bytes]
"""A record batch for each of some partitions."""

_BROKER = 1


def packed(payments: pa.Table, encode: Callable[[Payment], bytes]) -> Batches:
    """Keyed and partitioned by their senders."""
    by_partition: dict[int, list[Payment]] = {}
    for payment in payments.to_pylist():
        by_partition.setdefault(int(payment["src"][1:]) % PARTITIONS, []).append(payment)
    return {
        partition: _batch((each["src"].encode(), encode(each)) for each in own)
        for partition, own in by_partition.items()
    }


def replaced(batch: bytes, old: bytes, new: bytes) -> bytes:
    """With a new checksum. The two must be equally long."""
    data = bytearray(batch.replace(old, new))
    struct.pack_into(">I", data, Builder.CRC_OFFSET, calc_crc32c(data[Builder.ATTRIBUTES_OFFSET :]))
    return data


@contextmanager
def publishing(settings: Settings) -> Iterator[Callable[[Batches], None]]:
    """Creates the transactions topic, and gives a function that writes to it and waits."""
    topic, data = settings.transactions_topic, ProduceRequest.TopicProduceData

    async def produce(batches: Batches) -> Any:
        parts = [data.PartitionProduceData(index=n, records=each) for n, each in batches.items()]
        topics = [data(name=topic, partition_data=parts)]
        request = ProduceRequest(acks=1, timeout_ms=20_000, topic_data=topics, max_version=9)
        return await connections.send(request, _BROKER)

    def publish(batches: Batches) -> None:
        (answer,) = connections.run(produce, batches).responses
        if any(each.error_code for each in answer.partition_responses):
            raise RuntimeError(f"The broker refused a batch: {answer}")

    with closing(ReadOnlyKafkaClient(settings)) as client:
        client.admin.ensure(topic, {"num_partitions": PARTITIONS})
        client.extent(topic)  # which waits until the broker leads each partition
        connections = client.admin.client.connections
        yield publish


def _batch(records: Iterable[tuple[bytes, bytes]]) -> bytes:
    builder = Builder(2, Builder.CODEC_NONE, False, -1, -1, -1, 2**20)
    for offset, (key, value) in enumerate(records):
        assert builder.append(offset, None, key, value, [])
    return builder.build()
