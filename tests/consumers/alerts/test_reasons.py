"""Every reason's figures are checked against its evidence and against the history itself."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from datetime import datetime

import pytest
import torch

from eddywatch.consumers.alerts.candidates import Candidates
from eddywatch.models.explain.evidence import legs_at
from eddywatch.models.explain.facts import FACTS, strangers_text
from eddywatch.models.explain.wording import listed, money, roughly, span
from eddywatch.models.scorer import Scorer
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.features import EDGE_FEATURES
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.graph.subgraph import Subgraph
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.streams import CPU, day, snapshots
from tests.trained import alerts_of, engine_for, run

UNITS_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


def seconds(record):
    return datetime.fromisoformat(record["ts"]).timestamp()


def whole(snapshot):
    return Subgraph.of(snapshot, range(len(snapshot.edges)), snapshot.keys.tolist())


def total(legs):
    return money(sum(leg["amount"] for leg in legs))


def check_span(text, legs):
    number, unit = re.search(r"within ([\d,]+) (second|minute|hour|day)", text).groups()
    actual_s = max(map(seconds, legs)) - min(map(seconds, legs))
    assert (int(number) - 1) * UNITS_S[unit] <= actual_s <= int(number) * UNITS_S[unit]


def check_trail(text, legs, alert, past):
    for came, left in itertools.pairwise(legs):
        assert came["dst"] == left["src"]
        assert 0.7 <= left["amount"] / came["amount"] <= 1.05
    assert legs[-1] == alert["transaction"]
    assert f"through {listed([leg['src'] for leg in legs[1:]])}" in text
    assert ("returned to" in text) == (legs[0]["src"] == legs[-1]["dst"])
    assert total(legs[-1:]) in text
    check_span(text, legs)


def check_scatter_gather(text, legs, alert, past):
    origin, spent, mules, passed, collector = re.match(
        r"(\S+) spread (\S+) over (\d+) accounts, which passed (\S+) on to (\S+)", text
    ).groups()
    out, back = (
        [leg for leg in legs if leg[end] == name]
        for end, name in [("src", origin), ("dst", collector)]
    )
    assert {leg["dst"] for leg in out} == {leg["src"] for leg in back}
    assert (total(out), total(back), len(back)) == (spent, passed, int(mules))
    check_span(text, legs)


def check_strangers(text, legs, alert, past):
    hub, verb, amount, number = re.match(
        r"(\S+) (sent|received) ?(\S*) (?:to|from) (\d+) new", text
    ).groups()
    fan = [leg for leg in legs if leg["src" if verb == "sent" else "dst"] == hub]
    assert (len(fan), total(fan)) == (int(number), amount) or (len(fan), amount) == (12, "")
    check_span(text, fan)
    for leg in fan:
        check_first_contact(text, [], {"transaction": leg}, past)
    for leg in legs:
        assert (
            leg in fan
            or f"{total([leg])} on to {leg['dst']}" in text
            or f"{total([leg])} from {leg['src']}" in text
        )


def check_structuring(text, legs, alert, past):
    assert all(7000 <= leg["amount"] < 10_000 for leg in legs)
    assert f"{len(legs)} payments just under 10,000.00" in text
    assert f"{total(legs)} in all" in text
    check_span(text, legs)


def check_first_contact(text, legs, alert, past):
    own = alert["transaction"]
    between = [each for each in past[own["src"]] if own["dst"] in (each["src"], each["dst"])]
    assert not [each for each in between if 0 < seconds(own) - seconds(each) < 40 * 86_400]


def check_amount(text, legs, alert, past):
    account, verb, usual = re.search(
        r"what (\S+) usually (\w+), which is about (\S+)", text
    ).groups()
    own, usual = alert["transaction"], float(usual.replace(",", ""))
    end = "src" if verb == "sends" else "dst"
    earlier = [
        r["amount"]
        for r in past[account]
        if r[end] == account and r["ts"] < alert["window"]["start"]
    ]
    assert min(earlier) - 0.02 <= usual <= max(earlier) + 0.02
    assert text.startswith(total([own]))
    assert own["amount"] < usual / 2.9 if "far below" in text else own["amount"] > 2.9 * usual


def check_burst(text, legs, alert, past):
    account, verb, number = re.match(
        r"(\S+) (sent|received) (\d+) payments in this window", text
    ).groups()
    end, today = "src" if verb == "sent" else "dst", alert["window"]["start"][:10]
    assert int(number) == sum(r[end] == account and r["ts"][:10] == today for r in past[account])


def check_overview(text, legs, alert, past):
    account, sent, received = re.search(
        r"out (?:this payment, sent by )?(\S+?)[:,].* sent (\d+) payments? and received (\d+)", text
    ).groups()
    end_s = seconds({"ts": alert["window"]["end"]})
    live = [each for each in past[account] if 0 < end_s - seconds(each) <= 10 * 86_400]
    assert [sum(r[end] == account for r in live) for end in ("src", "dst")] == [
        int(sent),
        int(received),
    ]
    assert text.split()[0] in alert["detectors"]


def check_timing(text, legs, alert, past):
    start_s, times = (
        seconds({"ts": alert["window"]["start"]}),
        list(map(seconds, past[text.split()[0]])),
    )
    days = int(match[1]) if (match := re.search(r"(\d+) days$", text)) else 1
    if "first seen" in text:
        assert min(times) >= start_s - (days - 1) * 86_400
    else:
        assert not [each for each in times if start_s - days * 86_400 <= each < start_s]


CHECKS = {
    "cycle": check_trail,
    "chain": check_trail,
    "scatter_gather": check_scatter_gather,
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
    "rapid": lambda text, legs, alert, past: check_span(text, [*legs, alert["transaction"]]),
}


@pytest.fixture(scope="module")
def past(village):
    """Each account's transactions."""
    by_account = {}
    for window in village[0]:
        for record in window.transactions.records():
            for account in {record["src"], record["dst"]}:
                by_account.setdefault(account, []).append(record)
    return by_account


