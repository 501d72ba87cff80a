import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.cases import figures
from eddywatch.consumers.alerts import candidates, cases
from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.cases import Cases, Link, Span, Tie
from eddywatch.consumers.alerts.explaining import explain
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Window
from tests.consumers.alerts.rings import planted, planted_alerts, ring
from tests.streams import FIRST, Row, transactions_of, window_of
from tests.trained import alerts_of, engine_for, run, with_window


@pytest.fixture
def alerts_on(village, plain_model):
    def alerts_on(payments, rate=0.03):
        results = run(engine_for(plain_model, alert_rate=rate), planted(village[0][:25], payments))
        return planted_alerts(results)

    return alerts_on


def test_a_case_that_got_no_account_is_not_kept_for_ever():
    found = Cases()
    found.file("first", [Tie(1, 10.0)], Span(0, 0), 10.0)
    found.file("second", [Tie(1, 900.0, Link.BUSY)], Span(0, 0), 900.0)
    found.expire(cases.OPEN_PERIODS)
    assert found.state()["alerts"] == []


def test_one_ring_is_one_case_across_windows(alerts_on):
    alerts = alerts_on(ring(15, "FDBCE", 1000) + ring(19, "FCEBD", 777))
    assert len({alert["window"]["start"] for alert in alerts}) == 2
    assert len({alert["case_id"] for alert in alerts}) == 1


def test_the_alert_on_a_ring_tells_its_story(alerts_on):
    (alert,) = [
        each for each in alerts_on(ring(15, "FDBC", 1000)) if each["transaction"]["dst"] == "F"
    ]
    assert alert["reasons"][0] == {
        "code": "cycle",
        "text": "970.30 returned to F through D, B and C within 30 minutes",
        "evidence_ids": [f"planted-{n}" for n in range(4)],
    }
    assert alert["accounts"][:4] == ["F", "D", "B", "C"]


