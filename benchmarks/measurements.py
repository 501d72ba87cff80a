"""Single timings on the speed workload. `speed` runs each in a process of its own."""

import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import torch

from benchmarks import commands, workload
from benchmarks.workload import SIZES, WINDOW_US, Size
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.dyngcn import ReceptiveField
from eddywatch.models.model import Model
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.state import pack
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.transactions import Transactions, Window, keys_of

SETTLING, TIMED = 20, 10
"""The windows before the timing starts, and those whose median is taken."""

Figures = dict[str, float]


class Stopwatch:
    def __init__(self, device: str) -> None:
        self.laps_ms: dict[str, list[float]] = defaultdict(list)
        self._settle = torch.cuda.synchronize if device == "cuda" else int

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        self._settle()
        start = time.perf_counter()
        yield
        self._settle()
        self.laps_ms[stage].append(1000 * (time.perf_counter() - start))

    @contextmanager
    def adding_up(self, name: str) -> Iterator[None]:
        """Times a block, in which all the laps of each stage count as one."""
        before = {stage: len(laps) for stage, laps in self.laps_ms.items()}
        with self(name):
            yield
        for stage, laps in self.laps_ms.items():
            laps[before.get(stage, 0) :] = [sum(laps[before.get(stage, 0) :])]

    def medians(self, last: int = TIMED) -> Figures:
        return {stage: median(laps[-last:]) for stage, laps in self.laps_ms.items()}


def cold_start(model: Path, device: str) -> Figures:
    """Trains the model that the other measurements use."""
    watch = Stopwatch(device)
    engine = Engine(EngineSettings(device=device), WINDOW_US, None, timer=watch)
    for window in workload.windows("small", SETTLING):
        engine.push(window)
    engine.model.save(model)
    return {"train_s": watch.medians()["train"] / 1000}


@torch.no_grad()
def dyngcn_step(model: Path, device: str, size: str) -> Figures:
    """Ours is timed with all that it needs and the plain one does not: the new S, and the field."""
    from benchmarks.plain import PlainDynGCN

    torch.backends.cudnn.allow_tf32 = False  # the same precision on both sides
    ensemble, _, _ = Model.load(model).on(torch.device(device))
    network, watch = ensemble.detectors["dyngcn"].network, Stopwatch(device)
    keys = torch.from_numpy(np.sort(keys_of([f"a{n}" for n in range(SIZES[size].accounts)])))
    graph, plain = LiveGraph(WINDOW_US, torch.device(device)), PlainDynGCN(network, keys.to(device))
    store, gru_state, error = GraphStore(WINDOW_US), network.start(), 0.0
    for number, window in enumerate(workload.windows(size, SETTLING + TIMED)):
        snapshot, second = graph.advance(store.push(window)), gru_state.second
        with watch("incremental_ms"):
            snapshot.graph.propagate(snapshot.features)
            logits, gru_state = network(ReceptiveField.of(snapshot), gru_state)
        plain.take(snapshot)
        if number >= SETTLING:
            with watch("plain_ms"):
                expected = plain.step(second)
            error = max(error, float((logits - expected).abs().max()))
    return watch.medians() | {"largest_difference": error}


