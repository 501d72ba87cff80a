"""A backlog of the small workload through a real broker and the real service, all on this machine.

python -m benchmarks.through_kafka [--windows 100] [--only json scores] [--model FOLDER]

A rate is from the first commit of a window until that of so many more. So it leaves out start-up,
as the rate from a file does. Processor time is that of the service and its reader, without the
broker's.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from kafka import KafkaConsumer, TopicPartition

from benchmarks import commands, measurements, topic_forms, workload
from benchmarks.measurements import Figures
from benchmarks.prepacked import PARTITIONS, packed, publishing
from benchmarks.service_process import Running, until_killed
from benchmarks.tables import header, row
from benchmarks.topic_forms import ATTRIBUTES, ENTITIES, Payment, as_debezium, as_json, with_fields
from benchmarks.workload import SIZES
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.tuning import tune_process
from eddywatch.stream.windowing.watermark import LOOK_AHEAD

PER_WINDOW = SIZES["small"].per_window
PER_BATCH = 150
"""About what fills a batch of 16 kB, the default of Kafka's producers."""

SPARE_WINDOWS = 30
"""For the first commit, and so that the reader is still at work at the last."""

RULES = """
[[rule]]
name = "large-first-payment"
when = "amount > 5000 and first_contact"

[[watch]]
account = "a199999"
reason = "Reported by another bank"
"""

WAYS = {
    "json": "`run`, JSON",
    "debezium": "… Debezium",
    "avro": "… Avro",
    "scores": "… JSON, with `--scores-topic`",
    "fields": "… JSON, with four attributes and two entities",
    "rules": "… JSON, with a rule and a watch-list",
}


def publish(settings: Settings, encode: Callable[[Payment], bytes], count: int) -> None:
    """So many windows, and as many more as the watermarks look ahead."""
    table = workload.table("small", count + SPARE_WINDOWS + PARTITIONS * LOOK_AHEAD // PER_WINDOW)
    table = table.set_column(4, "ts", table["ts"].cast(pa.timestamp("us", "UTC")))
    with publishing(settings) as send:
        for start in range(0, len(table), PARTITIONS * PER_BATCH):
            send(packed(table.slice(start, PARTITIONS * PER_BATCH), encode))


def bare_reading(settings: Settings, count: int) -> Figures:
    """A loop of `KafkaConsumer.poll` that does nothing with the records."""
    options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    with KafkaConsumer(bootstrap_servers=settings.bootstrap_servers, **options) as consumer:
        consumer.assign([TopicPartition(settings.transactions_topic, n) for n in range(PARTITIONS)])
        while not consumer.poll(100, 1):  # connecting is not timed
            pass
        read, start_s, start_cpu_s = 0, time.perf_counter(), time.process_time()
        while read < count * PER_WINDOW:
            read += sum(map(len, consumer.poll(100, 10_000).values()))
        return _figures(read, time.perf_counter() - start_s, time.process_time() - start_cpu_s)


def working_off(settings: Settings, count: int) -> Figures:
    with until_killed(settings, settings.state_dir / "log") as service:
        start = _on_reaching(service, 1)
        windows, seconds, cpu_s = _on_reaching(service, start[0] + count) - start
        return _figures(windows * PER_WINDOW, seconds, cpu_s)


def rate(model: Path, device: str, count: int = 100) -> Figures:
    """With JSON and the defaults."""
    with cluster(model, device) as settings:
        publish(settings, as_json, count)
        return working_off(settings, count)


@contextmanager
def cluster(model: Path, device: str, **more: object) -> Iterator[Settings]:
    with local_broker() as address, TemporaryDirectory() as folder:
        settings = Settings(
            bootstrap_servers=address, model=model, state_dir=folder, device=device, **more
        )
        with closing(Admin(settings)) as admin:
            admin.ensure(settings.transactions_topic, {"num_partitions": PARTITIONS})
        yield settings


def prepared(base: Settings, way: str, registry: str, count: int) -> Settings:
    """The settings for one of the `WAYS` but the first, once its topic is there."""
    changes: dict[str, object] = {"name": way, "alerts_topic": f"{way}.alerts"}
    encode = None
    if way == "debezium":
        encode = as_debezium
        changes |= {part: f"after.{part}" for part in ("id", "src", "dst", "amount", "ts")}
    elif way == "avro":
        encode, changes["schema_registry"] = topic_forms.avro_encoder(), registry
    elif way == "fields":
        encode = with_fields
        changes |= {"attributes": ",".join(ATTRIBUTES), "entities": ",".join(ENTITIES)}
    elif way == "scores":
        changes["scores_topic"] = "scores"
    elif way == "rules":
        (path := base.state_dir / "rules.toml").write_text(RULES)
        changes["rules"] = path
    changes |= {"transactions_topic": way} if encode else {}
    settings = Settings(**base.model_dump(exclude_unset=True) | changes)
    if encode:
        publish(settings, encode, count)
    return settings


def _on_reaching(service: Running, windows: float) -> np.ndarray:
    """The windows committed, the time and the processor time, once there are at least so many."""
    service.until(lambda: service.total("windows_total") >= windows, every_s=0.2)
    return np.array([service.total("windows_total"), time.perf_counter(), service.cpu_s()])


def _figures(count: float, seconds: float, cpu_s: float) -> Figures:
    return {"per_s": count / seconds, "cpu_us": 1e6 * cpu_s / count, "seconds": seconds}


def _show(name: str, found: Figures) -> None:
    row(name, f"{found['per_s']:,.0f}", f"{found['cpu_us']:.1f}", f"{found['seconds']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--windows", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=WAYS, default=[*WAYS], help="besides JSON")
    parser.add_argument("--model", type=Path, help="one of the small workload; default: train it")
    options = parser.parse_args()
    tune_process()  # for the environment that the other processes inherit
    with TemporaryDirectory() as folder, topic_forms.registry() as registry:
        if not options.model:
            measurements.cold_start(Path(folder), "cpu")
        with cluster(options.model or Path(folder), "cpu") as settings:
            publish(settings, as_json, count := options.windows)
            header("", "Transactions a second", "Processor time each, µs", "Seconds")
            _show("kafka-python's bare reading", bare_reading(settings, count))
            for way in (way for way in WAYS if way in ("json", *options.only)):
                own = settings if way == "json" else prepared(settings, way, registry, count)
                _show(WAYS[way], working_off(own, count))
            report = f"--report={folder}/report.html", f"--cases={folder}/cases.csv"
            for name, *flags in ["check"], ["alerts", "--since=2025-01-01"], ["report", *report]:
                took = commands.run(name, "--bootstrap-servers", settings.bootstrap_servers, *flags)
                row(f"`{name}`", "", "", f"{took:.1f}")


if __name__ == "__main__":
    main()
