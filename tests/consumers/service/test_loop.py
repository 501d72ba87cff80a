"""The live loop on the real broker."""

import logging
import shutil
import time

import orjson
import pytest
from kafka import TopicPartition

from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.interface import ClusterLost, Fenced
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import format_instant
from eddywatch.stream.windowing import buffer as windowing
from tests.consumers.rig import START_S, now_us, payment, undisturbed


def test_every_record_is_accounted_for_and_bad_ones_do_not_stop_the_stream(rig):
    tomorrow = int(time.time()) + 86_400 - START_S
    rig.create()
    rig.send([*range(20), b"\xff{", None, tomorrow, b'{"src": "A"}', *range(20, 40), 3])
    service = rig.run_until_scored(41)

    outcomes = {"scored": 41, "rejected": 3, "duplicate": 0, "skipped": 1, "erased": 0}
    assert service.outcomes() == outcomes
    assert (service.value("read_records_total"), service.waiting()) == (45, 0)
    assert service.value("alerts_total") == len(rig.alerts()) > 0
    assert [(each["position"], each["code"], each["value"]) for each in rig.rejects()] == [
        (f"{rig.topic}:0:20", "not_utf8", "\\xff{"),
        (f"{rig.topic}:0:22", "future_time", payment(tomorrow).decode()),
        (f"{rig.topic}:0:23", "missing_field", '{"src": "A"}'),
    ]
    assert rig.group_offset(0) == 45


def test_alerts_are_keyed_by_case(rig):
    rig.create()
    rig.send(range(30))
    rig.run_until_scored(30)
    records = rig.read("alerts")
    assert records
    assert all(each.key.decode() == orjson.loads(each.value)["case_id"] for each in records)


@pytest.mark.usefixtures("short_look_ahead")
def test_partitions_that_run_ahead_are_paused_and_an_empty_one_holds_nothing_up(rig, monkeypatch):
    monkeypatch.setattr(windowing, "PAUSE_ABOVE", 100)
    monkeypatch.setattr("eddywatch.consumers.kafka.consumer.MAX_POLL_RECORDS", 50)
    pauses = set()

    class Watched(KafkaClient):
        def poll(self, paused):
            pauses.update(paused)
            return super().poll(paused)

    rig.create(partitions=4)
    rig.send(range(1500), partitions=(0, 1, 2))
    rig.run_until_scored(1500, client=Watched)
    assert pauses
    assert rig.alert_ids() == undisturbed(range(1500))


def test_a_missing_topic_is_waited_for_and_added_partitions_are_read_from_their_start(rig, caplog):
    caplog.set_level(logging.INFO)
    with rig.running(start_from="latest") as service:
        service.until(lambda: f"Waiting for the topic {rig.topic}" in caplog.text)
        assert not service.metrics.health.ready
        rig.create()
        rig.send(range(30))
        service.until_scored(30)
        rig.admin.create_partitions({rig.topic: 2})
        service.until(lambda: len(rig.admin.describe_topics([rig.topic])[0]["partitions"]) == 2)
        rig.send(range(30, 60), partitions=(1,))
        service.until_scored(60)
    assert rig.alert_ids() == undisturbed(range(60))


def test_aborted_records_are_not_read_and_an_open_transaction_is_lag(rig):
    rig.create(partitions=2)
    with rig.producer(transactional_id=f"{rig.name}-upstream") as upstream:
        upstream.init_transactions()
        for seconds in (range(100, 120), range(1, 40, 2)):
            upstream.begin_transaction()
            for second in seconds:
                upstream.send(rig.topic, payment(second), partition=1)
            upstream.flush()
            if seconds.start == 100:
                upstream.abort_transaction()
        rig.send(range(0, 40, 2))
        with rig.running() as service:
            service.until(lambda: service.waiting() == 20)
            time.sleep(0.8)
            assert service.value("waiting_records", place="windows") == 20
            upstream.commit_transaction()
            service.until_scored(40)
            marker = rig.end(TopicPartition(rig.topic, 1))
            service.until(lambda: rig.group_offset(1) == marker)
    shutil.rmtree(rig.options["state_dir"])
    with rig.running() as service:  # its replay ends on a marker, which no poll returns
        service.until_ready()
    assert rig.alert_ids() == undisturbed(range(40))


