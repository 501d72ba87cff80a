from itertools import permutations

import numpy as np
import pytest

from eddywatch.consumers.report.cases import MOST_ALERTS
from eddywatch.consumers.report.details import CaseDetails
from eddywatch.consumers.report.records import payment_of
from eddywatch.consumers.report.summary import MOST_FEATURED, featured
from eddywatch.stream.labels import AccountLabel, IdLabel, LabelBatch, Labels, Verdict
from eddywatch.stream.transactions import Transactions
from tests.consumers.report.samples import SHAPES, alert, of_topics

RING = SHAPES["cycle"]


def only_case(*alerts, **more):
    (case,) = of_topics(*alerts, **more).cases
    return case


def funds(remaining, received=900):
    as_of = "1970-01-02T00:00:00Z"
    return {
        "account": "F",
        "as_of": as_of,
        "received": received,
        "remaining": remaining,
        "moved_on": [],
    }


def test_a_chain_that_closes_is_one_ring_whose_money_counts_once_in_any_order():
    alerts = [
        alert(
            RING[:3],
            "chain",
            amount=1000.0,
            one_in=90_000,
            funds=funds(3),
        ),
        alert(RING[:4], "chain", amount=990.0, funds=funds(1)),
        alert(RING, "cycle", amount=980.0, funds=funds(2, received=449)),
    ]
    for order in permutations(alerts):
        case = only_case(*order, order[0])
        assert (case.typology, case.at_risk, case.one_in) == ("cycle", {None: 1000}, 90_000)
        assert (len(case.stubs), case.details().funds["remaining"]) == (3, 1)
        assert [each.minute for each in case.span] == [0, 4]


def test_a_cash_out_joins_the_drawing_and_does_not_replace_the_reasons():
    roles = {"M": "mule", "V": "victim"}
    scam = alert(["VM"], "first_contact", suspect="M", typology="scam", roles=roles)
    cash_out = alert(["VM", "MC"], "cash_out", suspect="C", amount_at_risk=960.0)
    cash_out["roles"] |= {"C": "collector", "V": "counterparty"}
    case = only_case(cash_out, scam)
    assert (case.typology, case.amount) == ("scam", (960, None))
    assert [*case.roles.items()] == [("M", "mule"), ("C", "collector"), ("V", "victim")]
    assert case.details().evidence == cash_out["evidence"]


def test_the_first_releases_alerts_make_a_case():
    kept = "alert_id", "case_id", "transaction", "accounts", "warm_up", "score", "reasons"
    old = {key: value for key, value in alert(RING).items() if key in (*kept, "evidence")}
    case = only_case(old)
    assert (case.typology, case.amount, case.roles["F"]) == ("cycle", (950, None), None)
    assert "Money went through" in of_topics(old).html()
    assert b"account F, account D" in of_topics(old).cases_csv()


def test_a_rare_typology_is_featured_among_larger_cases():
    fans = [alert(["AB"], "fan_in", case=f"fan {n}", amount=100.0 + n) for n in range(50)]
    shown = featured(of_topics(alert(RING, case="ring", amount=8.0), *fans).cases.by_money())
    assert (shown[0].id, shown[-1].id, len(shown)) == ("fan 49", "ring", MOST_FEATURED)


def test_all_evidence_is_listed_in_order_of_time_and_what_overlaps_is_drawn():
    first, second = (alert(SHAPES["fan_out"][:n], "fan_out") for n in (2, 3))
    first["evidence"][1]["ts"] = second["evidence"][1]["ts"] = "1970-01-01T00:00:00.500000Z"
    apart = alert(["XY"], "fan_out", case="apart")
    details = CaseDetails([first, apart, second], ())
    assert [*details.drawn.values()] == second["evidence"]
    assert details.evidence == [first["evidence"][0], *apart["evidence"], *second["evidence"][1:]]


def test_an_alert_that_is_not_kept_still_counts_and_marks_its_transaction():
    case = only_case(*(alert(SHAPES["fan_in"][:n], "fan_in") for n in range(1, 11)))
    details = case.details()
    assert (len(case.stubs), len(details.alerts)) == (10, MOST_ALERTS)
    assert details.alerted == set(map(payment_of, details.evidence))


def test_the_page_has_the_ids_of_every_alert_for_a_search_to_find():
    alerts = [alert([(f"payer {n}", "hub")], alert_id=f"alert-{n}") for n in range(10)]
    for n, each in enumerate(alerts):
        each["transaction"]["id"] = f"<paid-{n}>"
    html = of_topics(*alerts).html()
    assert all(f"alert-{n}<" in html and f"&lt;paid-{n}&gt;" in html for n in range(10))


def test_payments_that_share_an_id_are_all_evidence_and_only_one_is_marked():
    ring = alert(RING)
    for record in ring["evidence"]:
        record["id"] = "1"
    details = only_case(ring).details()
    assert (details.evidence, len(details.alerted)) == (ring["evidence"], 1)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], None),
        ([(0, True)], "fraud"),
        ([(0, False)], "reopened"),
        ([(1, False)], "clean"),
        ([(0, True), (1, False)], "mixed"),
        ([(0, True), (1, False), (0, False)], "clean"),
    ],
)
def test_a_case_has_the_verdict_that_its_alerts_agree_on(given, expected):
    alerts = alert(RING[:3]), alert(RING)
    assert (
        only_case(*alerts, verdicts=[(alerts[n], fraud) for n, fraud in given]).verdict == expected
    )


def test_the_latest_verdict_wins_whenever_it_is_read():
    report = of_topics(ring := alert(RING))
    for fraud, known_us in (True, 9), (False, 5):
        report.add_labels(LabelBatch.of([], [Verdict(ring["alert_id"], fraud, known_us, "")]))
    assert [case.verdict for case in report.cases] == ["fraud"]


def test_labels_from_the_topic_find_their_payments():
    report = of_topics(*(alert(["AB"], case=name) for name in "abc"))
    paid = Transactions.of(["a/0", "b/0"], ["A", "A"], ["B", "another"], 0)
    ends = np.stack([paid["src_key"], paid["dst_key"]])
    report.add_labels(LabelBatch.of(Labels(paid["id_key"], ends, np.ones(2, bool), paid["ts_us"])))
    report.add_labels(LabelBatch.of([IdLabel("c/0", False, 0), AccountLabel("A", True, 1)]))
    assert [(case.label, case.verdict) for case in report.cases] == [
        ("fraud", None),
        (None, None),
        ("clean", None),
    ]


def test_the_latest_alert_is_kept_however_little_it_tells():
    fan = [alert(SHAPES["fan_in"][:n], "fan_in") for n in range(1, 10)]
    cash_out = alert(SHAPES["fan_in"][:10], "cash_out", funds=funds(7))
    assert only_case(cash_out, *fan).details().funds["remaining"] == 7


def test_a_trial_ring_does_not_speak_for_a_far_larger_chain():
    case = only_case(alert(RING, amount=50.0), alert(RING[:3], "chain", amount=1e6))
    assert (case.typology, case.amount) == ("chain", (1e6, None))
