import gc

from eddywatch.consumers.report.cases import (
    KINDS,
    MOST_ALERTS,
    MOST_CASES,
    Case,
    TopCases,
    payment_of,
)
from eddywatch.consumers.report.precision import LabelCounts
from eddywatch.models import registry
from tests.consumers.report.samples import SHAPES, alert


def test_a_rare_kind_is_not_crowded_out_by_higher_scores():
    book = TopCases()
    book.add(alert(SHAPES["cycle"], case="ring", score=0.5), 0)
    for n in range(50):
        book.add(alert(["AB"], "fan_in", case=f"fan {n}", score=0.9 + n / 1000), 0)
    assert [case.id for case in book.top()][:4] == ["fan 49", "ring", "fan 48", "fan 47"]
    assert (len(book.top()), book.opened) == (MOST_CASES, 51)


def test_a_chain_that_closes_is_one_case_shown_as_a_ring():
    book = TopCases()
    book.add(alert(SHAPES["cycle"][:-1], "chain", score=0.9999), 1)
    book.add(alert(SHAPES["cycle"], "cycle", score=0.99), -1)
    (case,) = book.top()
    assert (case.kind, case.label_counts) == ("Cycle", LabelCounts(unlabelled=1, fraud=1))
    assert case.alerted == {("case-1/3", "C", "E", False), ("case-1/4", "E", "F", False)}


def test_a_fan_in_that_scatters_is_shown_as_a_gather_scatter():
    case = Case("case-1")
    case.add(alert(SHAPES["gather_scatter"][:3], "fan_in", score=0.9999))
    case.add(alert(SHAPES["gather_scatter"], "gather_scatter", score=0.99))
    assert case.kind == "Gather-scatter"


def test_every_pattern_has_a_name():
    assert set(KINDS) == set(SHAPES) == set(registry.expand(["patterns"]))


def test_evidence_is_joined_from_overlapping_alerts_in_order_of_time():
    first, second = (alert(SHAPES["fan_out"][:n], "fan_out") for n in (2, 3))
    first["evidence"][1]["ts"] = second["evidence"][1]["ts"] = "1970-01-01T00:00:00.500000Z"
    apart = alert(["XY"], "fan_out", case="apart")
    assert Case("case-1", alerts=[first, apart, second]).evidence() == second["evidence"]


def test_an_alert_that_is_not_kept_still_marks_its_transaction():
    case = Case("case-1")
    for n in range(1, 11):
        case.add(alert(SHAPES["fan_in"][:n], "fan_in", score=n / 11))
    assert case.alerted == set(map(payment_of, case.evidence()))


def test_payments_that_share_an_id_are_all_evidence_and_only_one_is_marked():
    ring = alert(SHAPES["cycle"])
    for record in ring["evidence"]:
        record["id"] = "1"
    case = Case("case-1", alerts=[ring])
    assert (case.evidence(), len(case.alerted)) == (ring["evidence"], 1)


def test_a_case_that_comes_back_to_the_top_has_its_whole_count():
    book = TopCases()
    book.add(alert(["AB"], case="slow", score=0.1), 0)
    for n in range(MOST_CASES):
        book.add(alert(["AB"], case=str(n), score=0.5), 0)
    for _ in range(20):
        book.add(alert(["AB"], case="slow", score=0.9), 0)
    best = book.top()[0]
    assert (best.id, best.label_counts.total, len(best.alerts)) == ("slow", 21, MOST_ALERTS)


def test_what_is_kept_does_not_grow_with_the_stream(monkeypatch):
    monkeypatch.setattr("eddywatch.consumers.report.cases.MOST_COUNTED_CASES", 50)
    book = TopCases()
    for n in range(1000):
        book.add(alert(["AB"], case=str(n), score=n / 1000), 0)
    kept, reached = [vars(book)], 0
    while kept := [each for each in gc.get_referents(*kept) if not isinstance(each, type)]:
        reached += len(kept)
    assert book.opened == 1000
    assert reached < 1000
