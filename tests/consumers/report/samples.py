"""Alerts and results, written by hand."""

from dataclasses import fields

import numpy as np

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.report import Report
from eddywatch.consumers.report.cases import payment_of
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


def alert(
    pairs, code="cycle", *, case="case-1", score=0.999, amount=950.0, suspect=None, stage="arrival"
):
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
    return {
        "case_id": case,
        "stage": stage,
        "transaction": evidence[-1],
        "accounts": accounts,
        "warm_up": False,
        "score": score,
        "detectors": {"dyngcn": 0.5, "patterns": score},
        "reasons": [{"code": code, "text": f"Money went through {', '.join(accounts[:5])}"}],
        "evidence": evidence,
    }


def result(index=0, alerts=(), score=(0.5,) * 10, label=UNLABELLED, withheld=0, trained_on=0):
    """The first transactions are the alerts' own."""
    names = [payment_of(each["transaction"]) for each in alerts]
    names += [(f"t{n}", "A", "B") for n in range(len(names), len(score))]
    ids, src, dst = ([each[part] for each in names] for part in range(3))
    known = {
        "index": index,
        "transactions": Transactions.of(ids, src, dst, index * HOUR_US, label=label),
        "score": np.array(score, np.float64),
        "alerts": list(alerts),
        "withheld": withheld,
        "trained_on": trained_on,
    }
    return Result(**{each.name: known.get(each.name) for each in fields(Result)})


def page(*results, title="history.csv", table=()):
    report = Report(title, HOUR_US)
    for each in results:
        report.add(each)
    return report.html(table)
