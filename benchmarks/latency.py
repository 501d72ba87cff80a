"""From publishing a transaction to reading its committed alert or score, beside a mere copier.

python -m benchmarks.latency [--rates 1000 5000] [--workers 1 2] [--seconds 45]

The copier is the floor: it reads the same topic, and writes the same records out in Kafka
transactions. The service has the small workload's graph, with a checkpoint every twenty seconds.
Its windows last ten, or less where they would have over 50,000 transactions. The workload has no
fraud, so a threshold makes 1 in 100 alert, or with `--one-in 1000` the default budget's share.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from multiprocessing import get_context
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks import measurements, workload
from benchmarks.measurements import SETTLING
from benchmarks.prepacked import PARTITIONS, packed, publishing, replaced
from benchmarks.service_process import until_killed
from benchmarks.speed import apart
from benchmarks.tables import header, row
from benchmarks.topic_forms import as_json
from benchmarks.workload import WINDOW_US, Size
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.settings import EngineSettings, Settings
from eddywatch.consumers.tuning import tune_process
from eddywatch.models.model import Model
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import SECOND_US, now_us
from eddywatch.stream.transactions import Transactions

LONGEST_WINDOW_US, MOST_PER_WINDOW = 10 * SECOND_US, 50_000
SENDS_A_SECOND = 200
MOST_TIMED_A_SECOND = 5000
UNTIMED_S = 5
"""For connections and the broker's compiler to warm up."""

_PROCESSES = get_context("spawn")
_BLANK = "x" * len("2026-03-01T12:00:00.000000Z")
_FETCH = {"fetch_max_wait_ms": 20, "isolation_level": "read_committed"}


def live(per_s: int, seconds: int) -> Transactions:
    (window,) = workload.windows(Size(workload.SIZES["small"].accounts, per_s * seconds), 1, 1000)
    return window.transactions


def window_us(per_s: int) -> int:
    return min(LONGEST_WINDOW_US, MOST_PER_WINDOW * SECOND_US // per_s)


def publish(settings: Settings, per_s: int, seconds: int) -> None:
    """Each record has the time at which it was sent."""
    table = live(per_s, seconds).table.select(["id", "src", "dst", "amount"])
    table, step = table.append_column("ts", pa.repeat(_BLANK, len(table))), per_s // SENDS_A_SECOND
    sends = [packed(table.slice(start, step), as_json) for start in range(0, len(table), step)]
    with publishing(settings) as send:
        start_s, blank = time.perf_counter(), _BLANK.encode()
        for number, batches in enumerate(sends):
            time.sleep(max(start_s + number * step / per_s - time.perf_counter(), 0))
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}".encode()
            send({partition: replaced(each, blank, now) for partition, each in batches.items()})
        if (reached := len(table) / (time.perf_counter() - start_s)) < 0.98 * per_s:
            raise RuntimeError(f"Could publish only {reached:,.0f} a second, not {per_s:,}.")


def copy(address: str, source: str, target: str, every: int, ready: Event) -> None:
    consumer = KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest", **_FETCH)
    consumer.assign([TopicPartition(source, number) for number in range(PARTITIONS)])
    producer = KafkaProducer(bootstrap_servers=address, transactional_id=target)
    producer.init_transactions()
    ready.set()
    while True:
        records = [each for batch in consumer.poll(50, 10_000).values() for each in batch]
        if chosen := [each.value for each in records if each.offset % every == 0]:
            producer.begin_transaction()
            for value in chosen:
                producer.send(target, value)
            producer.commit_transaction()


def waits_ms(settings: Settings, output: str, per_s: int, seconds: int, every: int) -> list[float]:
    """Publishes, and times one in `every` that come out. Alerts of the window pass do not count."""
    address, waits = settings.bootstrap_servers, []
    options = {"auto_offset_reset": "earliest", **_FETCH}
    arguments = settings, per_s, UNTIMED_S + seconds
    with closing(KafkaConsumer(bootstrap_servers=address, **options)) as consumer:
        consumer.assign([TopicPartition(output, n) for n in consumer.partitions_for_topic(output)])
        (publisher := _PROCESSES.Process(target=publish, args=arguments)).start()
        while (polled := consumer.poll(2000, 10_000)) or publisher.is_alive():
            read_s = time.time()
            timed = (r for each in polled.values() for r in each if r.offset % every == 0)
            for message in (orjson.loads(each.value) for each in timed):
                if message.get("stage") != "window":
                    sent = datetime.fromisoformat(message.get("transaction", message)["ts"])
                    waits.append((sent.timestamp(), 1000 * (read_s - sent.timestamp())))
    if publisher.exitcode:
        raise RuntimeError("The publisher failed, so these waits are not those of this rate.")
    timed_from_s = min(waits)[0] + UNTIMED_S
    return [wait for sent_s, wait in waits if sent_s >= timed_from_s]


