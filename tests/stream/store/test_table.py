"""`HashTable`, against a dictionary."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.table import HashTable, claim
from eddywatch.stream.times import NEVER

COLUMNS = [("claims", "i8")]

# These share their low 32 bits with their high 32 in every way, so that some buckets are crowded.
keys = st.builds(lambda high, low: high << 32 | low, st.integers(-4, 4), st.integers(0, 4))
steps = st.lists(
    st.tuples(st.lists(keys, max_size=12), st.integers(0, 6), st.integers(1, 12)), max_size=20
)
"""The keys to claim, the time since the last step, and for how long they are to be kept."""


@numba.njit
def _count(table, keys, now_us, until_us):
    counts = np.zeros(len(keys), np.int64)
    for at in range(len(keys)):
        row = claim(table, keys[at], now_us, until_us)
        row.claims += 1
        counts[at] = row.claims
    return counts


def count(table, keys, now_us, until_us):
    """Claims each key, and gives how often its row has now been claimed."""
    table.free_expired_by(now_us)
    with table.open(len(keys)) as arrays:
        return _count(arrays, np.array(keys, np.int64), now_us, until_us).tolist()


def play(table, steps, now_us=0):
    counts = []
    for keys, pause_us, life_us in steps:
        now_us += pause_us
        counts += count(table, keys, now_us, now_us + life_us)
    return counts


def contents(state):
    rows = state["rows"][1:]
    return rows[["key", "expires_us", "claims"]].tolist(), state["books"].tolist()


def size(table):
    return len(table.begin_state()()["rows"]) - 1


@given(steps)
def test_a_key_finds_its_row_until_that_expires(steps):
    now_us, rows, expected = 0, {}, []
    for keys, pause_us, life_us in steps:
        now_us += pause_us
        rows = {key: row for key, row in rows.items() if row[1] > now_us}
        for key in keys:
            claims, until_us = rows.get(key, (0, NEVER))
            rows[key] = claims + 1, max(until_us, now_us + life_us)
            expected.append(claims + 1)
    assert play(HashTable(COLUMNS, 1000), steps) == expected


@given(steps, st.integers(1, 20))
def test_what_a_key_finds_does_not_depend_on_when_the_arrays_grew(steps, capacity):
    singly, roomy = HashTable(COLUMNS, capacity), HashTable(COLUMNS, capacity)
    with roomy.open(1000):
        pass
    one_by_one = [
        step
        for keys, pause_us, life_us in steps
        for step in [([], pause_us, 1), *(([key], 0, life_us) for key in keys)]
    ]
    assert play(singly, one_by_one) == play(roomy, steps)
    assert size(singly) == size(roomy) <= capacity


def test_growth_loses_no_row():
    table, keys = HashTable(COLUMNS, 10**6), np.random.default_rng(0).integers(2**63, size=20_000)
    for some in np.split(keys, 200):
        assert set(count(table, some, 0, 1)) == {1}
    assert set(count(table, keys, 0, 1)) == {2}


def test_new_keys_reuse_the_rows_that_have_expired():
    table = HashTable(COLUMNS, 10**6)
    for now_us in range(300):
        count(table, range(100 * now_us, 100 * now_us + 100), now_us, now_us + 10)
    assert size(table) <= 2 * 1000
    assert set(count(table, range(29_000, 30_000), 299, 300)) == {2}
    assert table.shortfall_us == 0


def test_in_a_full_table_the_row_that_expires_soonest_gives_way_and_it_says_how_early():
    table = HashTable(COLUMNS, 4)
    for key, until_us in enumerate([90, 70, 30, 80]):
        count(table, [key], 0, until_us)
    assert table.shortfall_us == 0
    count(table, [4], 10, 100)
    assert (table.shortfall_us, size(table)) == (20, 4)
    assert count(table, [0, 1, 3, 4], 10, 11) == [2] * 4
    assert count(table, [2], 75, 100) == [1]
    assert table.shortfall_us == 0


def test_keys_in_use_outlast_a_flood_of_others():
    """Rows that were made together lie together, and a sample may then hold no other kind."""
    table, regulars = HashTable(COLUMNS, 500), range(-7, 0)
    for now_us in range(200):
        counts = count(table, regulars, now_us, now_us + 1000)
        count(table, range(50 * now_us, 50 * now_us + 50), now_us, now_us + 1000)
    assert counts == [200] * 7
    assert 950 < table.shortfall_us < 1000


@settings(max_examples=200)
@given(steps, steps, steps, st.sampled_from([3, 10, 1000]))
def test_a_state_is_the_table_as_it_was_although_claims_go_on(first, second, third, capacity):
    """Two copies are under way at once, and the later one is finished first."""
    table, begun = HashTable(COLUMNS, capacity), []
    for now_us, some in (0, first), (60, second):
        play(table, some, now_us)
        begun.append((contents(table.begin_state()()), table.begin_state()))
    play(table, third, 120)
    for expected, finish in reversed(begun):
        assert contents(finish()) == expected


def test_so_it_is_when_another_thread_makes_the_copy():
    table, random = HashTable(COLUMNS, 30_000), np.random.default_rng(0)
    with ThreadPoolExecutor(1) as thread:
        for now_us in range(20):
            expected, copy = contents(table.begin_state()()), thread.submit(table.begin_state())
            for _ in range(20):
                count(table, random.integers(50_000, size=300), now_us, now_us + 8)
            assert contents(copy.result()) == expected


@given(steps, steps, st.sampled_from([3, 10, 1000]))
def test_a_restored_table_goes_on_as_the_saved_one_does(before, after, capacity):
    table, restored = HashTable(COLUMNS, capacity), HashTable(COLUMNS, capacity)
    play(table, before)
    now_us, finish = sum(pause_us for _, pause_us, _ in before), table.begin_state()
    expected = play(table, after, now_us)
    restored.restore(unpack(pack(finish())))
    assert play(restored, after, now_us) == expected
    assert restored.shortfall_us == table.shortfall_us


@pytest.mark.parametrize(("capacity", "rows"), [(5, 50), (80, 80)])
def test_a_restored_table_keeps_its_rows_and_its_own_capacity(capacity, rows):
    table, restored = HashTable(COLUMNS, 50), HashTable(COLUMNS, capacity)
    count(table, range(50), 0, 9)
    restored.restore(table.begin_state()())
    assert set(count(restored, range(50), 0, 9)) == {2}
    count(restored, range(50, 200), 0, 9)
    assert size(restored) == rows


@pytest.mark.parametrize("capacity", [4, 100])
def test_rows_that_are_edited_together_each_get_their_own_values(capacity):
    table, keys = HashTable(COLUMNS, capacity), np.arange(1, 11)
    with table.editing(keys, 100 + keys) as rows:
        rows["claims"] = 10 * keys
    kept = keys[-capacity:]
    assert count(table, kept, 0, 1) == (10 * kept + 1).tolist()
    assert count(table, [99], 0, 1) == [1]
