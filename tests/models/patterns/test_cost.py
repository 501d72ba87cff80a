"""A transaction's cost, counted in edges read, is bounded whatever the graph's shape."""

import numpy as np
import pytest

from eddywatch.stream.store import sizes, trails
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, MINUTE_US, SECOND_US
from eddywatch.stream.transactions import Transactions
from tests.models.patterns.built_in import PATTERNS
from tests.models.patterns.interpreted import interpreted, search
from tests.streams import FIRST, arrive

COUNT, MEASURED = 50_000, 20
MOST_READS = 1_500
"""Most are of the latest few hundred edges, from which the commonness of an amount is judged."""


class Counted:
    """The log's edges, which note how often one is read."""

    def __init__(self, edges):
        self.edges, self.itemsize, self.reads = edges.copy().view(np.recarray), edges.itemsize, 0

    def __len__(self):
        return len(self.edges)

    def __getitem__(self, at):
        self.reads += 1
        return self.edges[at]


def mean_reads(src, dst, amount, pause_us):
    """For each of the last transactions, by trails and all the patterns."""
    names = ([str(each) for each in column] for column in (range(COUNT), src, dst))
    times = FIRST * DAY_US + np.arange(COUNT) * pause_us
    batch = arrive(GraphStore(DAY_US), Transactions.of(*names, times, amount))
    last = batch.take(np.arange(COUNT - MEASURED, COUNT))
    edges, first = Counted(batch.log.edges), int(last.positions[0])
    with interpreted():
        for kind in PATTERNS:
            search(kind, last, edges)
        sizes.record_sizes(edges, first, batch.horizon_us)
        trails.record_trails(edges, first, batch.horizon_us, last.features.view(np.recarray))
    return edges.reads / MEASURED


@pytest.mark.parametrize("amount", [100.0, 9500.0, np.nan])
@pytest.mark.parametrize("pause_us", [SECOND_US, 2 * MINUTE_US, 5 * MINUTE_US])
def test_equal_payments_among_a_few_accounts(amount, pause_us):
    src, dst = np.random.default_rng(0).integers(200, size=(2, COUNT))
    assert 0 < mean_reads(src, dst, amount, pause_us) < MOST_READS


@pytest.mark.parametrize("amount", [9500.0, np.nan])
@pytest.mark.parametrize("share_paid", [0, 0.5, 1])
def test_one_hub(amount, share_paid):
    others, pays = np.arange(1, COUNT + 1), np.random.default_rng(0).random(COUNT) < share_paid
    assert 0 < mean_reads(others * ~pays, others * pays, amount, SECOND_US) < MOST_READS


def test_large_payments_after_a_flood_of_dust():
    others, is_dust = np.arange(1, COUNT + 1), np.arange(COUNT) < COUNT - MEASURED
    amounts = np.where(is_dust, np.geomspace(100, 0.01, COUNT), 1e6)
    assert 0 < mean_reads(others * is_dust, others * ~is_dust, amounts, SECOND_US) < MOST_READS
