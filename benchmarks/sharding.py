"""Several workers against one: the real service on a real broker, with one thread a worker.

python -m benchmarks.sharding
"""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import measurements, workload
from benchmarks.measurements import SETTLING
from benchmarks.service_process import Running, until_killed
from benchmarks.speed import apart
from benchmarks.tables import header, row
from benchmarks.through_kafka import cluster
from benchmarks.workload import SIZES
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.tuning import tune_process

TURNS, WINDOWS_A_TURN, LAST_WINDOWS = 6, 2, 3


@dataclass
class Runner:
    """A service that works only during its turns. A machine's speed drifts, so two that are to be
    compared take many short turns at one backlog."""

    service: Running
    windows: float = 0
    seconds: float = 0

    def turn(self, windows: int) -> None:
        self.service.thaw()
        start_s = time.perf_counter()
        self.service.until(lambda: self.service.total("windows_total") >= windows, 0.2)
        self.windows = self.service.total("windows_total")
        self.seconds += time.perf_counter() - start_s
        self.service.freeze()


def compare(settings: Settings, size: str) -> None:
    backlog = SETTLING + TURNS * WINDOWS_A_TURN + 2
    _publish(settings, size, 0, backlog)
    with ExitStack() as stack:
        one, two = runners = [
            Runner(stack.enter_context(_service(settings, name, workers)))
            for name, workers in (("one", 1), ("several", 2))
        ]
        _take_turns(runners, range(WINDOWS_A_TURN, SETTLING + 1, WINDOWS_A_TURN))
        settled = [replace(each) for each in runners]
        _take_turns(runners, range(SETTLING + WINDOWS_A_TURN, backlog - 1, WINDOWS_A_TURN))
        alone, together = (
            (each.windows - then.windows) * SIZES[size].per_window / (each.seconds - then.seconds)
            for each, then in zip(runners, settled, strict=True)
        )
        header("One worker, transactions a second", "Two workers", "Ratio")
        row(f"{alone:,.0f}", f"{together:,.0f}", f"{together / alone:.2f}")

        print("\nThe largest worker's state and memory, and what all send for each transaction\n")
        header("Workers", "State, MB", "Resident memory, MB", "Bytes exchanged")
        for name, workers, each in ("one", 1, one), ("several", 2, two):
            each.turn(backlog)
            _weigh(settings, name, workers, each.service)
    _publish(settings, size, backlog, LAST_WINDOWS)
    with _service(settings, "several", 4) as service:  # from the two workers' checkpoint
        Runner(service).turn(LAST_WINDOWS)
        _weigh(settings, "several", 4, service)


def _take_turns(runners: list[Runner], goals: range) -> None:
    for number, windows in enumerate(goals):
        for each in runners if number % 2 else runners[::-1]:
            each.turn(windows)


@contextmanager
def _service(settings: Settings, name: str, workers: int) -> Iterator[Running]:
    settings = settings.model_copy(update={"name": name, "workers": workers})
    with until_killed(settings, settings.state_dir / "log") as service:
        service.until(service.has_started)
        service.freeze()
        try:
            yield service
        finally:
            service.thaw()


def _publish(settings: Settings, size: str, start: int, count: int) -> None:
    with Publisher(settings) as publisher:
        for window in workload.windows(size, count, start):
            publisher.send(window.transactions)


def _weigh(settings: Settings, name: str, workers: int, service: Running) -> None:
    """Stops the service. A worker's state is its file in the checkpoint that this writes."""
    service.thaw()
    sent = service.total("exchanged_bytes_total") / service.total("records_total")
    resident = max(service.samples("process_resident_memory_bytes"))
    service.stop()
    (folder,) = settings.state_dir.glob(f"{name}-*")
    newest = max(folder.glob("*.checkpoint")).stem
    state = max(each.stat().st_size for each in folder.glob(f"{newest}.*"))
    row(str(workers), f"{state / 2**20:,.0f}", f"{resident / 2**20:,.0f}", f"{sent:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="medium")
    size = parser.parse_args().size
    tune_process()  # for the environment that the other processes inherit
    with TemporaryDirectory() as folder:
        apart(measurements.cold_start, Path(folder), "cpu")
        os.environ["OMP_NUM_THREADS"] = "1"
        with cluster(Path(folder), "cpu", read_ahead=False, checkpoint_interval="1d") as settings:
            compare(settings, size)


if __name__ == "__main__":
    main()
