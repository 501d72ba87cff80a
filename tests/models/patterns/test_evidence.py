"""Schemes and their honest look-alikes, planted in a quiet town."""

import numpy as np
import pytest

from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, SECOND_US
from tests.models.patterns.built_in import scores
from tests.models.patterns.town import STRONG, WEAK, plant, spaced
from tests.streams import FIRST, Row, arrive, transactions_of

PATHS = ("cycle", "chain", "scatter_gather", "pass_through")

RING = ["F>D 1000", "D>B 980", "B>C 965", "C>F 950"]
SCATTER_GATHER = ["S>a 500", "S>b 300", "S>c 410", "a>T 490", "b>T 290", "c>T 400"]
FAN_IN = [f"m{n}>p7 {200 + 37 * n}" for n in range(8)]
FAN_OUT = [f"p7>m{n} {200 + 37 * n}" for n in range(8)]
GATHER_SCATTER = [*(f"m{n}>p7 500" for n in range(5)), *(f"p7>n{n} 600" for n in range(4))]
STRUCTURING = ["p5>T 9900", "p5>T 9500", "p5>T 9750", "p5>T 9990"]
MULE = ["p90>p7 8000", "p7>boss 7800"]


def ring_of(hops):
    return [f"r{n}>r{(n + 1) % hops} {5000 - 20 * n}" for n in range(hops)]


@pytest.mark.parametrize(
    ("kind", "payments", "hours_apart"),
    [
        ("cycle", RING, 1),
        ("cycle", RING, 40),
        ("cycle", ["F>D", "D>B", "B>C", "C>F"], 1),
        ("cycle", ["F>D 1000", "D>B", "B>C 965", "C>F 950"], 1),
        ("cycle", [f"p{10 * n}>p{10 * ((n + 1) % 6)} {500 - 9 * n}" for n in range(6)], 5),
        ("cycle", ring_of(12), 1),
        ("chain", RING[:3], 2),
        ("scatter_gather", SCATTER_GATHER, 3),
        ("fan_in", FAN_IN, 2),
        ("fan_in", FAN_IN, 0.0005),
        ("fan_in", [f"m{n}>mule {50 + n}" for n in range(300)], 0.01),
        ("fan_in", [*(f"m{n}>mule 100" for n in range(6)), "mule>boss 590"], 1),
        ("fan_out", FAN_OUT, 0.0005),
        ("fan_out", FAN_OUT, 2),
        ("fan_out", ["boss>mule 610", *(f"mule>m{n} 100" for n in range(6))], 1),
        ("gather_scatter", GATHER_SCATTER, 2),
        ("structuring", STRUCTURING, 10),
        ("structuring", [f"m{n}>p7 {9000 + 90 * n}" for n in range(4)], 10),
        ("pass_through", MULE, 0.5),
        ("pass_through", ["p90>mule 8000", "mule>a 3000", "mule>b 2500", "mule>c 2400"], 0.2),
        ("pass_through", ["p90>mule 8000", *["mule>boss 1975"] * 4], 0.2),
    ],
)
def test_a_scheme_has_strong_evidence(kind, payments, hours_apart):
    assert plant(spaced(payments, hours_apart)).strongest[kind] > STRONG


@pytest.mark.parametrize(
    ("kind", "payments", "text", "suspects"),
    [
        ("cycle", RING, "950.00 returned to F through D, B and C within 3 hours", "F D B C"),
        (
            "cycle",
            [*RING[:3], "C>F 500", "C>F 450"],
            "950.00 in 2 parts returned to F through D, B and C within 4 hours",
            "F D B C",
        ),
        (
            "chain",
            RING[:3],
            "1,000.00 from F passed through D and B to C within 2 hours, arriving as 965.00",
            "D B F C",
        ),
        (
            "chain",
            ["F>D 1000", "D>B 980", "B>C 600", "B>C 965"],
            "1,000.00 from F passed through D and B to C within 3 hours, arriving as 965.00",
            "D B F C",
        ),
        ("chain", ["F>D", "D>B", "B>C"], "Money from F passed through D and B to C", "D B F C"),
        (
            "scatter_gather",
            SCATTER_GATHER,
            "S spread 1,210.00 over 3 accounts, which passed 1,180.00 on to T within 5 hours",
            "S T c b a",
        ),
        (
            "pass_through",
            ["V>M 8000", "M>a 5000", "M>b 2900"],
            "M received 8,000.00 from V, a new sender, and sent 7,900.00 on to a and b within 2",
            "M a b V",
        ),
        (
            "gather_scatter",
            GATHER_SCATTER,
            "p7 gathered 2,500.00 from 5 new senders, and spread 2,400.00 over 4 new receivers",
            "p7 n3 n2 n1 n0 m4 m3 m2 m1 m0",
        ),
        (
            "fan_in",
            [*(f"{n}>M 100" for n in "abcd"), "M>B 390"],
            "It then sent 390.00 on to B",
            "M B d c b a",
        ),
        (
            "fan_out",
            ["B>M 410", *(f"M>{n} 100" for n in "abcd")],
            "It had just received 410.00 from B",
            "M B d c b a",
        ),
        (
            "structuring",
            STRUCTURING,
            "4 payments just under 10,000.00 within 3 hours, from 9,500.00 to 9,990.00",
            "p5 T",
        ),
    ],
)
def test_a_reason_tells_what_happened(kind, payments, text, suspects):
    reason = plant(spaced(payments)).reason(kind)
    assert text in reason.text
    assert [account.name for account in reason.suspects] == suspects.split()


