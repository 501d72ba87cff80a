"""The onward payment of flagged money joins the case."""

from collections import Counter

import numpy as np
import orjson
import pytest

from eddywatch.consumers.alerts.cash_outs import CashOuts
from eddywatch.consumers.alerts.choosing import Chooser
from eddywatch.consumers.alerts.policy import Policy
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import keys_of
from tests.consumers.alerts.test_schema import VALIDATOR
from tests.consumers.engine.test_erasure import traces
from tests.streams import Row, transactions_of
from tests.trained import alerts_of, engine_for, run

TODAY = 15
VICTIM = keys_of(["the-victim"])[0]


@pytest.fixture
def quick_model(plain_model):
    return plain_model.only(["arrival", "patterns"])


@pytest.fixture
def flagged_in(monkeypatch):
    """Only the victim's payments have the evidence, and only in these passes."""
    stages = {"arrival", "window"}

    def has_evidence(self, candidates):
        return (candidates.ends[0] == VICTIM) & (candidates.stage in stages)

    monkeypatch.setattr(Policy, "has_evidence", has_evidence)
    monkeypatch.setattr(Chooser, "least_strength", lambda *_: 0)
    monkeypatch.setattr(Chooser, "escalations", lambda _, each: np.zeros(len(each.batch), bool))
    return stages


@pytest.fixture
def start(village, quick_model, flagged_in):
    def start(**settings):
        engine = engine_for(quick_model, **settings or {"alerts_per_day": 100})
        for window in village[0][:TODAY]:
            engine.prime(window)
        return engine

    return start


@pytest.fixture
def paying(village):
    def paying(*payments, receiver="the-mule"):
        """The victim's 4,200 at noon, and then the receiver's (hours later, payee, amount)."""
        noon_us = village[0][TODAY].index * DAY_US + 12 * HOUR_US
        onward = [
            Row(f"out {n}", receiver, payee, noon_us + hours * HOUR_US, amount)
            for n, (hours, payee, amount) in enumerate(payments)
        ]
        return transactions_of([Row("in", "the-victim", receiver, noon_us, 4200.0), *onward])

    return paying


def settle(engine, paid):
    """The alerts and the withheld records, by their transactions' ids."""
    alerts, records = engine.score(paid).alerts, []
    for index in np.unique(paid["ts_us"] // DAY_US).tolist():
        engine.close(index)
        alerts += (result := engine.decide()).alerts
        records += result.held_back
    return ({each["transaction"]["id"]: each for each in part} for part in (alerts, records))


@pytest.mark.parametrize("stage", ["arrival", "window"])
def test_it_alerts_in_the_pass_that_flagged_the_receipt(start, paying, flagged_in, stage):
    flagged_in.intersection_update({stage})
    alerts, records = settle(start(), paying((2, "the-exit", 4000.0), (3, "another", 4000.0)))
    assert ([*alerts], records) == (["in", "out 0"], {})
    receipt, onward = alerts.values()
    assert (onward["case_id"], onward["stage"]) == (receipt["case_id"], stage)
    assert onward["reasons"] == [
        {
            "code": "cash_out",
            "text": "the-mule sent 4,000.00 on to the-exit within 2 hours of receiving 4,200.00"
            " from the-victim, which has alerted",
            "evidence_ids": ["in", "out 0"],
        }
    ]
    assert (onward["accounts"][0], onward["amount_at_risk"]) == ("the-mule", 4200)
    VALIDATOR.validate(orjson.loads(orjson.dumps(onward)))


def test_neither_batches_nor_restarts_matter(start, paying, quick_model):
    paid, engine, alerts = paying(*((n + 1, f"exit {n}", 1000.0) for n in range(6))), start(), []
    for row in range(len(paid)):
        alerts += engine.score(paid.take(np.array([row]))).alerts
        engine.restore(unpack(pack(engine.state())), quick_model)
    assert alerts == start().score(paid).alerts
    assert len(alerts) > 1


def test_parts_past_the_cases_limit_are_withheld_in_it(start, paying):
    alerts, records = settle(start(), paying(*((n + 1, f"exit {n}", 1000.0) for n in range(6))))
    assert sorted([*alerts, *records]) == ["in", *(f"out {n}" for n in range(4))]
    assert {(each["cause"], each["case_id"]) for each in records.values()} == {
        ("case_limit", alerts["in"]["case_id"])
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"alerts_per_day": 0.5}, "budget"), ({"alert_threshold": 0.5}, "low_score")],
)
def test_so_is_one_that_cannot_alert(start, paying, settings, cause):
    alerts, records = settle(start(**settings), paying((2, "the-exit", 4000.0)))
    assert (records["out 0"]["cause"], [*alerts]) == (cause, ["in"])
    assert records["out 0"]["case_id"] == alerts["in"]["case_id"]


