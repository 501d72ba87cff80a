"""--rules, as a user types it."""

import csv
import json
from pathlib import Path

import pytest

from eddywatch.consumers.alerts.screening import is_by_rule

QUICK = "--detectors patterns --device cpu --window 1d --rules rules.toml"
RULES = """
[[rule]]
name = "large [first]"
when = "amount > 1000"
limit = 2

[[rule]]
name = "never"
when = "amount < 0"
action = "shadow"

[[watch]]
account = "{watched}"
reason = "<b>Reported</b>"
"""


@pytest.fixture
def rows(eddywatch):
    assert eddywatch("simulate --out town.csv --people 60 --days 30 --scheme-rate 12")[0] == 0
    with Path("town.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    Path("rules.toml").write_text(RULES.format(watched=rows[0]["dst"]))
    return rows


def test_replay_alerts_from_the_first_record_and_reports_each_rule(eddywatch, rows):
    status, out, err = eddywatch(f"replay town.csv {QUICK} --rule-hits hits.json --report r.html")
    assert status == 0, err
    alerts = [*filter(is_by_rule, map(json.loads, out.splitlines()))]
    hits = json.loads(Path("hits.json").read_text())["rules"]
    watched = {row["id"] for row in rows if rows[0]["dst"] in (row["src"], row["dst"])}
    assert rows[0]["id"] in watched <= {alert["transaction"]["id"] for alert in alerts}
    assert hits["watch_list"]["hits"] == hits["watch_list"]["alerts"] == len(watched)
    large, labels = hits["large [first]"], [r["label"] for r in rows if float(r["amount"]) > 1000]
    assert (large["hits"], large["precision"]) == (len(labels), labels.count("1") / len(labels))
    assert large["hits"] - large["alerts"] == large["withheld"] > 0
    assert (hits["never"]["hits"], hits["never"]["precision"]) == (0, None)
    assert all(words in err for words in (f"({len(alerts)} by the rules)", "large [first]"))
    assert "<b>Reported" not in Path("r.html").read_text()


def test_evaluate_reports_the_hits_of_its_test_period(eddywatch, rows):
    status, out, err = eddywatch(f"evaluate town.csv {QUICK} --label-delay 0s --json")
    assert status == 0, err
    result = json.loads(out)
    tested = [row for row in rows if row["ts"] >= result["test_from"]]
    labels = [row["label"] for row in tested if float(row["amount"]) > 1000]
    large = result["rules"]["large [first]"]
    assert (large["hits"], large["fraud"]) == (len(labels), labels.count("1"))


def test_a_bad_rule_is_refused_before_the_history_is_read(eddywatch):
    Path("rules.toml").write_text('[[rule]]\nname = "typo"\nwhen = "chanel = \'web\'"')
    Path("town.csv").write_text("not a history")
    status, _, err = eddywatch(f"replay town.csv {QUICK} --attributes channel")
    assert status == 1
    assert "rule 'typo': there is no field 'chanel'. The nearest is channel" in err
