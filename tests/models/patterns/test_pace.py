"""Streams that are young, quick or dense."""

import numpy as np
import pytest

from eddywatch.stream.store.memory import DEFAULT_HORIZON_US, GraphMemory
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from tests.models.patterns.built_in import scores
from tests.models.patterns.town import STRONG, background, store_of_one_window
from tests.streams import FIRST, Row, arrive, transactions_of

START_US = FIRST * DAY_US


def among_friends(count, span_us, people):
    """Each pays the same three others again and again."""
    random = np.random.default_rng(0)
    friends, senders = (
        random.integers(people, size=(people, 3)),
        random.integers(people, size=count),
    )
    receivers = friends[senders, random.integers(3, size=count)]
    times = np.sort(random.integers(span_us, size=count)) + START_US
    columns = senders, receivers, times.tolist(), random.lognormal(3.5, 0.8, count)
    return [
        Row(str(n), f"p{src}", f"p{dst}", ts_us, amount)
        for n, (src, dst, ts_us, amount) in enumerate(zip(*columns, strict=True))
    ]


def fan(kind, start_us, gap_us):
    ends = [(f"v{n}", "hub") if kind == "fan_in" else ("hub", f"v{n}") for n in range(14)]
    return [
        Row(f"x{n}", *each, start_us + n * gap_us, 400.0 + 31 * n) for n, each in enumerate(ends)
    ]


def test_regular_payments_seldom_add_up_to_a_trail():
    rows = among_friends(20_000, 20 * DAY_US, people=200)
    found = scores(arrive(store_of_one_window(), transactions_of(rows)))
    assert max((each > STRONG).mean() for each in found.values()) < 0.01


@pytest.mark.parametrize("kind", ["fan_in", "fan_out"])
@pytest.mark.parametrize("hours", [5, 20, 44])
def test_a_brief_fan_is_found_in_a_stream_s_first_days(kind, hours):
    rows = among_friends(3000, hours * HOUR_US, people=600)
    rows += fan(kind, START_US + hours * HOUR_US, 15 * SECOND_US)
    evidence = scores(arrive(store_of_one_window(), transactions_of(rows)))[kind]
    assert evidence[:-14].max() < STRONG < evidence[-1]


def test_a_stream_that_is_sped_up_with_its_horizon_has_the_same_evidence():
    rows = sorted((row for day in range(12) for row in background(day)), key=lambda row: row.ts_us)
    rows += fan("fan_in", START_US + 12 * DAY_US, HOUR_US // 3)
    quick = [row._replace(ts_us=START_US + (row.ts_us - START_US) // 100) for row in rows]
    store = GraphStore(1000 * DAY_US, GraphMemory(horizon_us=DEFAULT_HORIZON_US // 100))
    expected = scores(arrive(store_of_one_window(), transactions_of(rows)))
    assert expected["fan_in"][-1] > STRONG
    for kind, evidence in scores(arrive(store, transactions_of(quick))).items():
        np.testing.assert_allclose(evidence, expected[kind], atol=0.01)
