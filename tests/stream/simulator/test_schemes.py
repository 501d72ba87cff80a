"""What the simulator adds to the schemes of the library, which has tests of its own."""

from collections import defaultdict
from importlib.metadata import EntryPoint
from itertools import pairwise

import numpy as np
import pytest

from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.typologies import registry, scheme
from eddywatch.stream.typologies.scene import DAY, Leg

SMALL = SimulationSettings(people=100, days=10, scheme_rate=20)
KINDS = [name.replace("_", "-") for name in scheme.plantable(registry.built_in(), False)]


@pytest.fixture(scope="module")
def schemes(crooked_run):
    """By kind, each scheme's transactions."""
    transactions, names = crooked_run
    planted, names, by_kind = transactions.take(names != ""), names[names != ""], defaultdict(list)
    for name in np.unique(names).tolist():
        by_kind[name.rpartition("-")[0]].append(planted.take(names == name))
    return dict(by_kind)


def planted_with(typology):
    """Each payment that is not in the clean town, with its scheme."""
    clean = simulate(SMALL.model_copy(update={"scheme_rate": 0}))
    for honest, day in zip(clean, simulate(SMALL, typologies={"my_own": typology}), strict=True):
        added = ~np.isin(day.transactions["id_key"], honest.transactions["id_key"])
        rows = day.transactions.take(added).table.to_pylist()
        yield from zip(rows, day.scheme[added].tolist(), strict=True)


def test_every_built_in_kind_is_planted_under_its_name(schemes):
    assert {*schemes} == {*KINDS}
    assert {*schemes} > {"cycle", "chain", "fan-in", "fan-out", "scatter-gather", "structuring"}


def test_installed_typologies_are_not_read(monkeypatch):
    expected = [day.scheme.tolist() for day in simulate(SMALL)]
    broken = [EntryPoint("mine", "nowhere:mine", registry.GROUP)]
    monkeypatch.setattr(registry, "entry_points", lambda group: broken)
    registry.typologies.cache_clear()
    assert [day.scheme.tolist() for day in simulate(SMALL)] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_schemes_use_both_existing_and_new_accounts(crooked_run, schemes, kind):
    honest = crooked_run.transactions.take(crooked_run.scheme == "")
    used = np.unique(
        np.concatenate([[each["src_key"], each["dst_key"]] for each in schemes[kind]], 1)
    )
    existing = np.isin(used, [honest["src_key"], honest["dst_key"]])
    assert existing.mean() > 0.3
    assert kind == "stolen-card" or not existing.all()


def test_schemes_take_from_hours_to_weeks(schemes):
    lengths_us = [np.ptp(each["ts_us"]) for each in schemes["chain"]]
    assert min(lengths_us) < 6 * HOUR_US < 7 * DAY_US < max(lengths_us)


def test_hops_in_one_instant_stay_in_order(monkeypatch):
    def sudden(scene):
        return scene.along(scene.accounts(6), [0] * 5)

    monkeypatch.setattr(scheme, "_EVASIVE_SHARE", 0)
    by_name = defaultdict(list)
    for record, name in planted_with(sudden):
        by_name[name].append(record)
    assert len(by_name) > 10
    for records in by_name.values():
        assert all(before["dst"] == after["src"] for before, after in pairwise(records))


def test_cover_has_no_label_and_no_scheme(monkeypatch):
    def covered(scene):
        payer, payee = scene.accounts(2)
        return [Leg(payer, payee, 0.07, 0, is_cover=True), Leg(payer, payee, 1234.56, DAY)]

    monkeypatch.setattr(scheme, "_EVASIVE_SHARE", 0)
    found = {
        (record["amount"], record["label"], name.rpartition("-")[0])
        for record, name in planted_with(covered)
    }
    assert found == {(0.07, 0, ""), (1234.56, 1, "my-own")}