@contextmanager
def copier(settings: Settings, output: str, every: int) -> Iterator[None]:
    ready = _PROCESSES.Event()
    arguments = settings.bootstrap_servers, settings.transactions_topic, output, every, ready
    (process := _PROCESSES.Process(target=copy, args=arguments)).start()
    try:
        ready.wait()
        yield
    finally:
        process.kill()
        process.join()


def topics(base: Settings, name: str, **changes: object) -> Settings:
    """With an input and an output of its own."""
    names = {"name": name, "transactions_topic": f"{name}-in", "alerts_topic": f"{name}-alerts"}
    settings = base.model_copy(update=names | changes)
    with closing(Admin(settings)) as admin:
        admin.ensure(settings.transactions_topic, {"num_partitions": PARTITIONS})
        admin.ensure(settings.alerts_topic)
    return settings


def write_history(path: Path, per_s: int) -> None:
    """The workload's first windows, as if they had just ended."""
    history = Transactions.concat([w.transactions for w in workload.windows("small", SETTLING)])
    since_us = (history["ts_us"] - history["ts_us"].max()) * window_us(per_s) // WINDOW_US
    ts = pa.array(now_us() - 2 * window_us(per_s) + since_us, pa.timestamp("us", "UTC"))
    table = history.table.select(["id", "src", "dst", "amount"]).append_column("ts", ts)
    pyarrow.parquet.write_table(table, path)


def threshold(settings: Settings, per_s: int, seconds: int, one_in: int) -> float:
    """The arrival score that one in so many of the published transactions will reach."""
    write_history(settings.prime, per_s)
    engine = Engine(EngineSettings(device="cpu"), window_us(per_s), Model.load(settings.model))
    with History(settings.prime, Fields()) as history:
        for window in history.windows(window_us(per_s)):
            engine.prime(window)
    coming = live(per_s, seconds)
    coming = coming.with_columns(ts_us=now_us() + np.arange(len(coming)) * SECOND_US // per_s)
    return float(np.quantile(engine.score(coming).score, 1 - 1 / one_in))


def compare(base: Settings, output: str, per_s: int, options: argparse.Namespace) -> None:
    seconds = options.seconds
    every = 1 if output == "alerts" else max(per_s // MOST_TIMED_A_SECOND, 1)
    floor = topics(base, f"copier-{output}-{per_s}")
    with copier(floor, floor.alerts_topic, options.one_in if output == "alerts" else 1):
        least = np.percentile(waits_ms(floor, floor.alerts_topic, per_s, seconds, every), [50, 99])
    for count in options.workers:
        name = f"service-{output}-{per_s}-{count}"
        scores_topic = f"{name}-scores" if output == "scores" else None
        settings = topics(base, name, workers=count, scores_topic=scores_topic)
        write_history(settings.prime, per_s)
        with until_killed(settings, settings.state_dir / "log") as service:
            service.until(service.is_ready)
            waits = waits_ms(settings, scores_topic or settings.alerts_topic, per_s, seconds, every)
        ours = np.percentile(waits, [50, 99])
        cells = (
            f"{a:,.0f} against {b:,.0f}: {a / b:.1f}" for a, b in zip(ours, least, strict=True)
        )
        row(f"{per_s:,}", output, str(count), f"{len(waits):,}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rates", type=int, nargs="+", default=[1000, 5000])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--outputs", nargs="+", choices=["alerts", "scores"])
    parser.add_argument("--seconds", type=int, default=45)
    parser.add_argument("--one-in", type=int, default=100, help="transactions for each alert")
    parser.add_argument("--model", type=Path, help="one of the small workload; default: train it")
    options = parser.parse_args()
    tune_process()  # for the environment that the other processes inherit
    with TemporaryDirectory() as name, local_broker() as address:
        folder = Path(name)
        if not options.model:
            apart(measurements.cold_start, folder / "model", "cpu")
        trained = unpack(Model.load(options.model or folder / "model").data)
        base = Settings(
            bootstrap_servers=address,
            model=folder / "model",
            prime=folder / "history.parquet",
            state_dir=folder,
            device="cpu",
            checkpoint_interval="20s",
        )
        header("A second", "Reading", "Workers", "Timed", "Median, ms", "99th percentile, ms")
        for per_s in options.rates:
            Model(pack(trained | {"window_us": window_us(per_s)})).save(folder / "model")
            least = threshold(base, per_s, UNTIMED_S + options.seconds, options.one_in)
            settings = base.model_copy(update={"alert_threshold": least})
            for output in options.outputs or ["alerts", "scores"]:
                compare(settings, output, per_s, options)


if __name__ == "__main__":
    main()
