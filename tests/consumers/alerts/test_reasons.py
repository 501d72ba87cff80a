"""Every reason's figures are checked against its evidence and against the history itself."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from datetime import datetime
from statistics import median

import numpy as np
import pytest
import torch

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.models import registry
from eddywatch.models.explain.evidence import legs_at
from eddywatch.models.explain.facts import CONTEXT, FACTS, MOST_SHOWN, overview, strangers_text
from eddywatch.models.explain.history import MOST_COUNTED, subjects_of
from eddywatch.models.explain.wording import listed, money, roughly, span
from eddywatch.models.scorer import Scorer
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import DUST
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.consumers.alerts.test_cases import planted
from tests.streams import CPU, FIRST, Row, arrive, day, snapshots, transactions_of
from tests.trained import alerts_of, engine_for, run, without_arrival_pass

PATTERNS = set(registry.expand(["patterns"])) - {"shared_entity"}  # the town has no entities
ONLY_CONTEXT = {"new_account", "dormant_account", "rapid", "first_contact"}
UNITS_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


def seconds(record):
    return datetime.fromisoformat(record["ts"]).timestamp()


def total(legs):
    return money(sum(leg["amount"] for leg in legs))


def in_parts(hops):
    """Each hop is a list of its parts."""
    legs = [leg for hop in hops for leg in hop]
    return total(legs) + f" in {len(legs)} parts" * (len(legs) > len(hops))


def hops_of(legs):
    hops = {}
    for leg in legs:
        hops.setdefault((leg["src"], leg["dst"]), []).append(leg)
    return sorted(hops.values(), key=lambda hop: legs.index(hop[-1]))


def stated_s(text, lead="within"):
    """The least and the most that a span can have been before it was rounded up."""
    number, unit = re.search(rf"{lead} ([\d,]+) (second|minute|hour|day)", text).groups()
    return (int(number) - 1) * UNITS_S[unit], int(number) * UNITS_S[unit]


def check_span(text, legs):
    least_s, most_s = stated_s(text)
    assert least_s <= max(map(seconds, legs)) - min(map(seconds, legs)) <= most_s


def known_to(alert, records):
    """Of an account's transactions, those that had come by the time of this alert."""
    if alert["stage"] == "arrival":
        return records[: records.index(alert["transaction"]) + 1]
    return [each for each in records if seconds(each) < seconds({"ts": alert["window"]["end"]})]


def before(record, records):
    return records[: records.index(record)]


def check_trail(text, legs, alert, past):
    hops = hops_of(legs)
    for came, left in itertools.pairwise(hops):
        assert came[0]["dst"] == left[0]["src"]
        sums = ((hop[-1]["amount"], sum(leg["amount"] for leg in hop)) for hop in (left, came))
        assert any(0.7 <= paid / received <= 1.05 for paid, received in itertools.product(*sums))
    is_closed_ring = "returned to" in text and alert["stage"] == "window"
    assert alert["transaction"] in (legs if is_closed_ring else legs[-1:])
    assert legs[-1]["ts"] < alert["window"]["end"]
    assert f"through {listed([hop[0]['src'] for hop in hops[1:]])}" in text
    assert "returned to" not in text or legs[0]["src"] == legs[-1]["dst"]
    assert in_parts(hops[-1:]) in text
    check_span(text, legs)


def check_pass_through(text, legs, alert, past):
    receipt, *payments = hops_of(legs)
    source, mule = receipt[0]["src"], receipt[0]["dst"]
    assert {hop[0]["src"] for hop in payments} == {mule}
    assert text.startswith(f"{mule} received {in_parts([receipt])} from {source},")
    assert f"sent {in_parts(payments)} on to" in text
    assert all(hop[0]["dst"] in text for hop in payments)
    if "a new sender" in text:
        check_strange(receipt[0], past)
    check_span(text, legs)


def check_passed_on(text, legs, alert, past):
    receipt, *payments = legs
    assert alert["transaction"] in legs
    assert {leg["src"] for leg in payments} == {mule := receipt["dst"]}
    assert text.startswith(f"{mule} received {total([receipt])} from {receipt['src']}, and sent")
    assert f"sent {total(payments)} on to {payments[0]['dst']}" in text
    check_span(text, legs)


