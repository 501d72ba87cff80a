"""The log of edges: its text, and what the store drops from it."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.edges import LARGEST_AMOUNT
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.pairs import record_pairs
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Window
from tests.streams import FIRST, Row, arrive, day, transactions_of

BLOCK = 32


def numbered(first, count):
    return [Row(f"t{n}", f"é{n}", f"🦈{n}", n, n / 4) for n in range(first, first + count)]


def texts(log):
    return [tuple(row.values()) for row in log.rows(range(log.length))]


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 40)), max_size=40))
def test_each_edge_keeps_its_text_however_the_log_is_extended_sealed_trimmed_and_saved(steps):
    log, earlier = EdgeLog(), []
    for count, seals, kept in steps:
        end, log = log.end + count, log.extended(transactions_of(numbered(log.end, count)), DAY_US)
        wanted = max(end - kept, log.first)
        log = (log.sealed() if seals else log).dropping_before(wanted)
        assert (log.first <= wanted, log.end) == (True, end)
        earlier.append(log)
        log = EdgeLog.restored(unpack(pack(log.state()))) if kept % 5 == 0 else log
    for each in earlier:
        rows = numbered(each.first, each.length)
        assert texts(each) == [(*row[:3], row.amount, row.ts_us) for row in rows]
        assert each.edges["ts_us"].tolist() == [row.ts_us for row in rows]


def test_a_long_log_moves_to_a_new_array_without_a_change_to_any_earlier_log(monkeypatch):
    monkeypatch.setattr("eddywatch.stream.store.records._MOST_GROWTH", 1)
    log, earlier, random = EdgeLog(), [], np.random.default_rng(0)
    for step in range(400):
        rows = numbered(log.end, int(random.choice([1, 30, 900], p=[0.3, 0.6, 0.1])))
        log = log.extended(transactions_of(rows), DAY_US)
        log.edges["peers"][-len(rows) :] = [
            row.ts_us for row in rows
        ]  # as the store completes them
        log = log.sealed().dropping_before(log.end - (9000 if step < 250 else 500))
        earlier.append(log)
    for each in earlier:
        for name in "ts_us", "peers":
            np.testing.assert_array_equal(each.edges[name], np.arange(each.first, each.end))


def test_the_text_has_an_amount_as_it_came_and_the_edge_one_that_can_be_summed():
    rows = [Row(str(amount), "A", "B", 0, amount) for amount in (1e300, -1e300, math.nan)]
    log = EdgeLog().extended(transactions_of(rows), 0)
    np.testing.assert_equal([amount for *_, amount, _ in texts(log)], [1e300, -1e300, math.nan])
    np.testing.assert_equal(log.edges["amount"], [LARGEST_AMOUNT, -LARGEST_AMOUNT, math.nan])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("eddywatch.stream.store.store.BLOCK", BLOCK)
    monkeypatch.setattr("eddywatch.stream.store.store._CLOCK_EDGES", BLOCK)


def run(store, hours, extra=lambda hour: []):
    """Four payments an hour, each between two new accounts, in windows of an hour."""
    for hour in hours:
        index = FIRST * 24 + hour
        rows = [
            Row(f"{hour}.{n}", f"a{hour}.{n}", f"b{hour}.{n}", index * HOUR_US + n, 10.0 + n)
            for n in range(4)
        ]
        store.push(Window(index, transactions_of([*rows, *extra(hour)])))


def ids(store):
    return [id for id, *_ in texts(store.log)]


def hours_in(store):
    return np.ptp(store.log.edges["ts_us"]) / HOUR_US


@pytest.mark.usefixtures("small_blocks")
class TestTrimming:
    @pytest.mark.parametrize(("horizon", "hours"), [(48, 48), (1, 10)])
    def test_it_holds_the_horizon_or_ten_windows_and_little_more(self, horizon, hours):
        store = GraphStore(HOUR_US, GraphMemory(horizon_us=horizon * HOUR_US))
        run(store, range(100))
        for hour in range(100, 120):
            run(store, [hour])
            assert hours <= hours_in(store) <= hours + 3 * BLOCK / 4
        assert not any(store.shortfall_us.values())

    def test_a_trail_outlasts_the_horizon_until_its_last_hop_is_old(self):
        def hop(hour):
            number, ts_us = hour // 30, (FIRST * 24 + hour) * HOUR_US + 9
            ends = f"mule{number}", f"mule{number + 1}"
            row = Row(f"hop{number}", *ends, ts_us, 9000 * 0.99**number)
            return [row] if hour in range(120, 270, 30) else []

        store = GraphStore(HOUR_US, GraphMemory(horizon_us=3 * DAY_US))
        run(store, range(280), hop)
        assert [id for id in ids(store) if "hop" in id] == [f"hop{n}" for n in range(4, 9)]
        run(store, range(280, 350))
        assert not [id for id in ids(store) if "hop" in id]

    def test_the_capacity_cuts_the_horizon_short_and_it_says_by_how_much(self):
        store = GraphStore(HOUR_US, capacity=200)
        run(store, range(300))
        assert 200 <= store.log.length <= 200 + 2 * BLOCK + 4
        missing = store.shortfall_us["transactions"] / HOUR_US
        assert missing == pytest.approx(240 - hours_in(store), abs=2 * BLOCK / 4)

    def test_a_window_that_is_larger_than_the_capacity_keeps_its_edges_until_it_is_cut(self):
        store = GraphStore(HOUR_US, capacity=50)
        rows = numbered(1, 500)
        arrive(store, transactions_of(rows))
        batch = store.cut(0).batch
        assert [row["id"] for row in batch.log.rows(batch.positions)] == [row.id for row in rows]

    @pytest.mark.parametrize("days", [-5000, 5000])
    def test_a_wrong_time_does_not_empty_it(self, monkeypatch, days):
        monkeypatch.setattr("eddywatch.stream.store.store._CLOCK_EDGES", 48)  # a median of three

        def wrong(hour):
            return [Row(f"wrong{hour}", "X", "Y", (FIRST + days) * DAY_US)] * (hour % 11 == 0)

        store = GraphStore(HOUR_US, GraphMemory(horizon_us=2 * DAY_US))
        run(store, range(50), wrong)
        for hour in range(50, 200):
            run(store, [hour], wrong)
            assert f"{hour - 48}.0" in ids(store)

    def test_nor_does_it_keep_the_log_from_being_trimmed(self):
        def wrong(hour):
            return [Row("wrong", "X", "Y", (FIRST + 5000) * DAY_US)] * (hour == 30)

        store = GraphStore(HOUR_US, GraphMemory(horizon_us=DAY_US))
        run(store, range(300), wrong)
        assert "wrong" not in ids(store)
        assert store.log.length <= 4 * 24 + 4 * BLOCK

    @pytest.mark.parametrize(
        ("memory", "capacity"), [(GraphMemory(30, 20, DAY_US), 10**6), (None, 40)]
    )
    def test_the_whole_store_levels_off_with_ever_new_accounts(self, memory, capacity):
        store, sizes = GraphStore(HOUR_US, memory, capacity), []
        for start in range(0, 600, 200):
            run(store, range(start, start + 200))
            sizes.append(len(pack(store.begin_state()())))
        assert sizes[2] < 1.1 * sizes[0]
        shortfalls_us = (each for name, each in store.shortfall_us.items() if name != "profiles")
        assert {each > 0 for each in shortfalls_us} == {memory is None}


def test_a_restored_store_needs_no_loop_compiled_anew():
    store, restored = GraphStore(DAY_US), GraphStore(DAY_US)
    store.push(day(0, "A>B 10"))
    restored.restore(unpack(pack(store.begin_state()())))
    restored.push(day(1, "B>C 10"))
    assert len(record_pairs.signatures) == 1
