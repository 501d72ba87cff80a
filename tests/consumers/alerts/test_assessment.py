"""What an alert says of its scheme: the typology, the roles, the money and the rarity."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.triage import payments_by_scheme, true_roles, typology_of
from eddywatch.models.explain.assessment import assess
from eddywatch.models.explain.evidence import Reason
from eddywatch.models.explain.flows import FLOWS
from eddywatch.models.explain.funds import amount_at_risk, funds_of
from eddywatch.models.explain.history import Appearance, subjects_of
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.typologies.roles import PaymentKind
from tests.consumers.alerts.rings import planted, planted_alerts, ring
from tests.models.patterns.test_money import RATES
from tests.models.patterns.town import plant, spaced
from tests.streams import Row, arrive, town, transactions_of
from tests.trained import alerts_of, engine_for, run, without_arrival_pass

HABIT = spaced([f"V>S{n % 2} 50" for n in range(6)], 24, 43)


def subjects(payments, besides=(), rates=None):
    return subjects_of(plant(spaced(payments), besides, rates).batch)


def at_close(found):
    """The first of them, once the others are known too."""
    seen = {
        each.leg.party(role): Appearance(each.leg.position, role)
        for each in found
        for role in (SENDER, RECEIVER)
    }
    return replace(found[0], latest=(seen[found[0].leg.sender], seen[found[0].leg.receiver]))


def assessed(subject, learned=()):
    flows = [reason for fact in FLOWS if (reason := fact.tell(subject))]
    found = assess(subject, [], flows, dict(learned))
    return found.typology, [f"{account} {role}" for account, role in found.roles.items()]


@pytest.mark.parametrize(
    ("payments", "rates", "expected"),
    [
        (["A>B 1000", "B>C 990", "C>A 980"], None, 1000),
        (["A>X 100", "B>X 200", "X>C 290"], None, 300),
        (["A>B 100", "B>C 250"], None, 250),
        (["A>B 500 declined", "A>B 500", "A>C 70 declined"], None, 500),
        (["A>X 16000 JPY", "B>X 20 EUR"], None, 20),
        (["A>X 16000 JPY", "B>X 20 EUR"], RATES, 120),
        (["A>B -40", "A>B 0"], None, 0),
    ],
)
def test_money_is_counted_once_in_one_currency_and_only_if_it_moved(payments, rates, expected):
    legs = [each.leg for each in subjects(payments, rates=rates)]
    assert amount_at_risk(legs[-1], legs) == pytest.approx(expected)


def test_funds_follow_the_receivers_payments_until_the_money_is_gone():
    later = ["M>shop 5 EUR", "M>X 900 EUR declined", "M>X 2000 EUR", "M>M 70 EUR", "M>X 1000 EUR"]
    later += ["M>Y 9000 JPY", "M>Z 1200 EUR", "M>late 60 EUR"]
    found = subjects(["V>M 4000 EUR", *later], spaced(["J>K 8000 JPY", "M>old 80 EUR"], day=43))
    assert funds_of(found[0], [found[0].leg]).record(0)["moved_on"] == []
    for known, remaining, moved in [
        (found[:-2], 995, [("X", 3000, 2), ("shop", 5, 1)]),
        (found, 0, [("X", 3000, 2), ("Z", 1200, 1), ("shop", 5, 1)]),
    ]:
        funds = funds_of(at_close(known), [found[0].leg]).record(0)
        assert (funds["account"], funds["received"], funds["remaining"]) == ("M", 4000, remaining)
        assert [(e["to"], e["amount"], len(e["ids"])) for e in funds["moved_on"]] == moved


def test_money_that_comes_round_again_is_received_once():
    found = subjects(["A>B 1000", "B>C 990", "C>A 980", "A>B 970"])
    funds = funds_of(found[-1], [each.leg for each in found])
    assert (funds.received, funds.remaining) == (1000, 980)


def test_funds_are_as_of_a_later_payment_that_came_first():
    rows = [Row("out", "M", "X", 2 * HOUR_US, 900.0), Row("in", "V", "M", HOUR_US, 1000.0)]
    _, subject = subjects_of(arrive(GraphStore(DAY_US), transactions_of(rows)))
    funds = funds_of(subject, [subject.leg]).record(HOUR_US)
    assert (funds["remaining"], funds["as_of"]) == (100, "1970-01-01T02:00:00Z")


def test_a_declined_attempt_has_no_funds():
    (subject,) = subjects(["V>M 4000 declined"])
    assert funds_of(subject, [subject.leg]) is None


def test_rules_of_thumb_spare_the_victim():
    scam, takeover = subjects(["V>M 4000", "M>X 3900"], HABIT), ["V>M 900", "V>N 800", "V>M 950"]
    assert assessed(scam[0]) == ("scam", ["M mule", "V victim"])
    assert (
        assessed(scam[1]) == assessed(at_close(scam)) == ("scam", ["M mule", "X mule", "V victim"])
    )
    assert assessed(subjects(takeover, HABIT)[-1]) == ("takeover", ["M mule", "N mule", "V victim"])


@pytest.mark.parametrize("by_chance", ["W>V 600", "V>W 400"])
def test_a_payment_that_is_alike_by_chance_does_not_hide_a_takeover(by_chance):
    timed = spaced([by_chance], day=47) + spaced([f"V>M{n} 2000" for n in range(4)])
    *_, last = found = subjects_of(plant(timed, HABIT).batch)
    fan = Reason("fan_out", "", [last.leg.sender], [each.leg for each in found])
    assessment = assess(last, [fan], [], {})
    assert (assessment.typology, assessment.roles[last.leg.sender]) == ("takeover", "victim")
    assert next(iter(assessment.roles)).name == "M3"


def by_pattern(code, timed, learned=()):
    """The assessment of the last payment, where all of them make up this pattern."""
    *_, last = found = subjects_of(plant(timed, HABIT).batch)
    reason = Reason(code, "", [last.leg.sender], [each.leg for each in found])
    return assess(last, [reason], [], dict(learned))


def paying(amount, *days):
    return [each for n, day in enumerate(days) for each in spaced([f"V>P{n} {amount}"], day=day)]


@pytest.mark.parametrize(
    ("timed", "first"),
    [
        (spaced([f"V>M{n} 2" for n in range(4)]), "M3"),
        (paying(900, 45, 46, 47) + spaced([f"V>M{n} 2000" for n in range(3)]), "M2"),
        (paying(2000, 45, 46, 47, 48) + spaced(["V>M 2000"]), "V"),
    ],
)
def test_an_old_account_that_pays_strangers_in_a_rush_does_not_lead(timed, first):
    assessment = by_pattern("fan_out", timed)
    assert (assessment.typology, next(iter(assessment.roles)).name) == ("fan_out", first)


@pytest.mark.parametrize(("hours", "typology"), [(1, "chain"), (40, "slow_layering")])
def test_a_chain_that_rests_at_each_hop_is_slow_layering(hours, typology):
    timed = spaced(["A>B 5000", "B>C 4950", "C>D 4900"], hours, 45)
    assert by_pattern("chain", timed).typology == typology


@pytest.mark.parametrize("learned", [{}, {PaymentKind("gather_scatter", "collector", "mule"): 1}])
def test_a_collector_that_begins_to_spread_is_a_gather_scatter(learned):
    gathered = [f"A{n}>H 1000" for n in range(4)]
    timed = spaced([*gathered, "H>X 700", "H>Y 700"])
    assert by_pattern("fan_out", timed, learned).typology == "gather_scatter"
    assert by_pattern("fan_in", timed[:-1], learned).typology != "gather_scatter"


def test_a_new_account_that_spreads_money_is_no_victim():
    typology, roles = assessed(subjects([f"N>P{n} 900" for n in range(3)])[-1])
    assert (typology, roles[0]) == ("fan_out", "N source")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (("refund_fraud", "victim", "mule"), ("refund_fraud", ["M mule", "V victim"])),
        (
            ("stolen_card", "victim", "counterparty"),
            ("stolen_card", ["V victim", "M counterparty"]),
        ),
        (("cycle", "source", "mule"), ("chain", ["M mule", "V source"])),
    ],
)
def test_a_learned_kind_names_the_typology_if_its_mark_can_be_seen(kind, expected):
    assert assessed(subjects(["V>M 4000"], HABIT)[0], {PaymentKind(*kind): 1}) == expected


def test_a_ring_and_a_fan_name_themselves(village, model):
    fan = [(32, f"payer-{n}", "COLLECTOR", 2000 + 90 * n) for n in range(8)]
    windows = [*planted(village[0][:33], ring(31, ["R1", "R2", "R3"], 5000) + fan)]
    alerts = planted_alerts(run(engine_for(model, alert_threshold=0.5), windows[20:]))
    of_ring, of_fan = (
        max((each for each in alerts if each["transaction"]["dst"] == to), key=lambda e: e["score"])
        for to in ("R1", "COLLECTOR")
    )
    assert (of_ring["typology"], of_ring["amount_at_risk"]) == ("cycle", 5000)
    assert [*of_ring["roles"].items()] == [("R1", "source"), ("R2", "mule"), ("R3", "mule")]
    assert of_fan["typology"] in ("fan_in", "scam")
    assert next(iter(of_fan["roles"].items())) == ("COLLECTOR", "collector")


@pytest.mark.parametrize(("closes_on", "is_known"), [(31, True), (32, False)])
def test_an_early_hop_tells_of_its_ring_if_that_closed_in_its_window(
    village, plain_model, closes_on, is_known
):
    *hops, (_, *last) = ring(31, ["R1", "R2", "R3", "R4"], 5000)
    model = without_arrival_pass(plain_model).only(["patterns"])
    windows = [*planted(village[0][:33], [*hops, (closes_on, *last)])]
    alerts = planted_alerts(run(engine_for(model, alert_threshold=0.5), windows[24:]))
    (alert,) = (each for each in alerts if each["transaction"]["dst"] == "R4")
    codes = [each["code"] for each in alert["reasons"]]
    assert (alert["typology"] == "cycle", codes[0] == "cycle") == (is_known, is_known)
    assert ("chain" in codes, len(alert["evidence"])) == (not is_known, 3 + is_known)
    assert alert["amount_at_risk"] == 5000


def test_a_learned_model_names_thefts_and_seldom_leads_with_the_victim(model):
    model = model.only(["arrival", "schemes", "association", "patterns"])
    windows, schemes = town(11, ["scam", "takeover"], people=300, days=30, scheme_rate=5)
    threshold = 0.05 if model.supervised else 0.95
    results = run(engine_for(model, alert_threshold=threshold), windows)
    payments, led_by, named = payments_by_scheme(windows, schemes), Counter(), Counter()
    for alert in alerts_of(results):
        assert alert["probability"] == (alert["score"] if model.supervised else None)
        if scheme := schemes[alert["transaction"]["id"]]:
            roles = true_roles(typology_of(scheme), payments[scheme])
            led_by[roles.get(alert["accounts"][0])] += 1
            named[alert["typology"] == typology_of(scheme)] += 1
    assert led_by.total() > 50
    assert led_by["victim"] < 0.08 * led_by.total()
    assert named[True] > 0.3 * named.total()

    scores = {
        stage: np.concatenate([getattr(each, name) for each in results])
        for stage, name in (("arrival", "arrival_score"), ("window", "score"))
    }
    errors = [a["one_in"] * (scores[a["stage"]] >= a["score"]).mean() for a in alerts_of(results)]
    assert 1 / 3 < np.median(errors) < 3