@pytest.mark.parametrize(
    ("kind", "payments"),
    [
        ("cycle", RING[::-1]),
        ("cycle", ["F>D 1000", "D>B 30", "B>C 965", "C>F 950"]),
        ("cycle", ["F>D 1000", "D>B 0", "B>C 965", "C>F 950"]),
        ("cycle", ["F>D 0", "D>B", "B>C", "C>F"]),
        ("cycle", ["F>D 1000", "D>B -980", "B>C 965", "C>F 950"]),
        ("cycle", ["F>D 1000", "D>D 990", "D>F 980"]),
        ("cycle", ring_of(13)),
        ("chain", ["F>D 1000", "D>B 1500", "B>C 1490"]),
        ("chain", ["F>D 0", "D>B 0", "B>C 0"]),
        ("pass_through", ["p90>mule 80", "mule>boss 78"]),
        ("pass_through", ["p90>mule 8000", "mule>p90 8000"]),
        ("gather_scatter", GATHER_SCATTER[::-1]),
        ("structuring", ["p5>T 10000", "p5>T 10500", "p5>T 11000", "p5>T 9000"]),
        ("structuring", ["p5>p5 9900"] * 4),
        ("structuring", ["p5>T -9900"] * 4),
    ],
)
def test_the_order_of_time_and_the_flow_of_amounts_are_required(kind, payments):
    assert plant(spaced(payments)).strongest[kind] == 0


def test_a_receipt_that_is_dated_after_a_payment_does_not_fund_it():
    def trail_hops(receipt_us):
        rows = [Row("1", "A", "B", receipt_us, 100.0), Row("2", "B", "C", FIRST * DAY_US, 99.0)]
        return arrive(GraphStore(DAY_US), transactions_of(rows)).features["trail_hops"][1]

    assert [trail_hops(FIRST * DAY_US + off * SECOND_US) for off in (-1, 0, 1)] == [2, 2, 1]


def test_a_trail_outlasts_the_horizon_if_each_hop_follows_within_it():
    slow = plant(spaced(ring_of(12), hours_apart=24 * 9))
    assert slow.strongest["cycle"] > STRONG
    assert len(slow.reason("cycle").evidence) == 12
    assert plant(spaced(ring_of(12), hours_apart=24 * 11)).strongest["chain"] == 0


def test_the_features_give_the_trails_figures():
    planted = plant(spaced(RING[:3], hours_apart=2))
    last = planted.batch.features[-1]
    assert (last["trail_hops"], last["wait_s"]) == (3, 7200)
    assert last["share_passed_on"] == pytest.approx(965 / 980)
    assert last["trail_evidence"] == planted.strongest["chain"]


def test_one_accounts_flood_does_not_hide_anothers_structuring():
    few = spaced(STRUCTURING)
    flood = spaced([f"BIG>m{n} {9000 + n}" for n in range(900)], 1e-6, day=50.01)
    alone, beside = (plant(few, others).strongest["structuring"] for others in ([], flood))
    assert beside == pytest.approx(alone, abs=0.2)


PAYROLL = [f"firm>p{7 * n} {2000 + 90 * n}" for n in range(12)]
HIGH_PAYROLL = [
    f"firm>p{7 * n} {amount}"
    for n, amount in enumerate([4100, 9200, 5600, 3900, 7400, 12500, 8800, 6100, 9700, 4800])
]
HIGH_RENT = [f"p{9 * n}>p3 {9000 + 100 * n}" for n in range(1, 7)]
RENT = [f"p{9 * n}>p3 {700 + 50 * n}" for n in range(1, 10)]