def check_scatter_gather(text, legs, alert, past):
    origin, spent, mules, passed, collector = re.match(
        r"(\S+) spread (.+) over (\d+) accounts, which passed (.+) on to (\S+)", text
    ).groups()
    out, back = (
        hops_of([leg for leg in legs if leg[end] == name])
        for end, name in [("src", origin), ("dst", collector)]
    )
    assert {hop[0]["dst"] for hop in out} == {hop[0]["src"] for hop in back}
    assert (in_parts(out), in_parts(back), len(back)) == (spent, passed, int(mules))
    check_span(text, legs)


def check_gather_scatter(text, legs, alert, past):
    hub = text.split()[0]
    came, left = ([leg for leg in legs if leg[end] == hub] for end in ("dst", "src"))
    assert legs == came + left
    assert f"gathered {total(came)} from {len(came)} new senders" in text
    assert f"spread {total(left)} over {len(left)} new receivers" in text
    for leg in legs:
        check_strange(leg, past)
    check_span(text, legs)


def check_strangers(text, legs, alert, past):
    hub, verb, amount, number = re.match(
        r"(\S+) (sent|received) ?(\S*) (?:to|from) (\d+) new", text
    ).groups()
    fan = [leg for leg in legs if leg["src" if verb == "sent" else "dst"] == hub]
    assert (len(fan), total(fan)) == (int(number), amount) or (len(fan), amount) == (MOST_SHOWN, "")
    check_span(text, fan)
    for leg in fan:
        check_strange(leg, past)
    if "no earlier history" in text:
        assert not before(fan[0], past[hub])
    for leg in legs:
        assert (
            leg in fan
            or f"{total([leg])} on to {leg['dst']}" in text
            or f"{total([leg])} from {leg['src']}" in text
        )


def check_strange(leg, past, dust=DUST):
    """Its two accounts had dealt in nothing but dust, for as long as a pair is remembered."""
    earlier = [each for each in before(leg, past[leg["src"]]) if each in past[leg["dst"]]]
    recent = [each for each in earlier if seconds(leg) - seconds(each) < 40 * 86_400]
    assert all(abs(each["amount"]) < dust * leg["amount"] for each in recent)


def check_structuring(text, legs, alert, past):
    assert all(7000 <= leg["amount"] < 10_000 for leg in legs)
    assert f"{len(legs)} payments just under 10,000.00" in text
    assert f"{total(legs)} in all" in text
    check_span(text, legs)


def check_first_contact(text, legs, alert, past):
    check_strange(alert["transaction"], past, dust=0)


def check_repeated(text, legs, alert, past):
    hub, verb = text.split()[:2]
    end, other = ("src", "dst") if verb == "sent" else ("dst", "src")
    assert text.startswith(f"{hub} {verb} {total(legs)} in {len(legs)} payments")
    assert {leg[end] for leg in legs} == {hub}
    others = {leg[other] for leg in legs}
    assert (f"{len(others)} new" if len(others) > 1 else f"{legs[0][other]}, a new") in text
    check_span(text, legs)
    if habit := re.search(r"its (\d+) other .* typically (\S+)", text):
        known = known_to(alert, past[hub])
        since_s = seconds(known[-1]) - stated_s(text, "the last")[1]
        own = (each for each in known if each[end] == hub != each[other] and each not in legs)
        rest = [each["amount"] for each in own if seconds(each) >= since_s and each["amount"] > 0]
        assert (len(rest), money(median(rest))) == (int(habit[1]), habit[2])


def check_payment(text, own):
    assert text.startswith(f"{own['src']} paid {total([own])} to {own['dst']}")


def check_amount(text, legs, alert, past):
    if "this stream's" in text:
        check_payment(text, own := alert["transaction"])
        typical = median(each["amount"] for records in past.values() for each in records)
        assert 0.2 < float(text.split()[-1]) / typical < 5 < own["amount"] / typical
        return
    account, verb, usual = re.search(
        r"what (\S+) usually (\w+), which is about (\S+)", text
    ).groups()
    own, usual = alert["transaction"], float(usual.replace(",", ""))
    end = "src" if verb == "sends" else "dst"
    earlier = [each for each in before(own, past[account]) if each[end] == account]
    amounts = [abs(each["amount"]) for each in earlier]
    assert min(amounts) - 0.02 <= usual <= max(amounts) + 0.02
    assert text.startswith(total([own]))
    assert own["amount"] < usual / 2.9 if "far below" in text else own["amount"] > 2.9 * usual
    assert all(leg in earlier for leg in legs)


