"""An analyst's commands on the real broker: `alerts`, `report` and `verdict`."""

import csv
import re
import subprocess
import sys
from datetime import UTC
from pathlib import Path
from zoneinfo import ZoneInfo

import orjson
import pytest

from eddywatch.consumers.cli import verdicts
from eddywatch.consumers.cli.period import Period
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US, SECOND_US, now_us
from tests.consumers.rig import ALERT
from tests.consumers.toys import withheld_record

ADDED = "stage", "typology", "roles", "amount_at_risk", "amount_currency", "funds", "one_in"


def alert(day, case, typology, src="V", dst="M"):
    ts = f"2026-03-{day:02}T12:00:00Z"
    paid = {"id": f"t{day}", "src": src, "dst": dst, "amount": 100.0 * day, "ts": ts}
    added = "arrival", typology, {dst: "mule", src: "victim"}, paid["amount"], None, None, 900
    return {
        "schema": 1,
        "alert_id": f"a{day}",
        "case_id": case,
        "model": "m",
        "window": {"start": ts, "end": ts},
        "transaction": paid,
        "accounts": [dst, src],
        "warm_up": False,
        "score": 0.999,
        "detectors": {},
        "reasons": [{"code": "cycle", "text": "It came back", "evidence_ids": [paid["id"]]}],
        "evidence": [paid],
        **(dict(zip(ADDED, added, strict=True), probability=None, recent=[]) if typology else {}),
    }


ALERTS = [
    alert(1, "case-old", None, "A", "B"),  # as release 0.1.0 wrote them
    alert(2, "case-scam", "scam"),
    alert(3, "case-fan", "fan_in", "W") | {"held_until": "2026-03-03T18:00:00Z"},
    alert(4, "case-scam", "scam"),
]
WITHHELD = [
    withheld_record(alert(5, None, None)["transaction"]) | {"case_id": "case-held"},
    withheld_record(ALERTS[2]["transaction"]) | {"alert_id": "a3"},  # which alerted later
]


@pytest.fixture
def analyst(rig, eddywatch, monkeypatch):
    """Runs a command on topics that hold those, a foreign message, and an aborted alert."""
    for name in "bootstrap_servers", "alerts_topic", "labels_topic":
        monkeypatch.setenv(f"EDDYWATCH_{name.upper()}", rig.options[name])
    topics = {f"{rig.name}.{each}": {"num_partitions": 2} for each in ("alerts", "alerts.withheld")}
    rig.admin.create_topics(topics | {f"{rig.name}.labels": {}}, wait_for_metadata=True)
    alerts, withheld = topics
    with rig.producer(transactional_id=rig.name) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(alerts, orjson.dumps(alert(9, "case-aborted", "scam"))).get(30)
        producer.abort_transaction()
        producer.begin_transaction()
        for number, each in enumerate([*ALERTS, "foreign"]):
            producer.send(alerts, orjson.dumps(each), partition=number % 2)
        for each in WITHHELD:
            producer.send(withheld, orjson.dumps(each))
        producer.commit_transaction()
    rig.alerts()  # which waits for the commit's marker
    return eddywatch


def sent(rig):
    return [tuple(orjson.loads(each.value).values()) for each in rig.read("labels")]