def test_and_one_without_a_tenth_of_the_evidence(start, paying, monkeypatch):
    monkeypatch.setattr(Chooser, "least_plausible", lambda *_: np.inf)
    alerts, records = settle(start(), paying((2, "the-exit", 4000.0)))
    assert (records["out 0"]["cause"], [*alerts]) == ("low_score", ["in"])
    assert records["out 0"]["case_id"] == alerts["in"]["case_id"]


@pytest.mark.parametrize(
    ("hours", "amount", "joins"),
    [(2, 30, False), (2, 9000, False), (120, 1000, False), (120, 4000, True), (300, 4000, False)],
)
def test_other_money_is_left_alone(start, paying, hours, amount, joins):
    alerts, records = settle(start(), paying((hours, "the-exit", float(amount))))
    assert ("out 0" in alerts, records) == (joins, {})


def test_and_so_is_a_shops(start, paying, village):
    receivers = (name for each in village[0][:TODAY] for name in each.transactions["dst"])
    ((shop, _),) = Counter(receivers).most_common(1)
    alerts, records = settle(start(), paying((2, "a-supplier", 4000.0), receiver=shop))
    assert ([*alerts], records) == (["in"], {})


def test_an_erased_victims_money_is_not_followed(start, paying):
    engine, paid = start(), paying((2, "the-exit", 4000.0))
    assert engine.score(paid.take(np.array([0]))).alerts
    engine.erase(["the-victim"])
    assert traces(engine, ["the-victim"]) == []
    assert not engine.score(paid.take(np.array([1]))).alerts


def test_what_alerts_for_being_at_the_very_top_is_no_weak_cash_out(
    quick_model, village, monkeypatch
):
    monkeypatch.setattr(StreamingECDF, "top", lambda *_: 0.0)
    engine = engine_for(quick_model, alert_rate=0.005)
    monkeypatch.setattr(CashOuts, "follow", lambda *_: {})
    records = [each for result in run(engine, village[0][30:42]) for each in result.held_back]
    assert records
    assert "low_score" not in {each["cause"] for each in records}


def test_no_alert_tells_of_one_hop_twice_or_calls_one_payment_a_fan(quick_model, village):
    alerts = alerts_of(run(engine_for(quick_model, alert_rate=0.03), village[0][30:42]))
    hops = [(a["reasons"], r) for a in alerts for r in a["reasons"] if r["code"] == "cash_out"]
    assert {" sent " in hop["text"] for _, hop in hops} == {True, False}
    for own, hop in hops:
        ids, others = {*hop["evidence_ids"]}, [{*r["evidence_ids"]} for r in own if r is not hop]
        if " sent " in hop["text"]:
            assert ids not in others
        else:  # another reason tells of it, or the ring that has taken that one's place
            assert any(ids <= each for each in others)
    assert all(own[-1] is hop for own, hop in hops)
    chains = [a for a in alerts if a["typology"] == "chain" and len(a["evidence"]) == 1]
    assert not [a for a in chains if "collector" in a["roles"].values()]
    assert not [a for a in alerts if a["typology"].startswith("fan") and len(a["evidence"]) == 1]
