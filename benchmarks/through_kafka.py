"""The small workload through a real broker and the real service, all on this machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import workload
from benchmarks.measurements import SETTLING, Figures
from benchmarks.service_process import until_killed
from benchmarks.workload import SIZES, WINDOW_US
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.follow import follow
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import format_instant
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.watermark import LOOK_AHEAD

PARTITIONS = 4
PER_WINDOW = SIZES["small"].per_window
SLICES = 8
"""A window is sent in so many parts. The first outlasts the grace, so it closes the one before."""


def rate(model: Path, device: str, count: int = 100) -> Figures:
    """Working off a backlog, from `/ready` until the commit of so many windows. The backlog goes on
    for as long as its watermarks look ahead."""
    with cluster(model, device) as settings:
        with Publisher(settings) as publisher:
            for window in workload.windows(
                "small", count + 2 + PARTITIONS * LOOK_AHEAD // PER_WINDOW
            ):
                publisher.send(window.transactions)
        with until_killed(settings, settings.state_dir / "log") as service:
            service.until(service.is_ready)
            start_s = time.perf_counter()
            service.until(lambda: service.total("windows_total") >= count, every_s=0.2)
            return {"per_s": count * PER_WINDOW / (time.perf_counter() - start_s)}


def latency(model: Path, device: str, per_s: float, count: int = 100) -> Figures:
    """From sending the records that close a window until a reader has its first committed alert.

    Windows are shortened until their times keep pace with the wall clock, as a live stream's do.
    The workload has no fraud, so a fixed threshold makes sure that windows have alerts.
    """
    window_us, closed_s, alerted_s = round(1000 * PER_WINDOW / per_s) * 1000, {}, {}
    windows = [
        _shortened(each, window_us) for each in workload.windows("small", SETTLING + count + 1)
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        Model(pack(unpack(Model.load(model).data) | {"window_us": window_us})).save(folder)
        grace = f"{window_us // 12_000}ms"
        settings = stack.enter_context(cluster(folder, device, alert_threshold=0.999, grace=grace))
        service = stack.enter_context(until_killed(settings, settings.state_dir / "log"))
        publisher = stack.enter_context(Publisher(settings))
        service.until(service.is_ready)
        done = threading.Event()
        reader = threading.Thread(target=_note_alerts, args=(settings, done, alerted_s))
        reader.start()
        size, due_s = PER_WINDOW // SLICES, time.perf_counter()
        for window in windows:
            for start in range(0, PER_WINDOW, size):
                due_s += size / per_s
                time.sleep(max(due_s - time.perf_counter(), 0))
                start_before = format_instant((window.index - 1) * window_us)
                closed_s.setdefault(start_before, time.perf_counter())
                publisher.send(Transactions(window.transactions.table.slice(start, size)))
        service.until(lambda: service.total("windows_total") >= len(windows) - 1)
        time.sleep(1)
        done.set()
        reader.join()
    timed = [format_instant(each.index * window_us) for each in windows[SETTLING:-1]]
    waits_ms = [1000 * (alerted_s[each] - closed_s[each]) for each in timed if each in alerted_s]
    median_ms, worst_ms = np.percentile(waits_ms, [50, 99])
    return {"median_ms": median_ms, "p99_ms": worst_ms, "windows": len(waits_ms)}


@contextmanager
def cluster(model: Path, device: str, **more: object) -> Iterator[Settings]:
    with local_broker() as address, TemporaryDirectory() as folder:
        settings = Settings(
            bootstrap_servers=address, model=model, state_dir=folder, device=device, **more
        )
        with closing(Admin(settings)) as admin:
            admin.ensure(settings.transactions_topic, {"num_partitions": PARTITIONS})
        yield settings


def _note_alerts(settings: Settings, done: threading.Event, alerted_s: dict[str, float]) -> None:
    for alert in follow(settings, done):
        alerted_s.setdefault(alert["window"]["start"], time.perf_counter())


def _shortened(window: Window, window_us: int) -> Window:
    within_us = window.transactions["ts_us"] % WINDOW_US * window_us // WINDOW_US
    ts_us = window.index * window_us + within_us
    return Window(window.index, window.transactions.with_columns(ts_us=ts_us))