def check_burst(text, legs, alert, past):
    account, verb, number = re.match(r"(\S+) (sent|received) (\d+) payments", text).groups()
    end = "src" if verb == "sent" else "dst"
    burst = [each for each in known_to(alert, past[account]) if each[end] == account]
    assert legs == burst[-min(int(number), MOST_SHOWN) :]
    check_span(text, burst[-int(number) :])


def check_overview(text, legs, alert, past):
    account, *counts = re.search(
        r"(\S+) sent (\d+) payments? and received (\d+), with (\d+) counter",
        text,
    ).groups()
    check_payment(text, alert["transaction"])
    known = known_to(alert, past[account])
    since_s = seconds(known[-1]) - stated_s(text, "the last")[1]
    recent = [each for each in known if seconds(each) >= since_s]
    others = {each[end] for each in recent for end in ("src", "dst")} - {account}
    sent, received = (sum(each[end] == account for each in recent) for end in ("src", "dst"))
    assert [sent, received, len(others)] == [*map(int, counts)]


def check_timing(text, legs, alert, past):
    own = alert["transaction"]
    earlier = before(own, past[text.split()[0].removesuffix("'s")])
    if "no earlier history" in text:
        assert not earlier
    elif "began within" in text:
        check_span(text, [earlier[0], own])
    else:
        assert seconds(own) - seconds(earlier[-1]) >= stated_s(text, "at least")[1]


def check_haste(text, legs, alert, past):
    own, account = alert["transaction"], re.search(r"of (\S+)'s previous", text)[1]
    assert legs == before(own, past[account])[-1:]
    check_span(text, [*legs, own])


def check_cash_out(text, legs, alert, past):
    receipt, payment = legs
    assert (receipt["dst"], payment) == (payment["src"], alert["transaction"])
    assert f"sent {payment['amount']:,.2f} on to {payment['dst']}" in text
    assert f"receiving {receipt['amount']:,.2f} from {receipt['src']}" in text


def check_money(alert, past):
    """The accounts, the funds and the recent dealings are all as the history has them."""
    own, shown, funds = alert["transaction"], alert["evidence"], alert["funds"]
    assert [*alert["roles"]] == alert["accounts"]
    assert {*alert["accounts"]} <= {each[end] for each in shown for end in ("src", "dst")}
    dealings = past[alert["accounts"][0]]
    assert all(each in dealings and each not in shown for each in alert["recent"])
    assert alert["amount_at_risk"] <= sum(max(each["amount"], 0) for each in shown) + 1e-6
    if own["amount"] > 0:
        assert min(alert["amount_at_risk"], funds["received"]) >= own["amount"] - 1e-6
        known = {each["id"]: each for each in known_to(alert, past[own["dst"]])}
        for move in funds["moved_on"]:
            paid = [known[id] for id in move["ids"]]
            assert {(each["src"], each["dst"]) for each in paid} == {(own["dst"], move["to"])}
            assert money(move["amount"]) == total(paid)


CHECKS = {
    "cycle": check_trail,
    "chain": check_trail,
    "scatter_gather": check_scatter_gather,
    "gather_scatter": check_gather_scatter,
    "pass_through": check_pass_through,
    "passed_on": check_passed_on,
    "repeated_payments": check_repeated,
    "fan_in": check_strangers,
    "fan_out": check_strangers,
    "new_senders": check_strangers,
    "new_receivers": check_strangers,
    "structuring": check_structuring,
    "first_contact": check_first_contact,
    "unusual_amount": check_amount,
    "burst": check_burst,
    "unusual_account": check_overview,
    "new_account": check_timing,
    "dormant_account": check_timing,
    "rapid": check_haste,
    "cash_out": check_cash_out,
}


@pytest.fixture(scope="module")
def windows(village):
    """The village's, with a plain ring and a gather-scatter."""
    ring = [(30, src, dst, 5000) for src, dst in itertools.pairwise(["R1", "R2", "R3", "R4", "R1"])]
    gathered = [(30, f"victim-{n}", "MIXER", 2000 + 90 * n) for n in range(6)]
    scattered = [(30, "MIXER", f"mule-{n}", 2600 + 15 * n) for n in range(5)]
    return [*planted(village[0], ring + gathered + scattered)]


@pytest.fixture(scope="module")
def past(windows):
    """Each account's transactions, in the order of their arrival."""
    by_account = {}
    for window in windows:
        for record in in_arrival_order(window.transactions).records():
            for account in {record["src"], record["dst"]}:
                by_account.setdefault(account, []).append(record)
    return by_account


