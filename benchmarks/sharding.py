"""Several workers against one: the real service on a real broker, with one core a worker.

One process runs its two passes on both cores, and that is what two workers have to beat. It is
also timed on one core, to show what a second machine would add.

python -m benchmarks.sharding
"""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import measurements, workload
from benchmarks.measurements import SETTLING
from benchmarks.service_process import Running, until_killed
from benchmarks.speed import apart
from benchmarks.tables import header, row
from benchmarks.through_kafka import PARTITIONS, cluster
from benchmarks.workload import SIZES
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.tuning import tune_process
from eddywatch.stream.windowing.watermark import LOOK_AHEAD

TIMED, LAST_WINDOWS = 14, 3


@dataclass
class Runner:
    """A service that works only during its turns. A machine's speed drifts, so two that are to be
    compared take turns at one backlog, a window at a time."""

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
    # The backlog goes on for as long as its watermarks look ahead, or the last windows would wait.
    timed_until = SETTLING + 2 * TIMED + 1
    backlog = timed_until + 2 + PARTITIONS * LOOK_AHEAD // SIZES[size].per_window
    _publish(settings, size, 0, backlog)
    with _service(settings, "several", 2) as two, _service(settings, "one", 1) as one:
        runners = [Runner(two), Runner(one)]
        _take_turns(runners, range(1, SETTLING + 1))
        header("One worker has", "Its transactions a second", "Two workers'", "Ratio")
        two.pin()
        _time("both cores", runners, range(SETTLING + 1, timed_until - TIMED), size)
        one.pin()
        _time("one core", runners, range(timed_until - TIMED, timed_until), size)

        print("\nIn MB, for worker 0 and the largest other. Bytes are for each transaction\n")
        header("Workers", "State", "The other's", "Resident", "The other's", "Bytes exchanged")
        two.thaw()
        _weigh(settings, "one", 1, one, backlog)
        _weigh(settings, "several", 2, two, backlog)
    _publish(settings, size, backlog, LAST_WINDOWS)
    with _service(settings, "several", 4) as four:  # from the two workers' checkpoint
        _weigh(settings, "several", 4, four, LAST_WINDOWS)


def _time(name: str, runners: list[Runner], goals: range, size: str) -> None:
    before = [replace(each) for each in runners]
    _take_turns(runners, goals)
    together, alone = (
        (each.windows - then.windows) * SIZES[size].per_window / (each.seconds - then.seconds)
        for each, then in zip(runners, before, strict=True)
    )
    row(name, f"{alone:,.0f}", f"{together:,.0f}", f"{together / alone:.2f}")


def _take_turns(runners: list[Runner], goals: range) -> None:
    for windows in goals:
        for each in runners:
            each.turn(windows)


@contextmanager
def _service(settings: Settings, name: str, workers: int) -> Iterator[Running]:
    settings = settings.model_copy(update={"name": name, "workers": workers})
    with until_killed(settings, settings.state_dir / "log") as service:
        service.until(service.is_ready)
        service.freeze()
        try:
            yield service
        finally:
            service.thaw()


def _publish(settings: Settings, size: str, start: int, count: int) -> None:
    with Publisher(settings) as publisher:
        for window in workload.windows(size, count, start):
            publisher.send(window.transactions)


def _weigh(settings: Settings, name: str, workers: int, service: Running, windows: int) -> None:
    """Stops it after so many windows. A worker's state is its file in the last checkpoint."""
    service.thaw()
    service.until(lambda: service.total("windows_total") >= windows, 0.2)
    sent = service.total("exchanged_bytes_total") / service.total("records_total")
    resident = service.samples("process_resident_memory_bytes")
    service.stop()
    (folder,) = settings.state_dir.glob(f"{name}-*")
    newest = max(folder.glob("*.checkpoint"))
    state = [each.stat().st_size for each in (newest, *folder.glob(f"{newest.stem}.*.part"))]
    sizes = (size for own, *others in (state, resident) for size in (own, max(others, default=0)))
    row(str(workers), *(f"{each / 2**20:,.0f}" for each in sizes), f"{sent:,.0f}")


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
