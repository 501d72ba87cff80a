"""The labels topic and the allow-list, on the real broker."""

import shutil
from collections import Counter

import orjson
import pytest

from eddywatch.consumers.kafka import consumer as source
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.label_messages import LabelDecoder
from tests.consumers.rig import START_S, undisturbed


def label(second, **fields):
    message = {"id": f"t{second}", "src": "A", "dst": "B", "label": 1}
    return orjson.dumps(message | {"label_ts": START_S + second} | fields)


def decoded(values):
    return LabelDecoder(Fields()).decode(values, [""] * len(values), [0] * len(values)).batch


def test_a_backlog_waits_for_its_labels_and_holds_only_so_many_early_ones(rig, monkeypatch):
    monkeypatch.setattr(source, "MAX_POLL_RECORDS", 10)
    monkeypatch.setattr("eddywatch.stream.labels.MOST_EARLY", 20)
    labels = [label(second) for second in range(400)]
    rig.create()
    rig.create(partitions=2, suffix="labels")
    rig.send(range(60))
    rig.send(labels, partitions=(0, 1), suffix="labels")
    service = rig.run_until_scored(60)
    assert rig.alert_ids() == undisturbed(range(60), labels=decoded(labels))
    assert rig.alert_ids() != undisturbed(range(60))
    assert 20 <= service.value("waiting_labels") < 40
    assert service.value("labels_total", outcome="accepted") == 50 + service.value("waiting_labels")
    assert service.value("label_lag_records") > 300
    assert service.value("lag_records") == 0


def test_a_topic_that_appears_later_is_read_and_bad_labels_are_rejected(rig):
    good = [label(45), label(41, alert_id="no-such-alert")]
    today = label(45, label_ts=None)
    rig.create()
    rig.send(range(40))
    with rig.running() as service:
        service.until_scored(40)
        rig.create(suffix="labels")
        bad = [label(41, label="maybe"), label(41, label_ts="2150-01-01")]
        rig.send([*good, *bad, None, today], suffix="labels")
        rig.send(range(40, 70))
        service.until_scored(70)
    assert [(each["position"], each["code"]) for each in rig.rejects()] == [
        (f"{rig.name}.labels:0:{offset}", code)
        for offset, code in [(2, "bad_label"), (3, "future_time"), (1, "unknown_alert")]
    ]
    assert +Counter(service.outcomes()) == {"scored": 70}
    outcomes = ("accepted", "rejected", "skipped")
    assert [service.value("labels_total", outcome=each) for each in outcomes] == [3, 2, 1]
    assert service.value("unmatched_verdicts_total") == service.value("waiting_labels") == 1

    shutil.rmtree(rig.options["state_dir"])
    rig.send(range(70, 90))
    rig.run_until_scored(20)
    assert rig.alert_ids() == undisturbed(range(90), labels=decoded(good))
    assert len(rig.rejects()) == 3


def test_the_allow_list_is_followed_and_survives_a_bad_edit(rig, tmp_path, caplog):
    def listing(seconds):
        entry = '[[allow]]\naccount = "t{}"\nreason = "{}"\nexpires = 2100-01-01\n'
        return "".join(entry.format(second, "x" * 50_000) for second in seconds)

    path = tmp_path / "allow.toml"
    path.write_text("[[allow]]")
    rig.create()
    with pytest.raises(EddywatchError, match="entry 1, account"):
        rig.run_until_scored(1, allow_list=path)

    path.write_text("")
    with rig.running(allow_list=path) as service:
        path.write_text(listing(range(30)))  # more than one Kafka message holds
        service.until(lambda: service.value("allow_list_entries") == 30)
        path.write_text("[[allow")
        service.until(lambda: service.value("allow_list_broken") == 1)
        rig.send(range(40))
        service.until_scored(40)
        path.write_text(listing([]))
        service.until(lambda: service.value("allow_list_broken") == 0)
    assert "The version from before stays in force" in caplog.text
    assert service.value("suppressed_alerts_total") >= 9
    assert {alert["case_id"][:2] for alert in rig.alerts()} == {"t3"}
