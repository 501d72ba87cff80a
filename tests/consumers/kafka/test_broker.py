import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from eddywatch.consumers.kafka import jars
from eddywatch.consumers.kafka.broker import BrokerUnavailable, local_broker
from tests.consumers.rig import until

PARENT = """
import time
from eddywatch.consumers.kafka.broker import local_broker
with local_broker() as address:
    print(address, flush=True)
    time.sleep(600)
"""


def start(port=0):
    with local_broker(port):
        pass


def test_a_broker_listens_on_loopback_only_and_does_not_outlive_a_killed_parent(broker):
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline().startswith(b"127.0.0.1:")
            *_, java = psutil.Process(parent.pid).children(recursive=True)
            data = Path(java.cwd())
            hosts = {each.laddr.ip for each in java.net_connections() if each.status == "LISTEN"}
        finally:
            parent.kill()
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    until(lambda: not java.is_running() and not data.exists())


def test_a_port_that_is_taken_is_named(broker):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(BrokerUnavailable, match=f"port {port}: Address already in use"):
            start(port)


@pytest.mark.parametrize(("version", "cause"), [(None, "no `java`"), ("1.8.0_402", "is 1.8.0_402")])
def test_missing_or_old_java_is_named(version, cause, tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o700)
    with pytest.raises(BrokerUnavailable, match=f"needs Java 17 or later.*{cause}"):
        start()


def test_jars_that_cannot_be_had_are_one_line_and_leave_no_cache(broker, tmp_path, monkeypatch):
    context = jars.MavenContext
    monkeypatch.setattr(jars, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(jars, "MavenContext", lambda **given: context(**given, remote_repos={}))
    with pytest.raises(BrokerUnavailable, match=r"^Could not fetch the jars[^\n]*$"):
        start()
    assert list(tmp_path.iterdir()) == []