def test_a_batch_that_cannot_be_unpacked_stops_the_service_and_is_not_skipped(rig, monkeypatch):
    rig.create()
    rig.send(range(40), compression_type="gzip")
    with monkeypatch.context() as broken:
        broken.setattr("kafka.codec.has_gzip", lambda: False)
        with pytest.raises(EddywatchError, match=r"while reading.*gzip"):
            rig.run_until_scored(1)
    rig.run_until_scored(40)


def test_every_codec_is_read(rig):
    rig.create()
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        rig.send(range(10 * number, 10 * number + 10), compression_type=codec)
    rig.run_until_scored(40)
    assert rig.alert_ids() == undisturbed(range(40))


@pytest.mark.parametrize("start", ["latest", "a time"])
def test_a_first_start_can_skip_the_past(rig, start):
    rig.create()
    rig.send(range(30))
    time.sleep(0.01)
    with rig.running(start_from=start.replace("a time", format_instant(now_us()))) as service:
        service.until_ready()
        rig.send(range(30, 60))
        service.until_scored(30)
    assert rig.alert_ids() == undisturbed(range(30, 60))


def test_priming_fills_the_graph_once_and_alerts_on_nothing(rig, tmp_path):
    history = tmp_path / "history.jsonl"
    history.write_bytes(b"\n".join(map(payment, range(30))))
    rig.create()
    with rig.running(prime=history) as service:
        service.until_ready()
    history.unlink()
    rig.send(range(30, 60))
    rig.run_until_scored(30, prime=history)
    assert rig.alert_ids() == undisturbed(range(30, 60), primed=range(30))


def test_a_partition_with_lag_that_is_not_being_read_is_unhealthy(rig):
    class Deaf(KafkaClient):
        def poll(self, paused):
            return super().poll({*paused, f"{rig.topic}:1"})

    rig.create(partitions=2)
    with rig.running(client=Deaf, stall_timeout="700ms") as service:
        service.until_ready()
        time.sleep(1)
        service.until(lambda: service.metrics.health.problem() is None)
        rig.send(range(10), partitions=(0, 1))
        service.until(lambda: f"reading {rig.topic}:1" in (service.metrics.health.problem() or ""))
        assert service.value("lag_records") == 5


def test_failing_again_after_each_recovery_is_unhealthy_until_it_ends(rig):
    class Broken(KafkaClient):
        is_broken = True

        def poll(self, paused):
            if self.is_broken:
                raise ClusterLost("A batch failed its checksum.")
            return super().poll(paused)

    rig.create()
    with rig.running(client=Broken, stall_timeout="1s") as service:
        service.until(lambda: "with the cluster" in (service.metrics.health.problem() or ""))
        Broken.is_broken = False
        service.until(lambda: service.metrics.health.problem() is None)


def test_an_input_deleted_under_it_is_not_created_again_and_a_new_one_is_refused(rig, caplog):
    def replace_the_input():
        with rig.running() as service:
            service.until_ready()
            rig.admin.delete_topics([rig.topic])
            service.until(lambda: "Waiting for the topic" in caplog.text)
            rig.create()
            service.until_scored(1)

    caplog.set_level(logging.INFO)
    rig.create()
    with pytest.raises(EddywatchError, match="deleted and created again"):
        replace_the_input()


def test_a_second_instance_fences_the_first_even_in_a_lull(rig, tmp_path):
    def take_over():
        with rig.running() as first:
            first.until_scored(40)
            with rig.running(state_dir=tmp_path / "elsewhere") as second:
                second.until(first.outcome.done)
                rig.send(range(40, 80))
                second.until_scored(40)

    rig.create()
    rig.send(range(40))
    with pytest.raises(Fenced, match=f"Another instance has taken over the name '{rig.name}'"):
        take_over()
    assert rig.alert_ids() == undisturbed(range(80))