def test_every_reason_is_true(village, windows, model, past):
    threshold, codes = 0.05 if model.supervised else 0.97, Counter()
    models = model, without_arrival_pass(model)
    runs = [run(engine_for(each, alert_threshold=threshold), windows) for each in models]
    for alert in alerts_of(runs[0] + runs[1]):
        evidence = {record["id"]: record for record in alert["evidence"]}
        assert all(record in past[record["src"]] for record in evidence.values())
        assert alert["transaction"] in alert["evidence"]
        is_hop = alert["typology"] == "cycle" and alert["stage"] == "window"
        assert sum(each["code"] != "cash_out" for each in alert["reasons"]) <= 4 + is_hop
        assert len(evidence) <= 40
        assert alert["reasons"][0]["code"] not in ONLY_CONTEXT
        check_money(alert, past)
        for reason in alert["reasons"]:
            codes[reason["code"]] += 1
            if reason["code"] == "known_fraud":
                named = [
                    account for account in alert["accounts"] if account in reason["text"].split()
                ]
                assert any(
                    village[1].get(r["id"]) and r["ts"] < alert["window"]["start"]
                    for r in past[named[0]]
                )
            else:
                legs = [evidence[each] for each in reason["evidence_ids"]]
                CHECKS[reason["code"]](reason["text"], legs, alert, past)
    assert set(codes) >= set(CHECKS) - {"rapid", "dormant_account", "new_senders"}


def test_the_first_reason_is_what_drove_the_score(windows, plain_model):
    alerts = alerts_of(run(engine_for(plain_model, alert_threshold=0.99), windows))
    named = {True: set(), False: set()}
    for alert in alerts:
        if (evidence := alert["detectors"]["patterns"]) > 0.999 or evidence == 0:
            first, id = alert["reasons"][0], alert["transaction"]["id"]
            is_hop = first["code"] == "cycle" and id != first["evidence_ids"][-1]
            named[evidence > 0].add("passed_on" if is_hop and not evidence else first["code"])
    assert named[True] == PATTERNS
    assert named[False]
    assert named[False].isdisjoint(PATTERNS)


def fan(prefix, number):
    return [f"{prefix}.{n}>HUB" for n in range(number)]


@pytest.mark.parametrize(
    ("days", "habit"),
    [
        ([["o>HUB"]] * 5 + [fan("a", 45)], "; usually 0 or 1"),
        ([fan("a", 4), fan("b", 9)], r"; usually (1 or 2|2 or 3)"),
        ([fan(prefix, 20) for prefix in "abcd"] + [fan("e", 45)], "; usually about (19|20)"),
        ([fan(n, 20) for n in range(300)] + [fan("e", 45)], "; usually about (19|20)"),
        ([["HUB>o"], fan("a", 9)], "; usually none"),
        ([fan("a", 9)], "; it has no earlier history on record"),
    ],
)
def test_a_fan_states_the_habit_from_before_it(days, habit):
    batch = last_of(days)
    legs = legs_at(batch.log, batch.positions.tolist())
    assert re.search(f"{habit}$", strangers_text(RECEIVER, legs))


def test_it_states_none_for_an_account_that_is_younger_than_the_fan_is_long():
    batch = last_of([["HUB>o", *fan("a", 9)]])
    legs = legs_at(batch.log, batch.positions[1:].tolist())
    assert strangers_text(RECEIVER, legs) == "HUB received from 9 new senders within 8 hours"


def last_of(days, memory=None):
    """The last day's batch."""
    store = GraphStore(DAY_US, memory)
    return [store.push(day(n, *each)) for n, each in enumerate(days)][-1].batch


def subject_of(batch):
    """Its last transaction, on arrival."""
    return subjects_of(batch.take(np.array([-1]) % len(batch)))[0]


def facts_of(batch, code):
    """The reasons of this kind that would be given of its last payment."""
    reasons = (fact.tell(subject_of(batch)) for fact in (*FACTS, *CONTEXT))
    return [each.text for each in reasons if each and each.code == code]


def told(days, code, memory=None):
    return facts_of(last_of(days, memory), code)