@pytest.mark.parametrize("hops", [4, 7, 12])
@pytest.mark.parametrize("window_us", [DAY_US, HOUR_US], ids=["1d", "1h"])
def test_a_chain_that_closes_to_a_ring_alerts_at_once(village, model, window_us, hops):
    """The hops come an hour apart, and the chain must not use up its case's alerts."""
    model = with_window(model.only(["arrival", "schemes", "patterns"]), window_us)
    engine, (*past, today) = (
        engine_for(model, window_us=window_us, alert_rate=0.1),
        village[0][:16],
    )
    for each in past:
        engine.push(Window((each.index + 1) * DAY_US // window_us - 1, each.transactions))
    alerts, names = [], [f"R{n % hops}" for n in range(hops + 1)]
    for hop, ends in enumerate(pairwise(names)):
        paid = Row(f"hop {hop}", *ends, today.index * DAY_US + hop * HOUR_US, 40_000 * 0.99**hop)
        alerts += (last := engine.score(transactions_of([paid])).alerts)
        if window_us == HOUR_US:
            engine.close(paid.ts_us // window_us)
            alerts += engine.decide().alerts
    assert [(each["stage"], each["reasons"][0]["code"]) for each in last] == [("arrival", "cycle")]
    assert 1 < len(alerts) <= cases.ALERTS_PER_CASE
    assert len({each["case_id"] for each in alerts}) == 1


def test_both_passes_share_the_cases_and_the_limit_on_each(village, model):
    alerts = alerts_of(run(engine_for(model, alert_rate=0.05), village[0]))
    stages = Counter(case for case, _ in {(each["case_id"], each["stage"]) for each in alerts})
    assert max(stages.values()) == 2
    daily = Counter((each["case_id"], each["window"]["start"]) for each in alerts)
    assert max(daily.values()) == cases.ALERTS_PER_CASE


@pytest.mark.parametrize("closes", ["as stragglers", "with the next window"])
def test_late_records_do_not_reset_the_limit_on_a_case(village, plain_model, closes):
    """Money goes round a ring five times in a day, and the records of four come late."""
    engine = engine_for(plain_model.only(["arrival", "patterns"]), alert_rate=0.1)
    run(engine, village[0][:15])
    alerts, today = [], village[0][15].index
    for part in range(5):
        hops = ring(0, "FDBC", 40_000 * 1.5**part)
        paid = [
            Row(f"{part}.{n}", src, dst, today * DAY_US + (4 * part + n) * HOUR_US, amount)
            for n, (_, src, dst, amount) in enumerate(hops)
        ]
        alerts += engine.score(transactions_of(paid)).alerts
        if part and closes == "as stragglers":
            engine.close(today, sweep=today + 1)
        else:
            engine.close(today + part)
        alerts += (result := engine.decide()).alerts
    assert (result.late, result.withheld > 0) == (len(paid), True)
    assert [*Counter(each["case_id"] for each in alerts).values()] == [cases.ALERTS_PER_CASE]


@pytest.fixture
def cases_of(village, plain_model):
    """Gives the case of each alert. Every payment alerts, but those of the `hidden` accounts."""

    def cases_of(payments, hidden):
        engine = engine_for(plain_model.only(["arrival", "patterns"]), alert_threshold=1e-9)
        *past, today = village[0][:16]
        for window in past:
            engine.prime(window)
        entries = [{"account": each, "reason": "ours", "expires": "2099-01-01"} for each in hidden]
        engine.allow(AllowList(allow=entries))
        paid = [
            Row(f"paid {n}", src, dst, today.index * DAY_US + n * HOUR_US, amount)
            for n, (src, dst, amount) in enumerate(payments)
        ]
        alerts = engine.score(transactions_of(paid)).alerts
        return [each["case_id"] for each in alerts]

    return cases_of


@pytest.mark.parametrize(("third", "count"), [(9000.0, 1), (90.0, 2)])
def test_a_chain_is_followed_past_hops_that_did_not_alert_and_added_money(cases_of, third, count):
    amounts = 2000.0, 5000.0, third, 4000.0, 8000.0
    found = cases_of([*zip("ABCDE", "BCDEF", amounts, strict=True)], hidden="CD")
    assert (len(found), len({*found})) == (2, count)


@pytest.mark.parametrize(("tried", "count"), [(1.0, 1), (200.0, 2)])
def test_cards_that_were_tried_at_one_place_and_then_used_are_one_case(cases_of, tried, count):
    used = [("A", "X", 3000.0), ("B", "Y", 20_000.0)]
    found = cases_of([("A", "M", tried), ("B", "M", tried), *used], hidden="M")
    assert (len(found), len({*found})) == (2, count)


def test_a_wrong_clock_keeps_no_later_case_open(plain_model):
    engine = engine_for(plain_model.only(["arrival", "patterns"]), alert_threshold=1e-9)

    def case_of(src, dst, day):
        paid = Row(f"{src} {day}", src, dst, (FIRST + day) * DAY_US, 50.0)
        (alert,) = engine.score(transactions_of([paid])).alerts
        return alert["case_id"]

    engine.push(window_of(FIRST - 1, []))
    case_of("X", "Y", 3000)
    first = case_of("A", "B", 0)
    assert case_of("A", "B", 1) == first
    run(engine, [window_of(FIRST + day, []) for day in (0, 1, 60)])
    assert case_of("A", "B", 61) != first


def test_two_rings_through_one_hub_are_two_cases(alerts_on, village):
    ((hub, _),) = Counter(
        name for each in village[0] for name in each.transactions["dst"]
    ).most_common(1)
    alerts = alerts_on(ring(15, ["A", hub, "B", "C"], 5000) + ring(17, ["W", hub, "X", "Y"], 7000))
    case_of = {alert["transaction"]["dst"]: alert["case_id"] for alert in alerts}
    assert case_of["A"] != case_of["W"]


def test_one_large_case_does_not_use_up_the_budget(alerts_on):
    out = [(20, "S", f"m{n}", 300 + 31 * n) for n in range(12)]
    back = [(20, f"m{n}", "T", 295 + 31 * n) for n in range(12)]
    alerts = alerts_on(out + back + ring(20, "FDBC", 1000), rate=0.02)
    counts = Counter(alert["case_id"] for alert in alerts)
    assert len(counts) >= 2
    assert max(counts.values()) <= cases.ALERTS_PER_CASE


def test_a_flood_of_one_case_neither_hides_another_nor_is_explained_row_by_row(
    monkeypatch, alerts_on
):
    senders = Counter()

    def counted(*arguments):
        explanation = explain(*arguments)
        senders[explanation.leg.sender.name] += 1
        return explanation

    monkeypatch.setattr(candidates, "explain", counted)
    flood = [(24, "BIG", f"m{n}", 9000 + n) for n in range(250)]
    alerts = alerts_on(flood + [(24, "S", f"t{n}", 9100 + 130 * n) for n in range(3)], rate=0.01)
    assert {alert["transaction"]["src"] for alert in alerts} == {"BIG", "S"}
    assert senders["BIG"] <= 2 * cases.ALERTS_PER_CASE  # in each pass


def ties(keys, amount=5.0):
    """The first is a party, and the others are shown."""
    return [Tie(key, amount, Link.SHOWN if at else Link.PARTY) for at, key in enumerate(keys)]


@pytest.mark.parametrize(
    ("later", "window", "joins"),
    [
        (ties([1], 9000), 0, True),
        (ties([9, 3], 9000), 0, False),
        (ties([3], 9000), 0, False),
        (ties([9, 3], 6), 0, True),
        (ties([9, 2, 3], 9000), 0, True),
        (ties([9, 3], math.nan), 0, False),
        (ties([3], math.nan), 0, True),
        (ties([4], 45), 3, True),
        (ties([4], 6), 4, False),
        (ties([4], 55), 0, False),
        ([Tie(4, 6.0, Link.PROBED)], 3, True),
    ],
)
def test_a_bystander_or_a_shop_joins_cases_only_with_like_money(later, window, joins):
    known = Cases()
    known.file("first", [*ties([1, 2, 3]), Tie(4, 5.0, Link.BUSY)], Span(0, 0), 5.0)
    assert known.find(later, window) == ("first" if joins else None)


@pytest.mark.parametrize(("amount", "window"), [(45.0, 3), (6.0, 4), (55.0, 0)])
def test_a_withheld_payment_to_a_shop_is_in_the_case_that_its_alert_would_be(amount, window):
    known = Cases()
    known.admit("first", [Tie(4, 5.0, Link.BUSY)], 0)
    found = known.of_payments(np.array([[9], [4]]), np.array([amount]), window)
    assert found.tolist() == [known.find([Tie(4, amount, Link.BUSY)], window)]


def test_a_shop_that_was_only_probed_joins_no_case():
    known = Cases()
    known.admit("first", [Tie(1, 900.0), probe := Tie(4, 1.0, Link.PROBED)], 0)
    assert known.find([Tie(2, 900.0), probe], 0) is None


def test_a_scheme_under_way_beats_an_old_alert_and_takes_its_account():
    known = Cases()
    known.admit("old", ties([1]), 0)
    known.admit("under way", ties([2]), 9)
    both = [Tie(1, 5.0), Tie(2, 5.0)]
    assert known.find(both, 10) == "under way"
    known.admit("under way", both, 10)
    assert known.of_accounts([1]) == ["under way"]


def test_an_account_moves_only_to_a_case_that_it_is_closer_to():
    known = Cases()
    known.admit("first", ties([1, 2, 3]), 0)
    known.admit("second", ties([2, 1, 3]), 0)
    assert known.of_accounts([1, 2, 3]) == ["first", "second", "first"]


def test_cases_close_and_are_bounded(monkeypatch):
    monkeypatch.setattr(cases, "MOST_REMEMBERED", 300)
    known = Cases()
    known.file("large", ties(range(1000)), Span(0, 0), 5.0)
    assert known.of_accounts([199, 200]) == ["large"]
    known.file("later", ties(range(2000, 2200)), Span(5, 5), 5.0)
    known.expire(now=6)
    assert len(known.state()["members"]) == 300
    known.expire(now=cases.OPEN_PERIODS)
    assert known.of_accounts([199, 2000]) == ["later"]


def test_nearly_every_scheme_is_one_case(village, model):
    windows, schemes = village
    quick = model.only(["arrival", "patterns"])
    found = figures(alerts_of(run(engine_for(quick, alert_rate=0.01), windows)), schemes)
    assert float(found["Of those, in one case"][:-1]) >= 85
    assert float(found["Cases with fraud that mix schemes"][:-1]) < 25


def test_a_budget_of_one_alert_goes_to_the_whole_ring(village, plain_model):
    windows = planted(village[0][:1], ring(0, ["R1", "R2", "R3", "R4"], 50_000))
    engine = engine_for(plain_model.only(["patterns"]), alert_rate=1e-4)
    assert [each["reasons"][0]["code"] for each in alerts_of(run(engine, windows))] == ["cycle"]
