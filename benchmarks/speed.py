"""Speed and memory on the speed workload, as ratios within one run.

python -m benchmarks.speed                       every section, on this machine's CPU
python -m benchmarks.speed --device cuda --sizes small medium large --only step stages
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import measurements, through_kafka
from benchmarks.measurements import Figures
from benchmarks.tables import header, row
from benchmarks.workload import SIZES
from eddywatch.consumers.engine import STAGES
from eddywatch.consumers.tuning import tune_process

ROUNDS = 5


def apart(measure: Callable[..., Figures], *arguments: object) -> Figures:
    """In a new process, so that no measurement inherits another's memory."""
    with ProcessPoolExecutor(1, get_context("spawn"), tune_process) as pool:
        return pool.submit(measure, *arguments).result()


def step(model: Path, options: argparse.Namespace) -> None:
    """The DynGCN step. On both sides, glibc keeps freed memory."""
    header("Size", "Incremental, ms", "Plain, ms", "Ratio", "Largest difference")
    for size in options.sizes or ["small"]:
        found = apart(measurements.dyngcn_step, model, options.device, size)
        ours, plain = found["incremental_ms"], found["plain_ms"]
        row(
            size,
            f"{ours:,.1f}",
            f"{plain:,.1f}",
            f"{plain / ours:.1f}",
            f"{found['largest_difference']:.0e}",
        )


def stages(model: Path, options: argparse.Namespace) -> None:
    """A window through the engine, in ms. Memory is the peak beyond an idle process's."""
    shown = [stage for stage in STAGES if stage not in ("trees", "custom", "train")]
    header("Size", *shown, "All", "µs each", "Memory, MB", "kB each", "GPU, MB")
    for size in options.sizes or ["tiny", "small", "medium"]:
        found, count = (
            apart(measurements.engine_steps, model, options.device, size),
            SIZES[size].per_window,
        )
        memory_mb = found["peak_mb"] - found["idle_mb"]
        times = [*(found[stage] for stage in shown), found["step"], 1000 * found["step"] / count]
        memory = (
            f"{memory_mb:,.0f}",
            f"{1024 * memory_mb / count:.1f}",
            f"{found['gpu_peak_mb']:,.0f}",
        )
        row(size, *(f"{each:,.1f}" for each in times), *memory)


def flat(model: Path, options: argparse.Namespace) -> None:
    """Around window 30 and around window 300, at the small size."""
    found = apart(measurements.engine_steps, model, options.device, "small", 310)
    header("", "Window 30", "Window 300", "Ratio")
    for name, unit in ("Time, ms", "ms"), ("Resident memory, MB", "mb"):
        early, late = found[f"early_{unit}"], found[f"late_{unit}"]
        row(name, f"{early:,.0f}", f"{late:,.0f}", f"{late / early:.2f}")


def dormant(model: Path, options: argparse.Namespace) -> None:
    """A window at the small size, with accounts that are remembered but silent."""
    few, many = (
        apart(measurements.engine_steps, model, options.device, "small", 40, count)["late_ms"]
        for count in (100_000, 1_000_000)
    )
    header("100,000 dormant, ms", "1,000,000 dormant, ms", "Ratio")
    row(f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}")


def pipeline(model: Path, options: argparse.Namespace) -> None:
    """Transactions a second at the small size. The paths take turns, since speeds drift."""
    paths = {"Snap ML's features alone": measurements.snapml_rate} if find_spec("snapml") else {}
    paths["`replay`: a CSV file to alerts"] = partial(measurements.file_rate, model, options.device)
    paths["`run`: a topic to committed alerts"] = partial(through_kafka.rate, model, options.device)
    rounds = np.array([[apart(each)["per_s"] for each in paths.values()] for _ in range(ROUNDS)])
    ratios = ["", *(_median_and_range(each, ".2f") for each in (rounds[:, 1:] / rounds[:, :-1]).T)]
    header("Path", "Transactions a second", "Of the row above")
    for name, rates, ratio in zip(paths, rounds.T, ratios, strict=True):
        row(name, _median_and_range(rates, ",.0f"), ratio)


def _median_and_range(values: np.ndarray, style: str) -> str:
    return f"{np.median(values):{style}} ({values.min():{style}} to {values.max():{style}})"


def arrival(model: Path, options: argparse.Namespace) -> None:
    """`Engine.score` after twenty windows, in µs for each transaction."""
    small, medium = (
        apart(measurements.one_more, model, options.device, size) for size in ("small", "medium")
    )
    header("In batches of", "Small", "Medium: ten times the graph", "Ratio")
    for batch, took_us in small.items():
        row(batch, f"{took_us:,.1f}", f"{medium[batch]:,.1f}", f"{medium[batch] / took_us:.2f}")


def dense(model: Path, options: argparse.Namespace) -> None:
    """A window of 50,000 transactions, through both passes."""
    found = apart(measurements.equal_payments, model, options.device)
    header("", "ms", "Ratio")
    for name, time_ms in found.items():
        row(name, f"{time_ms:,.0f}", f"{time_ms / found['Ordinary']:.2f}")


def hub(model: Path, options: argparse.Namespace) -> None:
    """A window of a million transactions."""
    found = apart(measurements.one_hub, model, options.device)
    header("", "ms", "Ratio")
    for name, time_ms in found.items():
        row(name, f"{time_ms:,.0f}", f"{time_ms / found['Ordinary']:.2f}")


def soak(model: Path, options: argparse.Namespace) -> None:
    """Twenty million transactions, with ever-new accounts."""
    header("", "Measured")
    for name, value in apart(measurements.soak, model, options.device).items():
        row(name, f"{value:,.0f}")


SECTIONS = {
    section.__name__: section
    for section in (step, stages, flat, dormant, pipeline, arrival, dense, hub, soak)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, help="for step and stages")
    options = parser.parse_args()
    tune_process()  # for the environment that the other processes inherit
    with TemporaryDirectory() as folder:
        seconds = apart(measurements.cold_start, Path(folder), options.device)["train_s"]
        print(f"A cold start's training at the small size: {seconds:.0f} s", flush=True)
        for name in options.only:
            print(f"\n{SECTIONS[name].__doc__}\n", flush=True)
            SECTIONS[name](Path(folder), options)


if __name__ == "__main__":
    main()