def test_every_reason_is_true(village, model, past):
    threshold, codes = 0.05 if model.supervised else 0.97, Counter()
    for alert in alerts_of(run(engine_for(model, alert_threshold=threshold), village[0])):
        evidence = {record["id"]: record for record in alert["evidence"]}
        assert all(record in past[record["src"]] for record in evidence.values())
        assert alert["transaction"] in alert["evidence"]
        assert 1 <= len(alert["reasons"]) <= 4
        assert len(evidence) <= 40
        for reason in alert["reasons"]:
            codes[reason["code"]] += 1
            if reason["code"] == "known_fraud":
                named = [
                    account for account in alert["accounts"] if account in reason["text"].split()
                ]
                assert any(
                    village[1][r["id"]] and r["ts"] < alert["window"]["start"]
                    for r in past[named[0]]
                )
            else:
                legs = [evidence[each] for each in reason["evidence_ids"]]
                CHECKS[reason["code"]](reason["text"], legs, alert, past)
    assert set(codes) >= set(CHECKS) - {"rapid", "dormant_account"}


def test_the_first_reason_is_what_drove_the_score(village, plain_model):
    alerts = alerts_of(run(engine_for(plain_model, alert_threshold=0.99), village[0]))
    patterns = {"cycle", "chain", "scatter_gather", "fan_in", "fan_out", "structuring"}
    named = {True: set(), False: set()}
    for alert in alerts:
        if (evidence := alert["detectors"]["patterns"]) > 0.999 or evidence == 0:
            named[evidence > 0].add(alert["reasons"][0]["code"])
    assert named[True] == patterns
    assert named[False]
    assert named[False].isdisjoint(patterns)


def fan(prefix, number):
    return [f"{prefix}.{n}>HUB" for n in range(number)]


@pytest.mark.parametrize(
    ("days", "shown", "habit"),
    [
        ([["o>HUB"]] * 5 + [fan("a", 45)], 32, "; usually 0 or 1"),
        ([fan("a", 2), fan("b", 9)], 9, r"; usually (1 or 2|2 or 3)"),
        ([fan(prefix, 20) for prefix in "abcd"] + [fan("e", 45)], 32, "; usually about 20"),
        ([fan(n, 20) for n in range(300)] + [fan("e", 45)], 32, "; usually about 20"),
        ([["HUB>o"], fan("a", 9)], 9, "; usually none"),
        ([fan("a", 9)], 9, "; it has no earlier history"),
        ([["HUB>o", *fan("a", 9)]], 9, "within 8 hours"),
        ([fan("a", 45)], 32, "and 45 within 3 days"),
    ],
)
def test_a_fan_states_the_habit_from_before_it(days, shown, habit):
    snapshot = snapshots([day(n, *each) for n, each in enumerate(days)])[-1]
    legs = legs_at(whole(snapshot), range(len(snapshot.edges))[-shown:])
    assert re.search(f"{habit}$", strangers_text(legs[0].receiver, RECEIVER, legs))


def told(days, code, memory=None):
    """The reasons of this kind that would be true of the last payment."""
    snapshot = snapshots([day(n, *each) for n, each in enumerate(days)], memory=memory)[-1]
    (leg,) = legs_at(whole(snapshot), [len(snapshot.edges) - 1])
    leg = replace(leg, features=dict(zip(EDGE_FEATURES, snapshot.edge_features[-1], strict=True)))
    return [each.text for fact in FACTS if (each := fact.tell(leg)) and each.code == code]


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
    candidates = Candidates(scored, scored.shortlist(0, []))
    explanations = [candidates.explain(row) for row in range(20)]
    named = ["this payment"] * 20
    if driver != "dyngcn":
        of_accounts = scored.output.inputs.detection(driver).scores
        roles = of_accounts[snapshot.new_ends].argmax(0).tolist()
        named = [each.leg.party(roles[each.row]) for each in explanations]
        assert set(roles[:20]) == {0, 1}
    for each, name in zip(explanations, named, strict=True):
        assert each.reasons[-1].text.startswith(f"{driver} singles out {name}")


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
