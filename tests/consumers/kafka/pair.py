"""A cluster of two real brokers, whose topics have one replica by default."""

import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from eddywatch.consumers.kafka import broker
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.settings import Settings
from tests.consumers.rig import until


@contextmanager
def pair_of_brokers():
    java = [broker._find_java(), *broker._JVM_OPTIONS, "-cp", str(broker._find_jars() / "*")]
    with (
        broker.local_broker() as address,
        closing(Admin(Settings(bootstrap_servers=address))) as admin,
        TemporaryDirectory() as name,
    ):
        controller = admin.configs("broker", "1")["controller.quorum.bootstrap.servers"]
        port, _ = broker._free_ports(0)
        properties = [
            "process.roles=broker",
            "node.id=2",
            f"listeners=PLAINTEXT://{broker.HOST}:{port}",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.bootstrap.servers={controller}",
            "log.dirs=data",
            "offsets.topic.replication.factor=1",
            "transaction.state.log.num.partitions=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
        ]
        Path(name, "server.properties").write_text("\n".join(properties))
        formatting = ["format", f"--cluster-id={admin.cluster_id()}", "-c", "server.properties"]
        subprocess.run([*java, "kafka.tools.StorageTool", *formatting], cwd=name, check=True)
        with broker._as_child([*java, "kafka.Kafka", "server.properties"], Path(name)) as second:
            broker._await_broker(second, port, Path(name))  # it is listed before it listens
            until(lambda: len(admin.brokers()) == 2)
            yield address
