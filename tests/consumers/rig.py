"""Topics of a test's own on the shared broker, and the service running against them."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import orjson
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.reader_process import reading_ahead
from eddywatch.consumers.metrics import OUTCOMES, Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.context import Context, ModelSource
from eddywatch.consumers.service.followed_files import FollowedFiles
from eddywatch.consumers.service.loop import Service
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.stream.transactions import Transactions, Window
from tests.consumers.toys import ToyEngine, ToyModel

START_S = 1_700_000_000
OPEN = {"idle_timeout": "1h"}
"""Under these settings, the last window stays open."""

ALERT = {
    "alert_id": "a",
    "case_id": "c",
    "transaction": {"id": "t", "src": "A", "dst": "B", "amount": 5, "ts": "2026-03-01T12:00:00Z"},
    "stage": "window",
    "warm_up": False,
    "score": 0.5,
    "reasons": [{"code": "cycle", "text": "It came back"}],
}


def payment(second, **more):
    return orjson.dumps({"id": f"t{second}", "src": "A", "dst": "B", "ts": START_S + second} | more)


def undisturbed(seconds, primed=(), labels=None):
    """The ids of the alerts that these payments give, in windows of ten seconds."""
    engine, alerts = ToyEngine(), []
    if labels:
        engine.learn(labels.labels(), labels.verdicts())
    for index in sorted({second // 10 for second in [*primed, *seconds]}):
        ids = [f"t{second}" for second in [*primed, *seconds] if second // 10 == index]
        window = Window(START_S // 10 + index, Transactions.of(ids, ids, ids, 0))
        if index * 10 in primed:
            engine.prime(window)
        else:
            alerts += [alert for result in engine.push(window) for alert in result.alerts]
    return sorted(alert["alert_id"] for alert in alerts)


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def now_us():
    return time.time_ns() // 1000


class WithModel(ModelSource):
    """So that there is no cold start."""

    def desired(self, in_force):
        return DesiredModels(ToyModel("A"))


class Running:
    """The real loop with the toy engine, on a thread. Its failure is raised by whoever waits."""

    def __init__(self, settings, pool, client, storage, models, engine):
        self.metrics = Metrics((), (), Health(settings.stall_timeout, now_us))
        self.stop = threading.Event()
        ahead = partial(reading_ahead, settings) if settings.read_ahead else None
        processor = PartitionProcessor(settings, self.metrics, now_us, ahead)
        context = Context(
            settings,
            processor,
            Checkpointer(storage(settings.state_dir, ToyModel.load), pool, self.metrics, now_us),
            lambda: Pipeline(settings, settings.window, engine(pool)),
            self.metrics,
            now_us,
            self.stop,
            configuration=FollowedFiles(settings, self.metrics).current,
            models=models or ModelSource(),
        )
        self.outcome = pool.submit(Service(context, lambda: client(settings)).run)

    def value(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"eddywatch_{name}", labels)

    def outcomes(self):
        return {outcome: self.value("records_total", outcome=outcome) for outcome in OUTCOMES}

    def waiting(self):
        return sum(self.value("waiting_records", place=place) for place in ("windows", "warm_up"))

    def until(self, condition, timeout_s=60):
        until(lambda: condition() or (self.outcome.done() and self.outcome.result()), timeout_s)

    def until_ready(self):
        self.until(lambda: self.metrics.health.ready)

    def until_scored(self, count):
        self.until(lambda: self.outcomes()["scored"] >= count)


class Rig:
    def __init__(self, broker, folder):
        self.broker, self.name = broker, f"test-{secrets.token_hex(4)}"
        self.topic = f"{self.name}.in"
        self.admin = KafkaAdminClient(bootstrap_servers=broker)
        self.options = {
            "bootstrap_servers": broker,
            "name": self.name,
            "transactions_topic": self.topic,
            "labels_topic": f"{self.name}.labels",
            "alerts_topic": f"{self.name}.alerts",
            "rejected_topic": f"{self.name}.rejected",
            "state_dir": folder / "state",
        }

    def settings(self, **changes):
        quick = {"window": "10s", "grace": "2s", "idle_timeout": "300ms", "read_ahead": False}
        quick |= {"withheld_topic": "none"}  # each topic takes time to create
        return Settings(**self.options | quick | changes)

    def create(self, partitions=1, suffix="in", configs=None):
        topic = {f"{self.name}.{suffix}": {"num_partitions": partitions, "configs": configs or {}}}
        self.admin.create_topics(topic, wait_for_metadata=True)

    def producer(self, **options):
        return KafkaProducer(bootstrap_servers=self.broker, linger_ms=20, **options)

    def send(self, values, partitions=(0,), suffix="in", **options):
        """Deals the values out over the partitions. A number stands for a payment."""
        with self.producer(**options) as producer:
            sent = [
                producer.send(
                    f"{self.name}.{suffix}",
                    payment(value) if isinstance(value, int) else value,
                    key=b"key",
                    partition=partitions[number % len(partitions)],
                )
                for number, value in enumerate(values)
            ]
            for each in sent:
                each.get(30)

    def read(self, suffix):
        """All that is committed in one of the test's topics, through a plain consumer."""
        partition, records = TopicPartition(f"{self.name}.{suffix}", 0), []
        options = {"isolation_level": "read_committed", "fetch_max_wait_ms": 20}
        with KafkaConsumer(bootstrap_servers=self.broker, **options) as consumer:
            consumer.assign([partition])
            consumer.seek_to_beginning()
            end = self.end(partition)
            while consumer.position(partition) < end:
                records += consumer.poll(50).get(partition, [])
        return records

    def end(self, partition):
        """Counts what is uncommitted too, since markers are written after a commit returns."""
        with KafkaConsumer(bootstrap_servers=self.broker) as consumer:
            return consumer.end_offsets([partition])[partition]

    def group_offset(self, number):
        offsets = self.admin.list_group_offsets(self.name)[self.name]
        found = offsets.get(TopicPartition(self.topic, number))
        return found and found.offset

    def alerts(self):
        return [orjson.loads(record.value) for record in self.read("alerts")]

    def alert_ids(self):
        return sorted(alert["alert_id"] for alert in self.alerts())

    def scores(self):
        return [orjson.loads(record.value) for record in self.read("scores")]

    def rejects(self):
        return [orjson.loads(record.value) for record in self.read("rejected")]

    @contextmanager
    def in_charge(self):
        """A connection that has taken over."""
        with closing(KafkaClient(self.settings())) as client:
            client.take_over()
            yield client

    def fence(self):
        with self.in_charge():
            pass

    @contextmanager
    def running(
        self, client=KafkaClient, storage=Checkpoints, models=None, engine=ToyEngine, **changes
    ):
        with ThreadPoolExecutor(3) as pool:
            running = Running(self.settings(**changes), pool, client, storage, models, engine)
            try:
                yield running
            finally:
                running.stop.set()
            running.outcome.result()

    def run_until_scored(self, count, **options):
        with self.running(**options) as service:
            service.until_scored(count)
        return service

    def close(self):
        self.admin.close()
