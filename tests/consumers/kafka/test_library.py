"""The private parts of kafka-python that eddywatch uses, and the faults that make it use them.

If a test of the library's own behaviour fails after an upgrade, remove the workaround.
"""

import socket
from contextlib import closing

import pytest
from kafka import TopicPartition
from kafka.net.connection import KafkaConnection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from eddywatch.consumers.kafka.connecting import open_consumer
from eddywatch.consumers.kafka.connection_manager import ConnectionManager
from eddywatch.consumers.settings.kafka import ClusterSettings
from tests.consumers.rig import until


@pytest.mark.parametrize(
    ("open_manager", "expected"),
    [
        (KafkaConnectionManager, []),
        (lambda net, **config: ConnectionManager(net, ClusterSettings(), **config), [b"refused"]),
    ],
    ids=["the library drops them", "ours delivers them"],
)
def test_bytes_that_come_with_a_hang_up(monkeypatch, open_manager, expected):
    received, connection_made = [], KafkaConnection.connection_made

    async def initialize(connection, **_):
        await connection

    def refuse_and_hang_up(connection, transport):
        with server.accept()[0] as peer:
            peer.sendall(b"refused")
        connection_made(connection, transport)

    monkeypatch.setattr(KafkaConnection, "connection_made", refuse_and_hang_up)
    monkeypatch.setattr(KafkaConnection, "initialize", initialize)
    monkeypatch.setattr(KafkaConnection, "data_received", lambda _, data: received.append(data))
    with socket.create_server(("127.0.0.1", 0)) as server, closing(NetworkSelector()) as net:
        manager = open_manager(net, bootstrap_servers=f"127.0.0.1:{server.getsockname()[1]}")
        (broker,) = manager.cluster.bootstrap_brokers()
        connection = manager.get_connection(broker.node_id, refresh_metadata_on_err=False)
        net.poll(timeout_ms=60_000, future=connection.close_future)
        assert connection.close_future.failed()
    assert received == expected


def test_poll_waits_for_the_network_thread_at_each_step_and_the_fetcher_does_not(rig, monkeypatch):
    partition, waits = TopicPartition(rig.topic, 0), []
    rig.create()
    rig.send(range(10))
    with open_consumer(rig.settings()) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        until(lambda: consumer.poll(100, 1))
        run = consumer.connections.run
        monkeypatch.setattr(consumer.connections, "run", lambda *call: waits.append(run(*call)))

        assert [record.offset for record in consumer.fetched(2)[partition]] == [1, 2]
        assert not waits
        assert [record.offset for record in consumer.poll(0, 2)[partition]] == [3, 4]
        assert len(waits) == 1
        assert [record.offset for record in consumer.fetched(9)[partition]] == [5, 6, 7, 8, 9]
        assert not consumer.fetched(9)
        assert len(waits) == 2, "with nothing left, it sends the next fetch"
