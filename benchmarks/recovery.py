"""The time and the memory that a restart takes after kill -9, and those that a checkpoint takes.

python -m benchmarks.recovery [--size medium] [--ages 12 36] [--behind 0 1 4]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.service_process import until_killed
from benchmarks.workload import SIZES, WINDOW_US, windows
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.settings import DETECTOR_NAMES, Settings
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.models.training.descent import Descent
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe

TICK_S = 0.001


class Stream:
    def __init__(self, settings: Settings, size: str, folder: Path) -> None:
        self._settings, self._size, self._folder, self._log = settings, size, folder, folder / "log"
        self.age, self.resident_bytes = 0, 0.0

    def grow(self, count: int, *, checkpoint: bool) -> None:
        """Scores that many more windows, and then stops cleanly or is killed."""
        with Publisher(self._settings) as publisher:
            for window in windows(self._size, count, start=self.age):
                publisher.send(window.transactions)
        self.age += count
        with until_killed(self._settings, self._log) as service:
            service.until(lambda: service.is_ready() and service.total("windows_total") >= count)
            (self.resident_bytes,) = service.samples("process_resident_memory_bytes")
            if checkpoint:
                service.stop()

    def restart(self) -> str:
        """The time until it is ready, and its peak memory by then."""
        start_s = time.perf_counter()
        with until_killed(self._settings, self._log) as service:
            service.until(service.is_ready)
            ready_s, peak_bytes = time.perf_counter(), service.peak_bytes()
            service.stop()
        return f"{ready_s - start_s:.1f} s, {peak_bytes / 1e6:,.0f} MB"

    def checkpoint_cost(self) -> str:
        """The copy stops scoring outright. The write does while it holds Python's global lock."""
        [folder] = self._folder.glob(f"{self._settings.name}-*")
        saved, scratch = Checkpoints(folder), Checkpoints(self._folder / "scratch")
        state, model = saved.load(saved.names()[0])
        engine = Engine(self._settings, WINDOW_US, model)
        engine.restore(state["engine"], model)
        ticks_s = [time.perf_counter()]
        state["engine"] = engine.state()
        ticks_s.append(time.perf_counter())
        with ThreadPoolExecutor(1) as background:
            writing = background.submit(scratch.save, "last", state, model)
            while not writing.done():
                time.sleep(TICK_S)
                ticks_s.append(time.perf_counter())
            writing.result()
        copy_s, *gaps_s = (after - before for before, after in pairwise(ticks_s))
        locked_s = sum(gap_s for gap_s in gaps_s if gap_s > 10 * TICK_S)
        megabytes = (scratch.folder / "last.checkpoint").stat().st_size / 1e6
        return f"{megabytes:,.0f} MB | {copy_s + locked_s:.2f} s | {sum(gaps_s):.2f} s"


def _save_model(folder: Path) -> None:
    """Its quality does not matter here, so it trains briefly on the tiny workload."""
    history = list(windows("tiny", 30))
    recipe = Recipe(WINDOW_US, WINDOW_US, DETECTOR_NAMES, descent=Descent(epochs=1))
    train(lambda: history, recipe, Plan.of(lambda: history, use_labels=False)).save(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="medium")
    parser.add_argument("--ages", type=int, nargs="+", default=[12, 36], help="in windows")
    parser.add_argument(
        "--behind", type=int, nargs="+", default=[0, 1, 4], help="windows since the checkpoint"
    )
    parser.add_argument("--device", default="cpu")
    chosen = parser.parse_args()
    restarts = " | ".join(f"Restart, {count} behind" for count in chosen.behind)
    print(f"| Age in windows | Running | Checkpoint | Stall | Write | {restarts} |")
    print("|---" * (5 + len(chosen.behind)) + "|")
    with local_broker() as address, TemporaryDirectory() as name:
        _save_model(Path(name, "model"))
        settings = Settings(
            bootstrap_servers=address,
            model=Path(name, "model"),
            state_dir=name,
            device=chosen.device,
            checkpoint_interval="1d",
            idle_timeout="500ms",
        )
        stream = Stream(settings, chosen.size, Path(name))
        for age in sorted(chosen.ages):
            stream.grow(max(age - stream.age, 1), checkpoint=True)
            cells = [
                str(stream.age),
                f"{stream.resident_bytes / 1e6:,.0f} MB",
                stream.checkpoint_cost(),
            ]
            for count in chosen.behind:
                if count:
                    stream.grow(count, checkpoint=False)
                cells.append(stream.restart())
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
