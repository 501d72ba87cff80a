"""Several workers against one, on the speed workload. Every worker has one thread.

python -m benchmarks.sharding
"""

import argparse
import os
import resource
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
import torch

from benchmarks import measurements, workload
from benchmarks.measurements import SETTLING, TIMED, Figures, Stopwatch
from benchmarks.service_process import until_killed
from benchmarks.speed import apart
from benchmarks.tables import header, row
from benchmarks.through_kafka import cluster
from benchmarks.workload import SIZES, WINDOW_US
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.launcher import Job
from eddywatch.consumers.settings import EngineSettings, Settings
from eddywatch.consumers.shard import Shard
from eddywatch.consumers.tuning import tune_process
from eddywatch.consumers.workers import run_workers
from eddywatch.models.model import Model
from eddywatch.stream.group import Group
from eddywatch.stream.state import pack
from eddywatch.stream.times import HOUR_US
from eddywatch.stream.transactions import Transactions, Window


class Hand:
    """Gives a worker its share of each window, as its partitions would, and weighs its state."""

    def __init__(self, group: Group, shard: Shard, size: str) -> None:
        self._group, self._shard = group, shard
        self._windows: Iterator[Window] = workload.windows(size, SETTLING + TIMED)

    def deal(self) -> Window | None:
        window, group = next(self._windows), self._group
        count = len(window.transactions) // group.size + 1
        share = Transactions(window.transactions.table.slice(group.rank * count, count))
        if not group.rank:
            return replace(window, transactions=share)
        self._shard.stage([replace(window, transactions=share)])
        return None

    def sent_bytes(self) -> int:
        return self._group.sent_bytes

    def weigh(self) -> tuple[int, int]:
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 2**10
        return len(pack(self._shard.state())) if self._group.rank else 0, peak_bytes


def _work(model: Path, size: str, group: Group) -> None:
    torch.set_num_threads(1)
    watch, hand = Stopwatch("cpu"), Hand(group, shard := Shard(torch.device("cpu"), group), size)
    if group.rank:
        group.follow(shard, hand)
        return
    settings = EngineSettings(device="cpu")
    engine = Engine(settings, WINDOW_US, Model.load(model), timer=watch, group=group)
    sent = []
    for _ in range(SETTLING + TIMED):
        window = group.each(hand.deal)[0]
        with watch("step"):
            engine.push(window)
        sent.append(sum(group.each(hand.sent_bytes)))
    states, peaks = zip(*group.each(hand.weigh), strict=True)
    figures = watch.medians() | {
        "sent_bytes": (sent[-1] - sent[-TIMED - 1]) / TIMED / SIZES[size].per_window,
        "state_mb": max(len(pack(engine.state())), *states) / 2**20,
        "peak_mb": max(peaks) / 2**20,
    }
    (model / "figures").write_bytes(orjson.dumps(figures))


def engine_in_group(model: Path, size: str, workers: int) -> Figures:
    run_workers(Job(partial(_work, model, size), workers, "cpu", HOUR_US))
    return orjson.loads((model / "figures").read_bytes())


def service_rate(settings: Settings, size: str, workers: int) -> float:
    """Transactions a second over the last windows of a backlog. Each worker reads for itself."""
    settings, marks = settings.model_copy(update={"workers": workers, "name": f"w{workers}"}), []
    with until_killed(settings, settings.state_dir / "log") as service:
        for windows in SETTLING - TIMED // 2, SETTLING + TIMED:
            service.until(lambda least=windows: service.total("windows_total") >= least, 0.25)
            marks.append((service.total("windows_total"), time.perf_counter()))
        service.stop()
    (first, start_s), (last, end_s) = marks
    return (last - first) * SIZES[size].per_window / (end_s - start_s)


def service(model: Path, size: str) -> None:
    """`run`, from a topic to committed alerts, with no reading process and no checkpoints."""
    with cluster(model, "cpu", read_ahead=False, checkpoint_interval="1d") as settings:
        with Publisher(settings) as publisher:
            for window in workload.windows(size, SETTLING + TIMED + 2):
                publisher.send(window.transactions)
        one, two = (service_rate(settings, size, workers) for workers in (1, 2))
    header("One worker, a second", "Two workers, a second", "Ratio")
    row(f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}")


def engine(model: Path, size: str) -> None:
    """The engine alone. State and memory are the largest worker's."""
    header("Workers", "Window, ms", "Speed", "State, MB", "Share", "Memory, MB", "Bytes sent, each")
    one = apart(engine_in_group, model, size, 1)
    for workers in 1, 2, 4:
        found = one if workers == 1 else engine_in_group(model, size, workers)
        row(
            str(workers),
            f"{found['step']:,.0f}",
            f"{one['step'] / found['step']:.2f}",
            f"{found['state_mb']:,.0f}",
            f"{found['state_mb'] / one['state_mb']:.0%}",
            f"{found['peak_mb']:,.0f}",
            f"{found['sent_bytes']:,.0f}",
        )


SECTIONS = {section.__name__: section for section in (service, engine)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="medium")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    options = parser.parse_args()
    tune_process()  # for the environment that the other processes inherit
    with TemporaryDirectory() as folder:
        apart(measurements.cold_start, Path(folder), "cpu")
        os.environ["OMP_NUM_THREADS"] = "1"
        for name in options.only:
            print(f"\n{SECTIONS[name].__doc__}\n", flush=True)
            SECTIONS[name](Path(folder), options.size)


if __name__ == "__main__":
    main()
