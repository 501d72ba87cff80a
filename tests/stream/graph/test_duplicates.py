import numpy as np
import pytest

from eddywatch.stream.graph import duplicates
from eddywatch.stream.store.duplicates import SeenPayments
from eddywatch.stream.state import pack, unpack


def keys(window, count=50):
    return np.random.default_rng(window).integers(-(2**63), 2**63 - 1, count)


def filled(windows, memory, count=50):
    seen = SeenPayments()
    for now in range(windows):
        seen.expire(now)
        seen.add(keys(now, count), now, memory, count)
    return seen


def remembered(seen, windows):
    return [now for now in range(windows) if seen.contains(keys(now)).all()]


@pytest.mark.parametrize("memory", [10, 100, 333])
def test_a_key_is_kept_for_its_memory_and_at_most_an_eighth_longer(memory):
    seen = filled(500, memory)
    kept = remembered(seen, 500)
    assert kept == list(range(kept[0], 500))
    assert memory < len(kept) <= memory + memory // 8 + 1
    assert not seen.contains(keys(500, 10_000)).any()


def test_the_capacity_cuts_the_memory_short_but_never_below_an_edges_life(monkeypatch):
    monkeypatch.setattr(duplicates, "CAPACITY", 1000)
    assert 20 < len(remembered(filled(200, 100), 200)) <= 23
    monkeypatch.setattr(duplicates, "CAPACITY", 1)
    assert len(remembered(filled(200, 100), 200)) == 11


@pytest.mark.parametrize(
    ("memory", "per_window", "shortfall"),
    [(100, 10, 0), (100, 50, 80), (100, 500, 90), (5, 500, 0)],
)
def test_it_says_how_short_the_capacity_cuts_the_memory(monkeypatch, memory, per_window, shortfall):
    monkeypatch.setattr(duplicates, "CAPACITY", 1000)
    assert SeenPayments().add(keys(0), 0, memory, per_window) == shortfall


def test_a_key_is_saved_in_eight_bytes():
    seen, restored = filled(50, 100, count=1000), SeenPayments()
    restored.restore(unpack(saved := pack(seen.state())))
    assert len(saved) < 8.1 * 50_000
    assert remembered(restored, 60) == list(range(50))
