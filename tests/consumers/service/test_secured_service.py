"""The service under TLS, SCRAM and ACLs, and what it lets out."""

import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import orjson
import pytest

from eddywatch.consumers.check.checklist import check
from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.connecting import Denied
from eddywatch.consumers.kafka.follow import follow
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.kafka.topic_history import TopicHistory
from eddywatch.consumers.service import committer
from eddywatch.consumers.service.serving import serve
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import ALERT, START_S, until
from tests.consumers.secured import PASSWORD, least_acls

TOPICS = ("in", "labels", "alerts", "rejected", "journal")
ACCOUNT = "private-account"


@pytest.fixture
def rig(secured, tmp_path, monkeypatch):
    monkeypatch.setattr(committer, "COMMIT_EVERY_US", 200_000)
    with secured.rig(tmp_path) as rig:
        yield rig


def signed_in(secured, rig, **changes):
    quick = {"detectors": "patterns", "device": "cpu", "metrics_port": 0}
    return rig.settings(**secured.scram() | quick | changes)


def create_all(rig):
    rig.admin.create_topics([f"{rig.name}.{each}" for each in TOPICS], wait_for_metadata=True)


def payments(count=6000):
    src, dst = np.random.default_rng(0).integers(3000, size=(2, count))
    return Transactions.of(
        [f"t{number}" for number in range(count)],
        [f"{ACCOUNT}-{each}" for each in src],
        [f"{ACCOUNT}-{each}" for each in dst],
        START_S * SECOND_US + np.arange(count) * 50_000,
        100.0,
    )


def failures(settings):
    return [f"{each.subject}: {each.text}" for each in check(settings) if each.verdict == "fail"]


@contextmanager
def serving(settings, caplog, awaited):
    stop, starts = threading.Event(), caplog.text.count("Reading ")

    def is_there():
        return awaited in caplog.text and caplog.text.count("Reading ") > starts

    with ThreadPoolExecutor(1) as pool:
        service = pool.submit(serve, settings, stop)
        try:
            until(lambda: is_there() or service.done())
            yield
        finally:
            stop.set()
            service.result()


def scrape(caplog):
    port = int(re.findall(r":(\d+)/metrics", caplog.text)[-1])
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def test_the_least_acls_are_enough_and_nothing_private_gets_out(secured, rig, caplog):
    caplog.set_level(logging.DEBUG)
    settings = signed_in(secured, rig, alert_threshold=1e-9)
    create_all(rig)
    secured.allow(least_acls(settings))
    with Publisher(rig.settings()) as publisher:
        publisher.send(payments())
    rig.send([f"not json, {ACCOUNT}".encode()])
    label = {"id": "t1", "src": ACCOUNT, "dst": "B", "label": 1}
    rig.send([orjson.dumps(label)] * 2 + [ACCOUNT.encode()], suffix="labels")

    with serving(settings, caplog, "Scoring with model"):
        metrics = scrape(caplog)
    with serving(settings, caplog, "Resuming from a checkpoint"):
        assert failures(settings) == []  # were it fenced by this, its next commit would fail
    assert "Trying again" not in caplog.text
    assert rig.alerts()
    assert len(rig.rejects()) == 2
    assert "--window was 10s" in failures(signed_in(secured, rig, window="1m"))[0]

    saved = list(settings.state_dir.rglob("*"))
    assert any(path.suffix == ".checkpoint" for path in saved)
    assert [path for path in saved if path.stat().st_mode & 0o077] == []
    written = [record.value for each in TOPICS[2:] for record in rig.read(each)]
    written += [path.read_bytes() for path in saved if path.is_file()]
    assert not any(PASSWORD.encode() in each for each in written)
    for text in caplog.text, metrics:
        assert PASSWORD not in text
        assert ACCOUNT not in text


@pytest.mark.parametrize("left_out", range(8))
def test_each_acl_is_needed_and_its_lack_is_named(secured, rig, left_out):
    settings = signed_in(secured, rig)
    create_all(rig)
    acls = least_acls(settings)
    operation, kind, name = acls.pop(left_out)
    secured.allow(acls)
    rig.send([0])
    [failure] = failures(settings)
    assert f"Allow {operation.title()} on" in failure
    assert name in failure
    with rig.in_charge() as healthy:
        with pytest.raises(Denied, match=f"needs .*{operation.title()} on .*{kind[:5].lower()}"):
            serve(settings, threading.Event())
        healthy.commit([], {f"{rig.topic}:0": 0})  # which would fail, had it been fenced


def test_output_topics_that_are_missing_take_create(secured, rig):
    settings = signed_in(secured, rig)
    rig.create()
    secured.allow(least_acls(settings))
    assert ["allow Create" in each for each in failures(settings)] == [True] * 3
    with pytest.raises(Denied, match="creating topic"):
        serve(settings, threading.Event())
    secured.allow([("CREATE", "TOPIC", f"{rig.name}.{each}") for each in TOPICS[2:]])
    assert failures(settings) == []


def test_acls_without_the_withheld_topic_stop_only_a_service_that_names_it(secured, rig, caplog):
    settings, topic = signed_in(secured, rig, withheld_topic=None), f"{rig.name}.alerts.withheld"
    create_all(rig)
    secured.allow(least_acls(settings))
    [finding] = (each for each in check(settings) if topic in each.subject)
    assert (finding.verdict, "Allow Write" in finding.text) == ("warn", True)
    rig.send(range(40))
    service = rig.run_until_scored(40, **secured.scram(), withheld_topic=None)
    assert service.value("withheld_topic_broken") == 1
    assert service.value("withheld_records_total", cause="budget") == 4
    assert re.search(f"Cannot use the withheld topic.*denied.*{topic}", caplog.text)
    with pytest.raises(Denied, match=topic):
        KafkaClient(signed_in(secured, rig, withheld_topic=topic))

    secured.allow([("WRITE", "TOPIC", topic), ("CREATE", "TOPIC", topic)])
    for _ in "creating it", "finding it, without Read":
        with closing(KafkaClient(settings)) as client:
            assert client.withheld_topic == topic


def test_publishing_takes_write_and_following_takes_read(secured, rig):
    settings = signed_in(secured, rig)
    create_all(rig)
    rig.send([orjson.dumps(ALERT)], suffix="alerts")
    with pytest.raises(Denied), Publisher(settings):
        pass
    with pytest.raises(Denied):
        next(follow(settings, threading.Event()))
    secured.allow([("WRITE", "TOPIC", rig.topic), ("READ", "TOPIC", settings.alerts_topic)])
    with Publisher(settings) as publisher:
        publisher.send(payments(2))
    assert len(rig.read("in")) == 2
    assert next(follow(settings, threading.Event())) == ALERT


def test_training_takes_only_read_and_without_labels_not_even_on_theirs(secured, rig):
    settings = signed_in(secured, rig)
    create_all(rig)
    rig.send(range(3))
    secured.allow([("READ", "TOPIC", rig.topic)])
    with TopicHistory(signed_in(secured, rig, ignore_labels=True)) as history:
        assert history.usable == 3
    with pytest.raises(Denied, match=settings.labels_topic):
        TopicHistory(settings)
    secured.allow([("READ", "TOPIC", settings.labels_topic)])
    with TopicHistory(settings) as history:
        assert history.usable == 3