def engine_steps(
    model: Path, device: str, size: str, count: int = SETTLING + TIMED, dormant: int = 0
) -> Figures:
    """Each stage's time over the last windows, and the whole step's and the memory around window 30
    and at the end. `dormant` accounts appear once, before the first window."""
    watch, resident_mb, process = Stopwatch(device), [], psutil.Process()
    idle_mb = process.memory_info().rss / 2**20
    engine = Engine(EngineSettings(device=device), WINDOW_US, Model.load(model), timer=watch)
    if dormant:
        for window in workload.windows(Size(10**15, dormant // 20), 10, start=1000):
            engine.prime(Window(window.index - 1011, window.transactions))
    for window in workload.windows(size, count):
        with watch.adding_up("step"):
            engine.push(window)
        resident_mb.append(process.memory_info().rss / 2**20)
    around_30 = slice(SETTLING, SETTLING + 2 * TIMED)
    return watch.medians() | {
        "early_ms": median(watch.laps_ms["step"][around_30]),
        "late_ms": median(watch.laps_ms["step"][-2 * TIMED :]),
        "early_mb": median(resident_mb[around_30]),
        "late_mb": median(resident_mb[-2 * TIMED :]),
        "idle_mb": idle_mb,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
        "gpu_peak_mb": torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else 0,
    }


def one_more(model: Path, device: str, size: str) -> Figures:
    """The arrival pass alone, for each transaction, by the size of its batch."""
    engine, found = Engine(EngineSettings(device=device), WINDOW_US, Model.load(model)), {}
    for window in workload.windows(size, SETTLING):
        engine.push(window)
    later = workload.windows(size, TIMED, start=SETTLING)
    table, start = pa.concat_tables([each.transactions.table for each in later]), 0
    for batch, count in (1, 2000), (100, 200), (10_000, 7):
        watch = Stopwatch("cpu")
        for _ in range(count):
            transactions, start = Transactions(table[start : start + batch]), start + batch
            with watch("ms"):
                engine.score(transactions)
        found[f"{batch:,}"] = 1000 * watch.medians(count)["ms"] / batch
    return found


def equal_payments(model: Path, device: str, count: int = 50_000) -> Figures:
    """One window of ordinary transactions, then the same times among 200 accounts."""
    watch, (window,) = Stopwatch(device), workload.windows(Size(1_000_000, count), 1)
    src, dst = np.random.default_rng(0).integers(200, size=(2, count)).astype(str).tolist()
    ordinary, ts_us = window.transactions, window.transactions["ts_us"]
    shapes = {
        "Warming": ordinary,
        "Ordinary": ordinary,
        "Equal, among 200 accounts": Transactions.of(ordinary["id"], src, dst, ts_us, 9500.0),
        "The same without amounts": Transactions.of(ordinary["id"], src, dst, ts_us),
    }
    for name, transactions in shapes.items():
        engine = Engine(EngineSettings(device=device), WINDOW_US, Model.load(model))
        with watch(name):
            engine.push(Window(window.index, transactions))
    del watch.laps_ms["Warming"]
    return watch.medians()


def one_hub(model: Path, device: str, count: int = 1_000_000) -> Figures:
    """One window of ordinary transactions, then the same with one account at an end of each."""
    watch, (window,) = Stopwatch(device), workload.windows(Size(10**8, count), 1)
    every_other = np.arange(count) % 2 == 0
    shapes = {
        "Warming": {},
        "Ordinary": {},
        "All to one account": {"dst": True},
        "All from it": {"src": True},
        "Half to it, half from it": {"dst": every_other, "src": ~every_other},
    }
    for name, shape in shapes.items():
        ends = {end: np.where(at, "hub", window.transactions[end]) for end, at in shape.items()}
        keys = {f"{end}_key": keys_of(names) for end, names in ends.items()}
        shaped = Window(window.index, window.transactions.with_columns(**ends, **keys))
        engine = Engine(EngineSettings(device=device), WINDOW_US, Model.load(model))
        with watch(name):
            engine.push(shaped)
    del watch.laps_ms["Warming"]
    return watch.medians()


def soak(model: Path, device: str, count: int = 2000) -> Figures:
    """The small size with 2,000 accounts replaced each window: memory by tenths, and what for."""
    engine, resident_mb = Engine(EngineSettings(device=device), WINDOW_US, Model.load(model)), []
    for window in workload.windows("small", count, drift=2000):
        (result,) = engine.push(window)
        resident_mb.append(psutil.Process().memory_info().rss / 2**20)
    state = engine.state()
    store, graph = state["store"], state["runner"]["graph"]
    (scorer,) = state["runner"]["scorers"].values()
    own = scorer["ensemble"]["baselines"]["own"]
    accounts = {"store": store["accounts"], "graph": graph["accounts"]}
    parts = {
        "remembered account": (accounts, len(graph["accounts"]["keys"])),
        "account touched in the last 40 windows": (own, len(own["keys"])),
        "live account": ({"frames": graph["frames"]}, result.live_accounts),
        "remembered pair": (store["pairs"], len(store["pairs"]["rows"])),
        "transaction within the horizon": (store["log"], len(store["log"]["edges"])),
        "live edge": (graph["edges"], result.live_edges),
    }
    tenths = enumerate(np.array_split(resident_mb, 10), 1)
    return {f"MB in tenth {number}": float(np.median(part)) for number, part in tenths} | {
        f"Bytes for each {name}": len(pack(part)) / count for name, (part, count) in parts.items()
    }


def file_rate(model: Path, device: str, count: int = 100) -> Figures:
    """`eddywatch replay` on a CSV file. What it takes on one window, its start-up, is taken off."""
    seconds = {}
    for windows in 2, 1, count + 1:  # the first run may compile
        path = model / f"{windows}.csv"
        pyarrow.csv.write_csv(workload.table("small", windows), path)
        seconds[windows] = commands.run("replay", path, "--model", model, "--device", device)
    return {
        "per_s": count * SIZES["small"].per_window / (seconds[count + 1] - seconds[1]),
        "start_s": seconds[1],
    }


def snapml_rate() -> Figures:
    """Its features alone, from numbers that are already in memory."""
    from snapml import GraphFeaturePreprocessor

    reach_s, watch = 10 * WINDOW_US // 10**6, Stopwatch("cpu")
    shapes = ("fan", "degree", "scatter-gather", "temp-cycle")
    features = GraphFeaturePreprocessor()
    features.set_params(
        {"num_threads": torch.get_num_threads(), "time_window": reach_s, "lc-cycle": False}
        | {"vertex_stats": True, "vertex_stats_cols": [3, 4], "vertex_stats_tw": reach_s}
        | dict.fromkeys(shapes, True)
        | {f"{shape}_tw": reach_s for shape in shapes}
    )
    for window in workload.windows("small", SETTLING + TIMED):
        each = window.transactions
        numbers = [[int(name[1:]) for name in each[column]] for column in ("id", "src", "dst")]
        batch = np.column_stack([*numbers, each["ts_us"] // 10**6, each["amount"]])
        with watch("ms"):
            features.transform(batch)
    return {"per_s": 1000 * len(batch) / watch.medians()["ms"]}
