"""Schemes and their honest look-alikes, planted on day 50 of a quiet town."""

from functools import cache

import numpy as np
import pytest

from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.models.patterns.built_in import KINDS, detections
from tests.streams import CPU, FIRST, Row, window_of

STRONG, WEAK = 7, 4


def background(number):
    random = np.random.default_rng(number)
    people, times = random.integers(400, size=150), random.integers(DAY_US, size=150)
    others = np.where(random.random(150) < 0.8, (people + 1) % 400, random.integers(400, size=150))
    columns = zip(
        people, others, times + (FIRST + number) * DAY_US, random.lognormal(4, 1, 150), strict=True
    )
    return [
        Row(f"{number}.{n}", f"p{a}", f"p{b}", int(t), m) for n, (a, b, t, m) in enumerate(columns)
    ]


@cache
def town():
    graph = LiveGraph(DAY_US, CPU)
    for number in range(20):
        graph.advance(window_of(FIRST + number, background(number)))
    return graph.state()


def evidence(payments, hours_apart=1.0, earlier_on=()):
    """The most that any of the payments has for each kind. They were also made on earlier days."""
    graph = LiveGraph(DAY_US, CPU)
    graph.restore(town())
    planted = {number: [] for number in range(20, 51)}
    for start in (*earlier_on, 50 - int(len(payments) * hours_apart / 24)):
        for n, payment in enumerate(payments):
            ends, _, amount = payment.replace("DAY", str(start)).partition(" ")
            ts_us = (FIRST + start) * DAY_US + int(n * hours_apart * HOUR_US)
            row = Row(f"x{start}.{n}", *ends.split(">"), ts_us, float(amount or "nan"))
            planted[ts_us // DAY_US - FIRST].append(row)
    strongest = np.zeros(len(KINDS))
    for number, rows in planted.items():
        snapshot = graph.advance(window_of(FIRST + number, background(number) + rows))
        if rows and number > max(earlier_on, default=0):
            own = np.isin(snapshot.transactions["id"], [row.id for row in rows])
            found = [float(each.scores[own].max()) for each in detections(snapshot).values()]
            strongest = np.maximum(strongest, found)
    return dict(zip(KINDS, strongest, strict=True))


RING = ["F>D 1000", "D>B 980", "B>C 965", "C>F 950"]
FAN_IN = [f"m{n}>p7 {200 + 37 * n}" for n in range(8)]
PAYROLL = [f"firm>p{7 * n} {2000 + 90 * n}" for n in range(12)]
SHOP = [f"v{n}.DAY>shop {5 + n}" for n in range(60)]
HIGH_RENT = [f"p{9 * n}>p3 {9000 + 100 * n}" for n in range(1, 7)]
RENT = [f"p{9 * n}>p3 {700 + 50 * n}" for n in range(1, 10)]


@pytest.mark.parametrize(
    ("kind", "payments", "hours_apart"),
    [
        ("cycle", RING, 1),
        ("cycle", RING, 40),
        ("cycle", ["F>D", "D>B", "B>C", "C>F"], 1),
        ("cycle", [f"p{10 * n}>p{10 * ((n + 1) % 6)} {500 - 9 * n}" for n in range(6)], 5),
        ("chain", RING[:3], 2),
        ("scatter_gather", ["S>a 500", "S>b 300", "S>c 410", "a>T 490", "b>T 290", "c>T 400"], 3),
        ("fan_in", FAN_IN, 2),
        ("fan_in", FAN_IN, 0.0005),
        ("fan_in", [f"m{n}>mule {50 + n}" for n in range(300)], 0.01),
        ("fan_out", [f"p7>m{n} {200 + 37 * n}" for n in range(8)], 0.0005),
        ("fan_in", [*(f"m{n}>mule 100" for n in range(6)), "mule>boss 590"], 1),
        ("fan_out", [f"p7>m{n} {200 + 37 * n}" for n in range(8)], 2),
        ("fan_out", ["boss>mule 610", *(f"mule>m{n} 100" for n in range(6))], 1),
        ("structuring", ["p5>T 9900", "p5>T 9500", "p5>T 9750", "p5>T 9990"], 10),
    ],
)
def test_a_scheme_has_strong_evidence(kind, payments, hours_apart):
    assert evidence(payments, hours_apart)[kind] > STRONG


@pytest.mark.parametrize(
    ("kind", "payments"),
    [
        ("cycle", RING[::-1]),
        ("cycle", ["F>D 1000", "D>B 30", "B>C 965", "C>F 950"]),
        ("cycle", [f"r{n}>r{(n + 1) % 7} 500" for n in range(7)]),
        ("chain", ["F>D 1000", "D>B 1500", "B>C 1490"]),
        ("structuring", ["p5>T 10000", "p5>T 10500", "p5>T 11000", "p5>T 9000"]),
    ],
)
def test_the_order_of_time_and_the_flow_of_amounts_are_required(kind, payments):
    assert evidence(payments)[kind] == 0


def test_one_accounts_flood_does_not_hide_anothers_structuring():
    def of_the_few(flood):
        graph = LiveGraph(DAY_US, CPU)
        graph.restore(town())
        start_us = (FIRST + 20) * DAY_US
        rows = [Row(f"f{n}", "BIG", f"m{n}", start_us + n, 9000 + n) for n in range(flood)]
        rows += [Row(f"s{n}", "p5", "T", start_us + (n + 1) * HOUR_US, 9900) for n in range(4)]
        snapshot = graph.advance(window_of(FIRST + 20, background(20) + rows))
        found = detections(snapshot)["structuring"].scores
        return float(found[snapshot.transactions["id"] == "s3"])

    assert of_the_few(flood=900) == pytest.approx(of_the_few(flood=0), abs=0.1)


def test_a_ring_slower_than_its_edges_live_is_not_seen():
    assert evidence(RING, hours_apart=24 * 4)["cycle"] == 0


@pytest.mark.parametrize(
    ("payments", "options"),
    [
        pytest.param(PAYROLL, {"hours_apart": 0.0005}, id="a first payroll, in one batch"),
        pytest.param(PAYROLL, {"earlier_on": [20]}, id="a monthly payroll"),
        pytest.param(RENT, {"earlier_on": [20]}, id="a landlord"),
        pytest.param(SHOP, {"hours_apart": 0.1, "earlier_on": range(38, 50)}, id="a busy shop"),
        pytest.param(HIGH_RENT, {"earlier_on": [20]}, id="rents just under the threshold"),
        pytest.param(["p1>p90 50", "p90>p1 50", "p1>p90 20", "p90>p1 20"], {}, id="friends"),
        pytest.param(["p1>dealer 9500"], {}, id="a car"),
    ],
)
def test_ordinary_life_has_little(payments, options):
    assert max(evidence(payments, **options).values()) < WEAK
