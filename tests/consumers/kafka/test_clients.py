"""Publishing, following, and the traps in the client library."""

import socket
import threading
from functools import partial
from itertools import islice

import orjson
import pytest
from kafka import TopicPartition

from eddywatch.consumers.kafka import client as kafka_client
from eddywatch.consumers.kafka import connecting
from eddywatch.consumers.kafka.follow import follow
from eddywatch.consumers.kafka.interface import ClusterLost, Fenced, Message
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.service.commit import shortened
from eddywatch.consumers.service.serving import serve
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import ALERT, until

PAYMENTS = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], 1_700_000_000_000_000, 9.5)


def publish(settings):
    with Publisher(settings) as publisher:
        publisher.send(PAYMENTS)


def test_publishing_creates_the_topic_and_keys_by_sender(rig):
    publish(rig.settings())
    records = rig.read("in")
    assert [record.key for record in records] == [b"A", b"B"]
    assert [orjson.loads(record.value) for record in records] == PAYMENTS.records()


def test_publishing_fails_if_the_broker_refuses_a_record(rig):
    tiny = {rig.topic: {"configs": {"max.message.bytes": "100"}}}
    rig.admin.create_topics(tiny, wait_for_metadata=True)
    with pytest.raises(EddywatchError, match=f"{rig.topic} refused .* max.message.bytes"):
        publish(rig.settings())


def test_following_waits_for_the_topic_and_gives_only_committed_alerts(rig, caplog):
    settings, stop = rig.settings(), threading.Event()
    misshapen = orjson.dumps(ALERT | {"score": "0.5"})
    foreign = [None, b"[not an alert", b'{"alert_id": "x", "label": 0}', misshapen]

    def write():
        until(lambda: f"Waiting for the topic {settings.alerts_topic}" in caplog.text)
        rig.admin.create_topics([settings.alerts_topic], wait_for_metadata=True)
        with rig.producer(transactional_id=rig.name) as producer:
            producer.init_transactions()
            for number, end in enumerate([producer.abort_transaction, producer.commit_transaction]):
                producer.begin_transaction()
                for value in [*foreign, orjson.dumps(ALERT | {"score": number})]:
                    producer.send(settings.alerts_topic, value, key=b"key")
                producer.flush()
                end()

    writer = threading.Thread(target=write)
    writer.start()
    alerts = follow(settings, stop)
    assert list(islice(alerts, 1)) == [ALERT | {"score": 1}]
    stop.set()
    assert list(alerts) == []
    writer.join()


