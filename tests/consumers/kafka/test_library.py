"""The private parts of kafka-python that eddywatch uses, and the faults that make it use them.

If a test of the library's own behaviour fails after an upgrade, remove the workaround.
"""

import socket
from contextlib import closing

import pytest
from kafka.net.connection import KafkaConnection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from eddywatch.consumers.kafka.connection_manager import ConnectionManager
from eddywatch.consumers.settings.kafka import ClusterSettings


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