@pytest.mark.parametrize(
    ("payments", "hours_apart", "earlier_on"),
    [
        pytest.param(PAYROLL, 0.0005, [], id="a first payroll, in one batch"),
        pytest.param(HIGH_PAYROLL, 0.0005, [], id="one with some wages just under the threshold"),
        pytest.param(PAYROLL, 1, [20], id="a monthly payroll"),
        pytest.param(RENT, 1, [20], id="a landlord"),
        pytest.param(HIGH_RENT, 1, [20], id="rents just under the threshold"),
        pytest.param(["p1>p90 50", "p90>p1 50", "p1>p90 20", "p90>p1 20"], 1, [], id="friends"),
        pytest.param(["p1>dealer 9500"], 1, [], id="a car"),
        pytest.param(["firm>p1 3000", "p1>p300 2400"], 2, [20], id="rent on pay day"),
    ],
)
def test_ordinary_life_has_little(payments, hours_apart, earlier_on):
    earlier = [each for day in earlier_on for each in spaced(payments, hours_apart, day)]
    assert max(plant(spaced(payments, hours_apart), earlier).strongest.values()) < WEAK


def takings(days, amounts):
    """A shop's sixty new customers a day."""
    return [
        each
        for day in days
        for each in spaced([f"v{n}.{day}>shop {amounts(n)}" for n in range(60)], 0.1, day)
    ]


def test_a_busy_shop_has_no_fan():
    today, before = (takings(days, lambda n: 5 + n) for days in ([50], range(38, 50)))
    assert max(plant(today, before).strongest.values()) < WEAK


def test_money_does_not_pass_through_a_shop_by_coincidence():
    payments = spaced(["A>B 1000", "B>shop 990", "shop>C 985", "C>A 980"])
    busy = plant(payments, takings(range(45, 50), lambda n: 400 + 20 * n))
    assert plant(payments).strongest["cycle"] > STRONG
    assert busy.strongest["cycle"] == busy.strongest["chain"] == 0


def test_nor_through_an_account_that_forwards_all_it_gets():
    payments = spaced(["A>B 5000", "B>agent 4950", "agent>C 4900"], 0.2)
    course = [
        each
        for n in range(15)
        for each in spaced(
            [f"u{n}>agent {3000 + 400 * n}", f"agent>w{n} {2970 + 396 * n}"], 0.2, 20 + 2 * n
        )
    ]
    new, usual = (plant(payments, earlier).evidence for earlier in ([], course))
    assert min(new["chain"][-1], new["pass_through"][-1]) > STRONG
    assert [usual[kind][-1] for kind in PATHS] == [0] * len(PATHS)


def test_the_staff_of_a_large_employer_who_share_a_landlord_are_no_scatter_gather():
    wages = spaced([f"firm>w{n} 2000" for n in range(60)], 0.0005)
    rents = spaced([f"w{n}>landlord 1700" for n in range(55, 60)], day=50.5)
    assert plant(rents, wages).strongest["scatter_gather"] == 0
    assert plant(rents, wages[55:]).strongest["scatter_gather"] > STRONG


def test_a_collection_among_colleagues_has_less_than_one_among_strangers():
    gifts = spaced([f"p{20 * n}>p7 20" for n in range(1, 9)], 3)
    wages = spaced([f"firm>p{n} 2000" for n in (7, *range(20, 180, 20))], 0.0005, day=45)
    assert plant(gifts, wages).strongest["fan_in"] < WEAK < plant(gifts).strongest["fan_in"]


def test_bursts_say_less_on_rent_day():
    def rents(landlord, day):
        return spaced([f"t{landlord}.{n}>L{landlord} {700 + n}" for n in range(6)], 1, day)

    others = [each for landlord in range(1, 25) for each in rents(landlord, 49.9)]
    alone, crowded = (plant(rents(0, 50), each).strongest["fan_in"] for each in ([], others))
    assert crowded < WEAK < STRONG < alone


def test_random_traffic_seldom_has_strong_evidence():
    """A likelihood ratio passes e^7 by chance less than once in a thousand times."""
    random, count = np.random.default_rng(0), 60_000
    src, dst = ((10_000 * random.random(count) ** power).astype(int) for power in (1.5, 3))
    times = FIRST * DAY_US + np.sort(random.integers(20 * DAY_US, size=count))
    columns = zip(src, dst, times.tolist(), random.lognormal(4, 1, count), strict=True)
    rows = [Row(str(n), f"a{a}", f"a{b}", *rest) for n, (a, b, *rest) in enumerate(columns)]
    evidence = scores(arrive(GraphStore(DAY_US), transactions_of(rows)))
    assert 0 < (np.max([*evidence.values()], 0) > STRONG).mean() < 1e-3
