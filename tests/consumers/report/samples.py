"""Alerts and results, written by hand."""

import numpy as np

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.report import Report
from eddywatch.consumers.report.details import CaseDetails
from eddywatch.consumers.report.drawing import draw
from eddywatch.consumers.report.records import payment_of
from eddywatch.stream.labels import LabelBatch, Verdict
from eddywatch.stream.times import HOUR_US, MINUTE_US, format_instant
from eddywatch.stream.transactions import UNLABELLED, Transactions

SHAPES = {
    "cycle": ["FD", "DB", "BC", "CE", "EF"],
    "chain": ["AB", "BC", "CD", "DE"],
    "scatter_gather": ["AB", "AC", "AD", "BZ", "CZ", "DZ"],
    "gather_scatter": ["AH", "BH", "CH", "HX", "HY", "HZ"],
    "pass_through": ["AM", "MX", "MY"],
    "fan_in": [(f"payer {n}", "hub") for n in range(30)],
    "fan_out": [("hub", f"payee {n}") for n in range(6)],
    "structuring": ["AB"] * 6,
    "shared_entity": ["AX", "BX", "CY"],
}


def alert(pairs, code="cycle", *, case="case-1", amount=950.0, suspect=None, **more):
    """On the last of these payments, which come a minute apart."""
    evidence = [
        {
            "id": f"{case}/{n}",
            "src": src,
            "dst": dst,
            "amount": amount,
            "ts": format_instant(n * MINUTE_US),
        }
        for n, (src, dst) in enumerate(pairs)
    ]
    accounts = list(dict.fromkeys([suspect or pairs[0][0], *(end for p in pairs for end in p)]))
    text = f"Money went through {', '.join(accounts[:5])}"
    return {
        "alert_id": f"alert:{evidence[-1]['id']}",
        "case_id": case,
        "stage": "arrival",
        "transaction": evidence[-1],
        "typology": code,
        "accounts": accounts,
        "roles": dict.fromkeys(accounts, "mule"),
        "amount_at_risk": amount or 0.0,
        "amount_currency": None,
        "funds": None,
        "warm_up": False,
        "score": 0.99999,
        "one_in": 40_000,
        "probability": None,
        "reasons": [{"code": code, "text": text, "evidence_ids": [e["id"] for e in evidence]}],
        "evidence": evidence,
        "recent": [],
    } | more


def withheld(raised, cause="budget"):
    """The record that this alert would have been."""
    return {key: raised[key] for key in ("alert_id", "transaction", "case_id")} | {"cause": cause}


def drawing_of(raised):
    return draw(CaseDetails([raised], {payment_of(raised["transaction"])}), raised["roles"])


def result(index=0, alerts=(), score=(0.5,) * 10, label=UNLABELLED, held_back=(), trained_on=0):
    """The first transactions are the alerts' own."""
    names = [payment_of(each["transaction"]) for each in alerts]
    names += [(f"t{n}", "A", "B") for n in range(len(names), len(score))]
    ids, src, dst = ([each[part] for each in names] for part in range(3))
    rows = Transactions.of(ids, src, dst, index * HOUR_US, label=label)
    scores = np.array(score, np.float64)
    return Result(
        index, rows, 0, scores, alerts=[*alerts], held_back=held_back, trained_on=trained_on
    )


def page(*results, title="history.csv", table=()):
    report = Report(title, HOUR_US)
    for each in results:
        report.add(each)
    return report.html(table)


def of_topics(*alerts, held_back=(), verdicts=()):
    """`verdicts` has pairs of an alert and whether it was fraud, in time order."""
    report = Report("alerts")
    report.add_alerts(alerts)
    report.add_withheld(held_back)
    given = [Verdict(each["alert_id"], fraud, n, "") for n, (each, fraud) in enumerate(verdicts)]
    report.add_labels(LabelBatch.of([], given))
    return report