@pytest.mark.parametrize(
    ("days", "said"),
    [
        ([0, 20], ["A had been silent for at least 20 days"]),
        ([0, 2], ["A's history on record began within 2 days of this"]),
        ([0, 19, 20], []),
        ([20, 0], []),
        ([0, 19, 3000, 20], []),
        ([0, 19, 1, 2, 20], []),
    ],
)
def test_times_out_of_order_make_no_account_new_or_dormant(days, said):
    rows = [Row(f"{n}", "A", f"to {n}", (FIRST + on) * DAY_US) for n, on in enumerate(days)]
    batch = arrive(GraphStore(DAY_US), transactions_of(rows))
    reasons = facts_of(batch, "dormant_account") + facts_of(batch, "new_account")
    assert [text for text in reasons if text.startswith("A")] == said


@pytest.mark.parametrize("party", [SENDER, RECEIVER])
def test_a_payment_to_oneself_is_both_sent_and_received(party):
    reason = overview(subject_of(last_of([["A>B", "C>A", "A>A"]])), party)
    assert reason.text.endswith("A sent 2 payments and received 2, with 2 counterparties")


def test_a_hub_is_counted_only_so_far_and_the_reason_says_so():
    reason = overview(subject_of(last_of([fan("a", MOST_COUNTED + 50)])), RECEIVER)
    assert reason.text.endswith("received at least 2,000, with at least 2,000 counterparties")


def test_a_horizon_shorter_than_the_window_is_not_stated_for_a_longer_count():
    batch = last_of([["A>B"] * 9], GraphMemory(horizon_us=HOUR_US))
    first = replace(subject_of(batch), leg=legs_at(batch.log, [0])[0])
    assert "In the last 8 hours A sent 9 payments" in overview(first, SENDER).text


@pytest.mark.parametrize(
    "past",
    [
        [["A>shop 500"], ["A>shop"], ["A>shop"]] * 7,
        [["A>shop"]] * 15 + [["A>shop 500"]] * 10,
    ],
)
def test_a_missing_amount_is_no_part_of_the_usual_one(past):
    assert told([*past, ["A>B 500"]], "unusual_amount") == []
    assert told([*past, ["A>B 5000"]], "unusual_amount") == [
        "5,000.00 is 10 times what A usually sends, which is about 500.00"
    ]


def test_a_forgotten_pair_is_not_said_never_to_have_met():
    days = [["A>B"], *[["A>C"]] * 25, ["A>B"]]
    assert told(days, "first_contact") == []
    assert told(days, "first_contact", GraphMemory(pairs=20)) == [
        "No earlier payment between A and B is remembered"
    ]


@pytest.mark.parametrize("driver", ["fdgars", "csgnn", "dyngcn"])
@torch.no_grad()
def test_with_no_feature_to_blame_the_detector_names_only_whom_it_suspects(
    village, labelled_model, driver
):
    scorer, snapshot = Scorer(labelled_model, CPU), snapshots(village[0][:12])[-1]
    scored = scorer.score(snapshot)
    drivers = {name: torch.full_like(each, -2) for name, each in scored.fused.drivers.items()}
    drivers[driver] += 1
    scored = replace(scored, fused=replace(scored.fused, drivers=drivers))
    candidates = WindowCandidates(snapshot.batch, scored, evidence={})
    explanations = [candidates.explain(row) for row in range(20)]
    named = [each.leg.sender for each in explanations]
    if driver != "dyngcn":
        of_accounts = scored.output.inputs.detection(driver).scores
        roles = of_accounts[snapshot.new_ends].argmax(0).tolist()
        named = [each.leg.party(roles[each.row]) for each in explanations]
        assert set(roles[:20]) == {0, 1}
    for each, name in zip(explanations, named, strict=True):
        assert each.reasons[0].code != "unusual_account" or f" {name} sent " in each.reasons[0].text
    assert "unusual_account" in {each.reasons[0].code for each in explanations}


def test_wording():
    spans = [span(each) for each in (0, 90_000_000, HOUR_US, 2 * HOUR_US + 1, 3 * DAY_US)]
    assert spans == ["1 second", "90 seconds", "1 hour", "3 hours", "3 days"]
    assert [roughly(each) for each in (0, 0.4, 2.5, 1234)] == [
        "none",
        "0 or 1",
        "2 or 3",
        "about 1,234",
    ]
    assert [listed("ABCDEFG"[:n]) for n in (1, 3, 7)] == [
        "A",
        "A, B and C",
        "A, B, C, D and 3 others",
    ]
    assert [money(each) for each in (1234.5, 0.00012, 1e31)] == ["1,234.50", "0.00012", "1e+31"]
