"""For how long accounts and pairs are remembered."""

import numpy as np
import pytest

from eddywatch.stream.store.memory import GraphMemory, Spans
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import FIRST, Row, transactions_of

MINUTE_US = 60 * SECOND_US


@pytest.mark.parametrize(
    ("window_us", "spans"),
    [
        (MINUTE_US, Spans(144_000, 57_600, 10 * DAY_US)),
        (HOUR_US, Spans(2400, 960, 10 * DAY_US)),
        (DAY_US, Spans(100, 40, 10 * DAY_US)),
        (7 * DAY_US, Spans(100, 40, 70 * DAY_US)),
    ],
)
def test_by_default_it_is_at_least_100_days_and_40_whatever_the_window(window_us, spans):
    assert GraphMemory().spans(window_us) == spans
    assert GraphMemory(20, 10, HOUR_US, label_wait=30).spans(window_us) == (30, 10, HOUR_US)


def test_it_is_at_least_the_horizon():
    assert GraphMemory(horizon_us=60 * DAY_US).spans(HOUR_US)[:2] == (2400, 1440)


def crowd(store, minutes, each):
    """So many payments a minute, nearly all between pairs that have not dealt before."""
    ids = [*map(str, range(each))]
    template = Transactions.of(ids, ids, ids, 0, 20.0)
    for minute in minutes:
        index, random = FIRST * 1440 + minute, np.random.default_rng(minute)
        keys = random.integers(50_000, size=(2, each)) * 0x9E3779B97F4A7
        paid = template.with_columns(
            ts_us=index * MINUTE_US + np.arange(each),
            id_key=random.integers(2**63, size=each),
            src_key=keys[0],
            dst_key=keys[1],
        )
        store.push(Window(index, paid))


def rent(store, minute):
    """Whether it is taken for a first contact, and the tenant's age in minutes."""
    index = FIRST * 1440 + minute
    row = Row(f"rent {minute}", "tenant", "landlord", index * MINUTE_US, 900.0)
    batch = store.push(Window(index, transactions_of([row]))).batch
    return bool(batch.log.edges["stranger"][-1]), batch.features["sender"]["age_s"][0] / 60


def test_at_ten_thousand_a_minute_a_pair_is_still_known_after_an_hour_and_after_34_days():
    store, month = GraphStore(MINUTE_US), 34 * 1440
    assert rent(store, 0) == (True, 0)
    crowd(store, range(1, 61), 10_000)
    assert rent(store, 61) == (False, 61)
    crowd(store, range(month + 50, month + 60), 10_000)
    assert rent(store, month + 61) == (False, month + 61)
    assert not any(store.shortfall_us.values())


@pytest.mark.parametrize(("days", "is_first_contact"), [(31, False), (40, False), (41, True)])
def test_a_monthly_payment_is_no_first_contact_while_others_come_and_go(
    monkeypatch, days, is_first_contact
):
    monkeypatch.setattr("eddywatch.stream.store.store.BLOCK", 64)
    monkeypatch.setattr("eddywatch.stream.store.store._CLOCK_EDGES", 64)
    store = GraphStore(MINUTE_US)
    for month in range(3):
        start = month * days * 1440
        assert rent(store, start)[0] == (is_first_contact or not month)
        crowd(store, range(start + 1, start + days * 1440, 1440), 100)


def test_the_capacity_cuts_it_short_and_says_by_how_much():
    store = GraphStore(MINUTE_US, capacity=200)
    rent(store, 0)
    crowd(store, range(1, 60), 50)
    assert rent(store, 60) == (True, 0)
    for name, days, minutes in ("accounts", 100, 200 / 100), ("pairs", 40, 1000 / 50):
        kept = (days * DAY_US - store.shortfall_us[name]) / MINUTE_US
        assert 0 <= kept <= 3 * minutes
