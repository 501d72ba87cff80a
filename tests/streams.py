"""Small streams for tests: written by hand, drawn at random, or simulated."""

import math
from typing import NamedTuple

import numpy as np
import torch
from hypothesis import strategies as st

from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions, Window, keys_of
from eddywatch.stream.typologies.registry import built_in

CPU = torch.device("cpu")
FIRST = 20_000  # a day in 2024


class Row(NamedTuple):
    id: str
    src: str
    dst: str
    ts_us: int
    amount: float = math.nan
    label: int = -1
    currency: str | None = None
    failed: bool = False


def window_of(index, rows, **options):
    *columns, currency, failed = map(list, zip(*rows, strict=True) if rows else [[]] * 8)
    optional = {"currency": currency, "failed": failed}
    optional = {name: values for name, values in optional.items() if any(values)}
    return Window(index, Transactions.of(*columns, **optional), **options)


def day(number, *payments, **options):
    """`day(0, "A>B 950", "B>C")`: the payments come about an hour apart, in this order."""
    rows = []
    for hour, payment in enumerate(payments):
        ends, _, amount = payment.partition(" ")
        ts_us = (FIRST + number) * DAY_US + hour * min(HOUR_US, DAY_US // len(payments)) * 99 // 100
        rows.append(Row(f"{number}.{hour}", *ends.split(">"), ts_us, float(amount or "nan")))
    return window_of(FIRST + number, rows, **options)


class Graph:
    """A store and the live graph that it feeds, with no arrival pass."""

    def __init__(self, device=CPU, memory=None, window_us=DAY_US):
        self.store, self.live = GraphStore(window_us, memory), LiveGraph(window_us, device)

    def advance(self, window):
        """The next snapshot, with any `store.labels` that have matured by it."""
        return self.live.advance(self.store.push(window))

    def state(self):
        parts = {"labels": self.store.labels.state(), "live": self.live.state()}
        return parts | {"store": self.store.begin_state()()}

    def restore(self, state):
        self.store.labels.restore(state["labels"])
        self.store.restore(state["store"])
        self.live.restore(state["live"])


def snapshots(windows, device=CPU, memory=None):
    return [*map(Graph(device, memory).advance, windows)]


def transactions_of(rows):
    return window_of(0, rows).transactions


def arrive(store, transactions):
    """Takes these into the store as they come, and gives one batch of them."""
    batches = []
    for piece in store.split(transactions):
        batches.append(store.add(piece))
        store.hold(piece, batches[-1])
    return Batch.join(batches, store.log, store.spans.horizon_us)


def named(snapshot, names):
    """The node of each of these accounts that is live, by its name."""
    nodes = {key: node for node, key in enumerate(snapshot.keys.tolist())}
    keys = zip(names, keys_of([*names]).tolist(), strict=True)
    return {name: nodes[key] for name, key in keys if key in nodes}


def random_days(seed, gaps, sizes, accounts=12, amounts=True):
    """Lists of rows by window index. Account 0 is a hub, and some rows repeat a pair or are
    self-transfers. A quarter of the accounts are replaced as time goes on."""
    random, days, index = np.random.default_rng(seed), {}, FIRST
    for gap, size in zip(gaps, sizes, strict=False):
        index += gap
        ends = (accounts * random.random((size, 2)) ** 2).astype(int)
        ends += (ends >= 0.75 * accounts) * (index - FIRST) // 4
        times = np.sort(random.choice(DAY_US, size, replace=False)) + index * DAY_US
        sums = random.lognormal(4, 1, size) * random.choice([1, 1, 1, 1, 0, -1, np.nan], size)
        days[index] = [
            Row(
                f"{index}.{n}", f"a{src}", f"a{dst}", int(ts_us), amount, int(random.random() < 0.1)
            )
            for n, ((src, dst), ts_us, amount) in enumerate(
                zip(ends, times, sums if amounts else sums * np.nan, strict=True)
            )
        ]
    return days


streams = st.builds(
    random_days,
    st.integers(0, 2**32),
    st.lists(st.sampled_from([1, 1, 1, 1, 1, 2, 6, 9, 10, 21, 30]), min_size=3, max_size=16),
    st.lists(st.sampled_from([0, 1, 2, 5, 12, 25]), min_size=16, max_size=16),
)


LAUNDERING = ("chain", "cycle", "fan_in", "fan_out", "scatter_gather", "structuring")
"""The kinds of scheme that a pattern can name."""


def town(seed, kinds=LAUNDERING, **settings):
    """A simulated town's labelled daily windows, and each transaction's scheme by its id."""
    windows, schemes, library = [], {}, built_in()
    typologies = {name: library[name] for name in kinds}
    for each in simulate(SimulationSettings(**settings), seed, typologies=typologies):
        windows.append(Window(int(each.transactions["ts_us"][0]) // DAY_US, each.transactions))
        schemes |= zip(each.transactions["id"], each.scheme.tolist(), strict=True)
    return windows, schemes
