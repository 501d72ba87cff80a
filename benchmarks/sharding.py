"""Several workers against one, on the speed workload. Every worker has one thread.

python -m benchmarks.sharding
"""

import resource
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import orjson
import torch

from benchmarks import workload
from benchmarks.measurements import SETTLING, TIMED, Figures, Stopwatch
from benchmarks.workload import SIZES, WINDOW_US
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import EngineSettings
from eddywatch.consumers.shard import Shard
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

    def weigh(self, engine_state: bytes = b"") -> tuple[int, int]:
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
    run_workers(partial(_work, model, size), workers, "cpu", HOUR_US, restarts=0)
    return orjson.loads((model / "figures").read_bytes())
