"""Floods of output and topics with small limits, on the real broker."""

import shutil

import orjson
import pytest

from eddywatch.consumers.kafka import consumer as source
from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.service.recovery import outbox
from eddywatch.stream.errors import EddywatchError
from tests.consumers.rig import START_S, undisturbed
from tests.consumers.service.test_recovery import Crash, crash, failing

CONTROLS = b"\x01" * 8192
FLOOD = [
    orjson.dumps({"id": f"t{n}", "src": "A", "dst": "B", "ts": START_S + min(n, 2) * 10})
    for n in range(3002)
]
"""Three windows, of which the last raises a thousand alerts."""


def measuring(sizes, base=KafkaClient):
    class Measured(base):
        def commit(self, messages, offsets):
            sizes.append(sum(len(each.value) for each in messages))
            return super().commit(messages, offsets)

    return Measured


@pytest.fixture
def flood(rig, monkeypatch):
    """Its journal entry alone is too large for a commit."""
    monkeypatch.setattr(outbox, "MAX_COMMIT_BYTES", 8000)
    rig.create()
    rig.create(suffix="journal", configs={"max.message.bytes": "2000"})
    rig.send(FLOOD)


def assert_the_flood_alerted_once(rig):
    cases = [each["case_id"] for each in rig.alerts() if each["case_id"] not in ("t0", "t1")]
    assert len(cases) == len(set(cases)) == 1000
    assert not [*rig.options["state_dir"].glob("*.outbox.*")]


@pytest.mark.parametrize("read_ahead", [False, True])
def test_large_bad_records_are_read_and_committed_a_few_at_a_time(rig, read_ahead):
    rig.create()
    rig.send([*[CONTROLS] * 1500, *range(40)], compression_type="zstd")
    service = rig.run_until_scored(40, client=measuring(sizes := []), read_ahead=read_ahead)
    assert max(sizes) <= outbox.MAX_COMMIT_BYTES < sum(sizes) / 4
    assert service.value("reconnects_total") == 0
    assert [each["position"] for each in rig.rejects()] == [
        f"{rig.topic}:0:{offset}" for offset in range(1500)
    ]
    with rig.in_charge() as client:
        client.seek({f"{rig.topic}:0": 0})
        while not (polled := client.poll(())):
            pass
    assert len(polled[0]) * len(CONTROLS) < 2 * source.MAX_POLL_BYTES


@pytest.mark.parametrize(
    ("when", "nth"), [("before", 1), ("after", 1), ("during", 3), ("after", 9)]
)
def test_a_flood_of_alerts_goes_out_in_pieces_and_once_across_a_crash(rig, flood, when, nth):
    crash(rig, client=measuring(sizes := [], failing(when, nth=nth)))
    with rig.running(client=measuring(sizes)) as service:
        service.until(lambda: service.metrics.health.ready and len(rig.alerts()) >= 1000)
    assert max(sizes) <= 8000
    assert_the_flood_alerted_once(rig)


def test_a_flood_that_is_lost_with_the_state_folder_is_not_passed_over(rig, flood):
    with pytest.raises(Crash):
        rig.run_until_scored(10**9, client=failing("after", nth=3))
    shutil.move(rig.options["state_dir"], away := rig.options["state_dir"].with_name("away"))
    with pytest.raises(EddywatchError, match=r"\d+ messages .* unsent.*--allow-reset"):
        rig.run_until_scored(1)
    shutil.rmtree(rig.options["state_dir"])
    shutil.move(away, rig.options["state_dir"])
    with rig.running() as service:
        service.until_ready()
    assert_the_flood_alerted_once(rig)


def test_a_commit_that_times_out_is_tried_again_smaller(rig):
    class Slow(KafkaClient):
        def commit(self, messages, offsets):
            if sum(len(each.value) for each in messages) > 2**20:
                raise ClusterLost("No answer.")
            return super().commit(messages, offsets)

    rig.create()
    rig.send([*[CONTROLS] * 100, *range(40)])
    service = rig.run_until_scored(40, client=Slow)
    assert service.value("reconnects_total") > 0
    assert len(rig.rejects()) == service.outcomes()["rejected"] == 100


def test_it_is_not_ready_until_a_commit_that_failed_has_gone_through(rig):
    class Refusing(KafkaClient):
        is_refusing = True

        def commit(self, messages, offsets):
            if self.is_refusing and any(each.topic.endswith(".alerts") for each in messages):
                readiness.append(service.metrics.health.ready)
                raise ClusterLost("Not enough replicas.")
            return super().commit(messages, offsets)

    readiness = []
    rig.create()
    with rig.running(client=Refusing, stall_timeout="1s") as service:
        rig.send(range(40))
        service.until(lambda: len(readiness) > 2 and service.metrics.health.problem())
        assert not any(readiness[1:])
        Refusing.is_refusing = False
        service.until_scored(40)
        service.until(lambda: service.metrics.health.ready and not service.metrics.health.problem())
    assert rig.alert_ids() == undisturbed(range(40))


@pytest.mark.parametrize("is_told", [True, False], ids=["told", "without DescribeConfigs"])
def test_topics_with_a_small_limit_get_smaller_messages(rig, monkeypatch, is_told):
    if not is_told:
        monkeypatch.setattr(Admin, "configs", lambda *_: {})
    rig.create()
    for suffix in "alerts", "rejected", "journal":
        rig.create(suffix=suffix, configs={"max.message.bytes": "3000"})
    rig.send([*[CONTROLS] * 30, *FLOOD])
    service = rig.run_until_scored(len(FLOOD))
    assert bool(service.value("reconnects_total")) != is_told
    assert [each["value"][:100] for each in rig.rejects()] == ["\x01" * 100] * 30
    assert_the_flood_alerted_once(rig)
    shutil.rmtree(rig.options["state_dir"])
    with rig.running() as service:
        service.until_ready()


@pytest.mark.parametrize("is_told", [True, False], ids=["told", "without DescribeConfigs"])
def test_a_topic_that_can_take_no_alert_stops_the_service_and_is_named(rig, monkeypatch, is_told):
    if not is_told:
        monkeypatch.setattr(Admin, "configs", lambda *_: {})
    rig.create()
    rig.create(suffix="alerts", configs={"max.message.bytes": "100"})
    rig.send(range(40))
    with pytest.raises(EddywatchError, match=f"{rig.name}.alerts .* Raise its max.message.bytes"):
        rig.run_until_scored(40)
    assert (f"{rig.name}.journal" in rig.admin.list_topics()) != is_told


def test_alerts_and_rejects_carry_no_raw_controls(rig):
    odd = "\x1b[2J\x7f\x9b\u202e\u2066"
    paid = [{"id": f"{odd}{n}", "src": "A", "dst": "B", "ts": START_S + n} for n in range(40)]
    rig.create()
    rig.send([odd.encode(), *map(orjson.dumps, paid)])
    rig.run_until_scored(40)
    assert all(each.value.decode().isprintable() for each in rig.read("alerts"))
    assert all(each.value.decode().isprintable() for each in rig.read("rejected"))
    assert {each["transaction"]["id"][: len(odd)] for each in rig.alerts()} == {odd}
    assert [each["value"] for each in rig.rejects()] == [odd]
