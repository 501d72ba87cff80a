"""A real single-node Apache Kafka on loopback, for the demo, for trying things and for tests."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from eddywatch.consumers.kafka import child_process
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.kafka.jars import KAFKA_VERSION, kafka_jars
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.stream.errors import EddywatchError

HOST = "127.0.0.1"
MIN_JAVA = 17
START_TIMEOUT_S = 120

_JVM_OPTIONS = ("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}{more_listeners}
controller.listener.names=CONTROLLER
controller.quorum.bootstrap.servers={host}:{controller_port}
log.dirs=data
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
"""


class BrokerUnavailable(EddywatchError):
    """The error for a local broker that cannot be started. Its message is one line."""


@contextmanager
def local_broker(port: int = 0, more: Mapping[str, str] = {}) -> Iterator[str]:
    """Yields the broker's address; port 0 picks a free one. Its data goes when it stops.

    `more` adds to the broker's properties, and its `listeners` to the two that it always has.
    """
    java = _find_java()
    port, controller_port = _free_ports(port)
    java_command = [java, *_JVM_OPTIONS, "-cp", str(_find_jars() / "*")]
    with TemporaryDirectory(prefix="eddywatch-kafka-") as name:
        folder = Path(name)
        (folder / "server.properties").write_text(_properties(port, controller_port, dict(more)))
        _format_storage(java_command, folder)
        with _as_child([*java_command, "kafka.Kafka", "server.properties"], folder) as process:
            _await_broker(process, port, folder)
            yield f"{HOST}:{port}"


def _properties(port: int, controller_port: int, more: dict[str, str]) -> str:
    listeners = f",{more.pop('listeners')}" if "listeners" in more else ""
    return _PROPERTIES.format(
        host=HOST, port=port, controller_port=controller_port, more_listeners=listeners
    ) + "".join(f"{key}={value}\n" for key, value in more.items())


def _find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    needed = f"A local Kafka broker needs Java {MIN_JAVA} or later"
    if not java:
        raise BrokerUnavailable(f"{needed}, and there is no `java` on the PATH.")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "((\d+)[^"]*)"', banner)
    if not version or int(version[2]) < MIN_JAVA:
        raise BrokerUnavailable(f"{needed}; {java} is {version[1] if version else 'not working'}.")
    return java


def _find_jars() -> Path:
    try:
        return kafka_jars()
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # network, disk, bad POM
        cause = " ".join(str(error).split())[:200]
        raise BrokerUnavailable(
            f"Could not fetch the jars of Apache Kafka {KAFKA_VERSION}: {cause}"
        ) from error


def _free_ports(port: int) -> tuple[int, int]:
    try:
        with socket.create_server((HOST, port)) as first, socket.create_server((HOST, 0)) as second:
            return first.getsockname()[1], second.getsockname()[1]
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise BrokerUnavailable(
            f"A local Kafka broker cannot listen on port {port}: {cause}. Choose another --port."
        ) from error


def _format_storage(java_command: list[str], folder: Path) -> None:
    cluster_id = secrets.token_hex(11)
    arguments = ["format", "--standalone", "-t", cluster_id, "-c", "server.properties"]
    with _as_child([*java_command, "kafka.tools.StorageTool", *arguments], folder) as process:
        if process.wait():
            raise _failure(folder)


@contextmanager
def _as_child(command: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs the command in its own session, so that Ctrl-C stops the broker's clients first."""
    with (
        (folder / "output.log").open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-I", child_process.__file__, str(folder), *command],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        yield process


def _await_broker(process: subprocess.Popen[bytes], port: int, folder: Path) -> None:
    settings = ClusterSettings(bootstrap_servers=f"{HOST}:{port}")
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, ClusterLost):
            socket.create_connection((HOST, port), timeout=1).close()
            with closing(Admin(settings)) as admin:
                admin.cluster_id()
            return
        time.sleep(0.1)
    raise _failure(folder)


def _failure(folder: Path) -> BrokerUnavailable:
    lines = (folder / "output.log").read_text(errors="replace").splitlines()
    causes = [line for line in lines if line and not line[0].isspace()]
    cause = causes[-1][:300] if causes else f"no answer within {START_TIMEOUT_S} seconds"
    return BrokerUnavailable(f"The local Kafka broker did not start: {cause}")