def exported(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return {row["case_id"]: row for row in csv.DictReader(file)}


def fill_in(path, **given):
    rows = [row | {"verdict": given.get(id[5:], "")} for id, row in exported(path).items()]
    with Path(path).open("w", encoding="utf-16", newline="") as file:
        (writer := csv.DictWriter(file, sorted(rows[0]), delimiter=";")).writeheader()
        writer.writerows(rows)


def test_a_look_up_ends_by_itself_with_the_matches_in_time_order(analyst):
    for flags, expected in {
        "--no-follow": "a1 a2 a3 a4",
        "--since 2026-03-02 --until 2026-03-03": "a2 a3",
        "--since 2026-03-03T15:00Z": "a3 a4",
        "--account A --account W": "a1 a3",
        "--case case-scam --until 2026-03-04T12:00:00Z": "a2",
        "--typology Fan-in --typology cycle": "a1 a3",
        "--account M --withheld": "a2 a3 a4 t5/0",
    }.items():
        status, out, _ = analyst(f"alerts {flags}")
        found = [orjson.loads(line)["alert_id"] for line in out.splitlines()]
        assert (status, found) == (0, expected.split()), flags
    assert "have these typologies: scam, " in analyst("alerts --typology scams")[2]
    assert "There is no topic nowhere" in analyst("alerts --case c --alerts-topic nowhere")[2]


def test_from_the_export_to_verdicts_and_back_into_the_report(analyst, rig):
    rig.send([orjson.dumps(ALERT | {"transaction": ALERTS[1]["transaction"]})], suffix="alerts")
    assert "2 cases with 2 alerts" in analyst("report --since 2026-03-02 --until 2026-03-03")[2]
    assert "case-fan" in (page := Path("report.html").read_text())
    assert re.search("<title>Cases on the topic .*alerts, from 2026-03-02 to 2026-03-03 ", page)
    fill_in("cases.csv", scam=" Fraud", fan="no")
    assert "not an unedited list of cases" in analyst("report")[2]

    assert "2 alerts" in analyst("verdict cases.csv")[2]
    assert sorted(sent(rig)) == [("a2", 1), ("a3", 0)]  # and not a4, which the analyst never saw
    assert "overturns 1 earlier verdict" in analyst("verdict case-scam clean")[2]
    status, _, err = analyst("verdict cases.csv")
    assert (status, sent(rig)[2:]) == (0, [("a2", 0), ("a4", 0)])
    assert "Left alone: case-scam" in err

    rig.send([orjson.dumps({"id": "t1", "label": 1}), b"junk"], suffix="labels")
    assert analyst("report --cases all.csv")[0] == 0
    known = {id: (row["verdict"], row["label"]) for id, row in exported("all.csv").items()}
    assert known == {
        "case-old": ("", "fraud"),
        "case-scam": ("clean", ""),
        "case-fan": ("clean", ""),
    }


def test_one_bad_row_or_id_sends_nothing(analyst, rig, monkeypatch):
    for rows, cause in {
        "case-gone,fraud,": "line 3: no alert or case has the id 'case-gone'",
        "case-fan,fraud,a3 a2": "line 3: case-fan has no alert 'a2'",
        "a4,clean,": "line 3: it contradicts line 2",
        "a1,unsure,": "line 3: expected the verdict",
    }.items():
        Path("cases.csv").write_text(f"case_id,verdict,alert_ids\ncase-scam,fraud,\n{rows}")
        status, _, err = analyst("verdict cases.csv")
        assert (status, cause in err, "Nothing was sent" in err) == (1, True, True), err
    assert "the id 'a9'" in analyst("verdict a1 a9 fraud")[2]
    assert "add fraud or clean" in analyst("verdict a1")[2]
    assert sent(rig) == []

    for limit in "MOST_VERDICTS", "MOST_REMEMBERED", "MOST_ALERT_IDS":
        monkeypatch.setattr(verdicts, limit, 1)
    Path("cases.csv").write_text("case_id,verdict,alert_ids\ncase-scam,fraud,a4")
    err = analyst("verdict cases.csv")[2]
    assert sent(rig) == [("a2", 1), ("a4", 1)]  # since the export had no room for the first
    assert "take 2 windows" in err
    assert "may reject 1 of these" in err


def test_a_verdict_on_what_was_only_withheld_is_a_label_on_its_payment(analyst, rig):
    assert "labels on 1 withheld payment" in analyst("verdict t5/0 a3 fraud")[2]
    assert analyst("verdict case-held clean")[0] == 0
    assert sent(rig) == [("a3", 1), ("t5", "V", "M", 1), ("t5", "V", "M", 0)]


def test_a_period_is_read_in_the_given_zone_or_back_from_now():
    day = Period.parse("1970-01-02", "1970-01-02", ZoneInfo("Asia/Tokyo"))
    assert day == Period(15 * DAY_US // 24, 39 * DAY_US // 24)
    assert day.in_words(ZoneInfo("Asia/Tokyo")) == "from 1970-01-02 to 1970-01-02"
    assert abs(Period.parse("7d", None, UTC).since_us + 7 * DAY_US - now_us()) < 60 * SECOND_US
    for since, until in ("03/04/2026", None), (None, "9999-12-31"), ("1d", "2d"):
        with pytest.raises(EddywatchError, match=r"^--(since|until)"):
            Period.parse(since, until, UTC)


def test_none_of_them_waits_for_torch():
    modules = ", ".join(f"eddywatch.consumers.cli.{each}" for each in ("looking_up", "reporting"))
    code = f"import sys, {modules}, {verdicts.__name__}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
