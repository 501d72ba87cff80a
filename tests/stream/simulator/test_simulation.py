import re
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import DEFAULT_START_US, simulate
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.typologies.registry import built_in


def small(seed=3, start_us=DEFAULT_START_US, **settings):
    settings = {"people": 100, "days": 10, "scheme_rate": 10} | settings
    return simulate(SimulationSettings(**settings), seed, start_us)


def contents(days):
    return [(day.transactions.records(), day.scheme.tolist()) for day in days]


def test_the_defaults_give_the_stated_traffic(default_run):
    transactions, scheme = default_run
    assert 150_000 < len(transactions) < 200_000
    assert 0.004 < transactions["label"].mean() < 0.007
    assert (transactions["label"] == (scheme != "")).all()
    assert len(set(transactions["id"])) == len(transactions)
    assert (transactions["src"] != transactions["dst"]).all()
    assert transactions["amount"].min() > 0


def test_a_seed_repeats_and_a_longer_run_begins_like_a_shorter_one():
    assert contents(small()) == contents(islice(small(days=36_500), 10))
    assert contents(small()) != contents(small(seed=4))


def test_each_day_is_one_utc_day_in_order_of_time():
    days = list(small(start_us=19_000 * DAY_US + 5 * HOUR_US))
    assert len(days) == 10
    for number, day in enumerate(days, 19_000):
        assert set(day.transactions["ts_us"] // DAY_US) == {number}
        assert (np.diff(day.transactions["ts_us"]) >= 0).all()


def test_a_rate_of_zero_leaves_just_the_honest_payments():
    for clean, mixed in zip(small(scheme_rate=0), small(), strict=True):
        assert not clean.transactions["label"].any()
        kept = np.isin(mixed.transactions["id_key"], clean.transactions["id_key"])
        assert clean.transactions.records() == mixed.transactions.take(kept).records()


def test_the_smallest_town_can_hold_every_scheme():
    names = np.concatenate([day.scheme for day in small(people=50, days=90, scheme_rate=20)])
    assert (
        len({name.rpartition("-")[0] for name in names if name}) == len(built_in()) - 1
    )  # no ring


@pytest.mark.parametrize(("column", "form"), [("id", r"T-\w{12}"), ("src", r"A-\w{8}")])
def test_codes_tell_nothing(crooked_run, column, form):
    codes, first = np.unique(crooked_run.transactions[column].astype(str), return_index=True)
    assert all(re.fullmatch(form, code) for code in codes)
    rank = np.arange(len(codes))
    assert abs(np.corrcoef(rank, first)[0, 1]) < 0.05
    assert abs(roc_auc_score(crooked_run.transactions["label"][first], rank) - 0.5) < 0.05


def test_traffic_has_a_daily_and_a_weekly_rhythm(default_run):
    since_monday_us = default_run.transactions["ts_us"] - DEFAULT_START_US
    by_hour = np.bincount(since_monday_us // HOUR_US % 24)
    by_weekday = np.bincount(since_monday_us // DAY_US % 7)
    assert by_hour[12] > 10 * by_hour[3]
    assert by_weekday[4] > 1.5 * by_weekday[6]


def test_amounts_come_with_and_without_cents(default_run):
    transactions, scheme = default_run
    is_whole = transactions["amount"] % 1 == 0
    assert 0.15 < is_whole[scheme == ""].mean() < 0.45
    assert 0.02 < is_whole[scheme != ""].mean() < 0.45


@pytest.mark.parametrize(("module", "heavy"), [("settings", "numpy"), ("simulation", "torch")])
def test_it_loads_nothing_heavier_than_it_needs(module, heavy):
    code = f"import sys, eddywatch.stream.simulator.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
