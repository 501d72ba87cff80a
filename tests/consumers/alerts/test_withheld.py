"""Whatever has the evidence and does not alert is on record once, with the cause."""

from collections import Counter

import orjson
import pytest

from eddywatch.consumers.alerts import flood
from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.candidates import Candidates
from eddywatch.models.rules import RuleSet
from eddywatch.stream.transactions import Window
from tests.consumers.alerts.rings import planted, ring
from tests.consumers.alerts.test_floods import flood_of
from tests.streams import FIRST, day
from tests.trained import alerts_of, engine_for, run


def records_of(results):
    assert [len(each.held_back) for each in results] == [each.withheld for each in results]
    return [record for each in results for record in each.held_back]


def causes_by_id(results):
    return {each["transaction"]["id"]: each["cause"] for each in records_of(results)}


@pytest.fixture
def quick_model(plain_model):
    return plain_model.only(["arrival", "patterns"])


def test_each_is_on_record_once_with_the_score_that_it_had(village, quick_model):
    results = run(engine_for(quick_model, alert_rate=0.002), village[0][:25])
    records = records_of(results)
    assert len({each["alert_id"] for each in records}) == len(records)
    assert "budget" in {each["cause"] for each in records}
    assert orjson.loads(orjson.dumps(records)) == records
    for result in results:
        rows = {record["id"]: row for row, record in enumerate(result.transactions.records())}
        alerted = {alert["alert_id"] for alert in result.alerts}
        for each in result.held_back:
            scores = result.arrival_score if each["stage"] == "arrival" else result.score
            assert each["score"] == scores[rows[each["transaction"]["id"]]]
            assert each["alert_id"] not in alerted


def test_a_case_with_alerts_enough_is_named(village, quick_model):
    rounds = [hop for n in range(6) for hop in ring(15, "FDBC", 40_000 * 1.2**n)]
    *_, result = run(engine_for(quick_model, alert_rate=0.1), planted(village[0][:16], rounds))
    alerts, records = (
        [each for each in part if each["transaction"]["src"] in [*"FDBC"]]
        for part in (result.alerts, result.held_back)
    )
    assert {each["case_id"] for each in records} == {alerts[0]["case_id"]}
    assert Counter(each["cause"] for each in records).most_common(1)[0][0] == "case_limit"
    assert "cycle" in {each["typology"] for each in records}


def test_a_record_names_a_typology_and_not_its_pattern(quick_model, monkeypatch):
    monkeypatch.setattr(flood, "MOST_A_WINDOW", 1)
    monkeypatch.setattr(Candidates, "strongest_patterns", lambda _, r: ["shared_entity"] * len(r))
    results = engine_for(quick_model, alert_threshold=1e-9).push(Window(FIRST, flood_of(9, FIRST)))
    assert {each["typology"] for each in records_of(results)} == {"device_ring"}


def test_a_flood_is_all_there_but_for_what_is_allowed(quick_model, monkeypatch):
    monkeypatch.setattr(flood, "MOST_A_WINDOW", 5)
    engine = engine_for(quick_model, alert_threshold=1e-9)
    engine.allow(AllowList(allow=[{"account": "c99", "reason": "ours", "expires": "2099-01-01"}]))
    results = engine.push(Window(FIRST, paid := flood_of(100, FIRST)))
    ids = [each["transaction"]["id"] for each in alerts_of(results) + records_of(results)]
    assert sorted(ids) == sorted(paid["id"][:99])
    assert ({*causes_by_id(results).values()}, results[0].suppressed) == ({"flood"}, 1)


@pytest.mark.parametrize("start", ["with a model", "cold"])
def test_so_are_hits_past_a_rules_limit(quick_model, start):
    engine = engine_for(None if start == "cold" else quick_model, detectors="arrival,patterns")
    engine.set_rules(RuleSet.parse('rule = [{name = "large", when = "amount > 20", limit = 1}]'))
    window = day(0, "A>B 30", "C>D 5", "E>F 31", "G>H 32")
    early = engine.screen(window.transactions).alerts
    results = run(engine, [window])
    assert [each["transaction"]["id"] for each in early + alerts_of(results)] == ["0.0"]
    assert causes_by_id(results) == {"0.2": "rule_limit", "0.3": "rule_limit"}
