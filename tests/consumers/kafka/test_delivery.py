"""Batches that are packed here reach the broker as kafka-python's own `send` has them do."""

import random
import time
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition, errors

from eddywatch.consumers.kafka.connecting import open_producer
from eddywatch.consumers.kafka.delivery import deliver
from eddywatch.consumers.kafka.interface import Message, TooLarge
from eddywatch.consumers.kafka.publish import publish_messages

PARTITIONS = 3


def messages(topic, count, sizes=(0, 1, 63, 64, 300)):
    draw = random.Random(0)
    return [
        Message(topic, draw.randbytes(draw.randrange(70)), draw.randbytes(draw.choice(sizes)))
        for _ in range(count)
    ]


def in_topic(rig, topic):
    """Each record, by its position."""
    partitions, found = [TopicPartition(topic, n) for n in range(PARTITIONS)], {}
    with KafkaConsumer(bootstrap_servers=rig.broker, auto_offset_reset="earliest") as consumer:
        consumer.assign(partitions)
        while len(found) < sum(consumer.end_offsets(partitions).values()):
            polled = (each for batch in consumer.poll(200, 10_000).values() for each in batch)
            found |= {(each.partition, each.offset): each for each in polled}
    return found


def test_each_message_has_the_partition_and_the_offset_that_the_library_gives_it(rig):
    rig.create(PARTITIONS), rig.create(PARTITIONS, "theirs")
    sent, start_ms = messages(rig.topic, 3000, (0, 63, 64, 300, *[9] * 50, 9000)), time.time() * 1e3
    with closing(open_producer(rig.settings(), batch_size=8000)) as producer:
        batches = deliver(producer, sent)
        for _, key, value in sent:
            producer.send(f"{rig.name}.theirs", value, key)

    ours, theirs = in_topic(rig, rig.topic), in_topic(rig, f"{rig.name}.theirs")
    assert {at: (each.key, each.value, each.headers) for at, each in ours.items()} == {
        at: (each.key, each.value, each.headers) for at, each in theirs.items()
    }
    assert all(start_ms - 1 <= each.timestamp <= time.time() * 1e3 for each in ours.values())
    assert len(batches) < len(sent) / 10
    assert all(len(b.messages) == 1 or b.records.size_in_bytes() <= 8000 for b in batches)


@pytest.mark.parametrize("limit", [10**6, 3000], ids=["whole", "split_by_the_library"])
def test_positions_are_those_in_the_topic(rig, limit):
    rig.create(PARTITIONS, configs={"max.message.bytes": str(limit)})
    sent = 2 * messages(rig.topic, 150)
    positions = publish_messages(rig.settings(), rig.topic, sent)
    found = {
        f"{rig.topic}:{partition}:{offset}": Message(rig.topic, each.key, each.value)
        for (partition, offset), each in in_topic(rig, rig.topic).items()
    }
    assert found == dict(zip(positions, sent, strict=True))


def test_the_one_message_of_a_batch_that_is_too_large_is_not_lost_unnoticed(rig):
    rig.create(configs={"max.message.bytes": "3000"})
    sent = messages(rig.topic, 50)
    sent[40] = Message(rig.topic, b"key", bytes(5000))
    with pytest.raises(TooLarge, match="refused a message of 5,000 bytes"):
        publish_messages(rig.settings(), rig.topic, sent)


def test_larger_messages_that_fall_with_its_transaction_are_not_blamed(rig):
    rig.create(configs={"max.message.bytes": "3000"}), rig.create(suffix="roomy")
    roomy = [Message(f"{rig.name}.roomy", b"key", bytes(100_000))] * 4
    producer = open_producer(rig.settings(), transactional_id=rig.name)
    producer.init_transactions(), producer.begin_transaction()
    with pytest.raises(TooLarge, match=f"{rig.topic} refused a message of 5,000 bytes"):
        deliver(producer, [Message(rig.topic, b"key", bytes(5000)), *roomy])
    producer.close_at_once()


def test_a_closed_producer_refuses_at_once(rig):
    rig.create()
    with closing(open_producer(rig.settings())) as producer:
        deliver(producer, messages(rig.topic, 1))
    with pytest.raises(errors.IllegalStateError):
        deliver(producer, messages(rig.topic, 1))