@pytest.mark.parametrize(
    "command",
    [
        publish,
        lambda settings: next(follow(settings, threading.Event())),
        lambda settings: serve(settings, threading.Event()),
    ],
    ids=["publish", "follow", "serve"],
)
def test_an_unreachable_broker_is_one_clear_error_and_leaves_no_thread(command, monkeypatch):
    monkeypatch.setattr(connecting, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        before = set(threading.enumerate())
        with pytest.raises(EddywatchError, match=f"No answer from Kafka at {address}"):
            command(Settings(bootstrap_servers=address, window="1m", metrics_port=0))
    assert not [each for each in {*threading.enumerate()} - before if "kafka" in each.name]


@pytest.mark.parametrize("size", [5000, 2**21], ids=["for_the_topic", "for_the_client"])
def test_a_transaction_with_a_message_too_large_commits_nothing(rig, size):
    settings = rig.settings()
    small = {settings.rejected_topic: {"configs": {"max.message.bytes": "1000"}}}
    rig.admin.create_topics(small, wait_for_metadata=True)
    rig.create()
    messages = [
        Message(settings.alerts_topic, b"key", b"{}"),
        Message(settings.rejected_topic, b"key", bytes(size)),
    ]
    with rig.in_charge() as client, pytest.raises(EddywatchError) as failure:
        client.commit(messages, {f"{rig.topic}:0": 0})
    assert not isinstance(failure.value, ClusterLost)
    rig.fence()
    assert rig.alerts() == []


def test_reading_joins_no_group_commits_nothing_and_never_skips_what_has_expired(rig):
    partition = f"{rig.topic}:0"
    rig.create()
    rig.send(range(10))
    with rig.in_charge() as client:
        client.commit([], {partition: 0})
        client.seek({partition: 0})
        until(lambda: client.poll(()))
        assert rig.admin.describe_groups([rig.name])[rig.name]["members"] == []
        rig.admin.delete_records({TopicPartition(rig.topic, 0): 5})
        client.seek({partition: 2})
        with pytest.raises(ClusterLost, match="OffsetOutOfRange"):
            until(lambda: client.poll(()))
    assert rig.group_offset(0) == 0


def test_a_commit_that_hangs_is_given_up(rig, monkeypatch):
    rig.create()
    released = threading.Event()
    with rig.in_charge() as client:
        monkeypatch.setattr(kafka_client, "CALL_TIMEOUT_S", 0.2)
        client._producer.commit_transaction = released.wait
        with pytest.raises(ClusterLost, match="while committing"):
            client.commit([], {f"{rig.topic}:0": 0})
    released.set()


def test_a_refusal_that_the_library_gives_only_as_text_is_not_taken_for_an_outage(rig, monkeypatch):
    beyond_the_brokers_limit = partial(connecting.open_producer, transaction_timeout_ms=2**30)
    monkeypatch.setattr(kafka_client, "open_producer", beyond_the_brokers_limit)
    rig.create()
    with pytest.raises(EddywatchError, match="InvalidTransactionTimeout") as failure:
        rig.fence()
    assert not isinstance(failure.value, ClusterLost)


def test_a_producer_with_unsent_records_closes_at_once_and_leaves_no_thread(rig):
    rig.create()
    before = set(threading.enumerate())
    producer = connecting.open_producer(rig.settings(), linger_ms=60_000)
    unsent = producer.send(rig.topic, b"{}")
    producer.close_at_once()
    until(lambda: set(threading.enumerate()) <= before)
    assert unsent.failed()


def test_an_alert_too_large_for_kafka_gives_up_evidence():
    ids = [f"{number:0250}" for number in range(40)]
    alert = {"evidence": [{"id": id} for id in ids], "reasons": [{"evidence_ids": ids}]}
    alert["recent"] = alert["evidence"][:10]
    value = shortened(Message("alerts", b"", orjson.dumps(alert)), 6000).value
    assert len(value) <= 6000
    assert orjson.loads(value) == {
        "evidence": alert["evidence"][-10:],
        "reasons": [{"evidence_ids": ids[-10:]}],
        "recent": [],
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"bootstrap_servers": "localhost"}, "HOST:PORT"),
        ({"start_from": "yesterday"}, "earliest, latest or a time"),
        ({"alerts_topic": "transactions"}, "a topic of its own"),
        ({"name": "../up"}, "pattern"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, expected):
    with pytest.raises(ValueError, match=expected):
        Settings(**options)


@pytest.mark.parametrize(
    "call", ["send_offsets_to_transaction", "partitions_for", "flush", "commit_transaction"]
)
def test_a_takeover_at_any_point_of_a_commit_is_taken_for_one(rig, monkeypatch, call):
    """Taken for an outage, it would make the old instance connect again and fence the new one."""
    sent_only_by_flush = partial(connecting.open_producer, linger_ms=60_000)
    monkeypatch.setattr(kafka_client, "open_producer", sent_only_by_flush)
    settings = rig.settings()
    rig.create()
    with rig.in_charge() as client:
        client.commit([Message(settings.alerts_topic, b"key", b"1")], {f"{rig.topic}:0": 0})
        proceed = getattr(client._producer, call)

        def take_over(*arguments, **options):
            rig.fence()
            return proceed(*arguments, **options)

        setattr(client._producer, call, take_over)
        with pytest.raises(Fenced):
            client.commit([Message(settings.alerts_topic, b"key", b"2")], {f"{rig.topic}:0": 0})
    assert rig.alerts() == [1]
