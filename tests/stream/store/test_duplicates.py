import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.duplicates import SeenPayments


def keys(now_us, count=50):
    return np.random.default_rng(now_us).integers(-(2**63), 2**63 - 1, count)


def filled(until_us, memory_us, capacity=10**6, count=50):
    seen = SeenPayments(capacity)
    for now_us in range(until_us):
        seen.expire(now_us, memory_us)
        seen.add(keys(now_us, count), now_us)
    return seen


def remembered(seen, until_us):
    return [now_us for now_us in range(until_us) if not seen.novel(keys(now_us)).any()]


@given(st.lists(st.lists(st.integers(-40, 40) | st.sampled_from([-(2**63), 2**63 - 1]))))
def test_only_the_first_of_each_key_is_new(batches):
    seen, reference = SeenPayments(1000), set()
    for now_us, batch in enumerate(batches):
        expected = [key not in reference | {*batch[:at]} for at, key in enumerate(batch)]
        is_novel = seen.novel(given := np.array(batch, np.int64))
        assert is_novel.tolist() == expected
        seen.add(given[is_novel], now_us)
        seen.expire(now_us, len(batches) + 1)
        reference |= {*batch}


@pytest.mark.parametrize("memory_us", [10, 100, 333])
def test_a_key_is_kept_for_its_memory_and_at_most_an_eighth_longer(memory_us):
    seen = filled(500, memory_us)
    kept = remembered(seen, 500)
    assert kept == list(range(kept[0], 500))
    assert memory_us <= len(kept) <= memory_us + memory_us // 8 + 1
    assert seen.novel(keys(500, 10_000)).all()
    assert seen.shortfall_us == 0


def test_a_late_payment_is_remembered_from_when_it_came():
    seen = filled(200, 80)
    seen.add(late := keys(1000), 0)
    seen.expire(260, 80)
    assert not seen.novel(late).any()


def test_the_capacity_cuts_the_memory_short_and_it_says_by_how_much():
    seen = filled(200, 100, capacity=1000)
    shortfall_us, kept = seen.shortfall_us, remembered(seen, 200)
    assert kept == list(range(kept[0], 200))
    assert 1000 * 7 / 8 < 50 * len(kept) <= 1000 * 9 / 8 + 50
    assert shortfall_us == pytest.approx(100 - len(kept), abs=3)


def test_the_shortfall_ends_when_the_traffic_falls():
    seen = filled(200, 100, capacity=1000)
    for now_us in range(200, 400):
        seen.expire(now_us, 100)
        seen.add(keys(now_us, 2), now_us)
    assert seen.shortfall_us == 0


def test_a_key_is_saved_in_eight_bytes_and_later_keys_do_not_change_a_state():
    seen, restored = filled(50, 100, count=1000), SeenPayments(10**6)
    state = seen.state()
    seen.add(keys(50, 10_000), 50)
    restored.restore(unpack(saved := pack(state)))
    assert len(saved) < 8.1 * 50_000
    assert remembered(restored, 60) == list(range(50))


@pytest.mark.parametrize("spread", [2**10, 2**40, 2**63 - 1])
def test_keys_are_found_however_they_are_spread(spread):
    known, others = np.random.default_rng(0).integers(-spread, spread, (2, 1000))
    seen, asked = SeenPayments(10**6), np.unique([known, others])
    seen.add(np.unique(known), 0)
    np.testing.assert_array_equal(seen.novel(asked), ~np.isin(asked, known))
