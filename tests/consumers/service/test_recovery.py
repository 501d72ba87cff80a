"""Crashes and losses, on the real broker."""

import shutil
import time

import pytest
from kafka import TopicPartition

from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.stream.errors import EddywatchError
from tests.consumers.rig import START_S, undisturbed, until
from tests.consumers.toys import ToyModel


class Crash(Exception):
    pass


def failing(when, error=Crash, nth=1):
    """A log whose nth commit with alerts fails: before, during or after it."""
    commits = []

    class Failing(KafkaClient):
        def commit(self, messages, offsets):
            has_alerts = any(each.topic.endswith(".alerts") for each in messages)
            commits.extend([None] * has_alerts)
            if not (has_alerts and len(commits) == nth):
                return super().commit(messages, offsets)
            if when == "during":
                self._producer.commit_transaction = lambda: None
            if when != "before":
                super().commit(messages, offsets)
            raise error("on purpose")

    return Failing


def crash(rig, **options):
    with pytest.raises(Crash):
        rig.run_until_scored(10**9, **options)


def settle(rig, last_second, **options):
    """Runs until the last payment's window has been scored."""
    with rig.running(**options) as service:
        service.until_ready()
        rig.send(range(last_second - 10, last_second))
        service.until(lambda: service.outcomes()["scored"] >= 10 and not service.waiting())
    return service


@pytest.fixture
def small_polls(monkeypatch, short_look_ahead):
    monkeypatch.setattr("eddywatch.consumers.kafka.consumer.MAX_POLL_RECORDS", 15)


@pytest.mark.parametrize(("when", "nth"), [("before", 3), ("during", 1), ("after", 1)])
def test_a_crash_around_a_commit_loses_and_repeats_nothing(rig, small_polls, when, nth):
    rig.create()
    rig.send([*range(25), b"bad", *range(25, 60), b"worse", *range(60, 100)])
    crash(rig, client=failing(when, nth=nth))
    settle(rig, 110)
    assert rig.alert_ids() == undisturbed(range(110))
    assert len({alert["model"] for alert in rig.alerts()}) == 1
    assert [each["value"] for each in rig.rejects()] == ["bad", "worse"]


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_commit_in_doubt_is_settled_in_place_and_counted_once(rig, small_polls, when):
    rig.create(partitions=2)
    rig.send(range(100), partitions=(0, 1))
    service = rig.run_until_scored(100, client=failing(when, ClusterLost, nth=2))
    assert rig.alert_ids() == undisturbed(range(100))
    assert service.value("reconnects_total") == 1
    assert service.value("read_records_total") == service.outcomes()["scored"] == 100
    assert service.value("alerts_total") == len(rig.alerts())


def test_a_stop_keeps_what_is_waiting_and_the_next_start_counts_it(rig, short_look_ahead):
    rig.create()
    rig.send(range(25))
    with rig.running(idle_timeout="1h") as service:
        service.until(lambda: service.value("read_records_total") == 25)
    assert [service.value("waiting_records", place=at) for at in ("windows", "warm_up")] == [15, 10]
    rig.send(range(25, 50))
    service = rig.run_until_scored(50)
    assert service.value("read_records_total") == 50
    assert rig.alert_ids() == undisturbed(range(50))


def test_a_replay_follows_the_journal_and_not_the_clock(rig):
    soon = int(time.time()) + 3600 - START_S
    rig.create(partitions=2)
    rig.send([*range(30), soon])
    with rig.running() as service:
        service.until_scored(30)
        rig.send([5, 30], partitions=(1,))  # in a backlog, the 5 would be on time
        service.until_scored(32)
    before = saved_engine(rig)

    shutil.rmtree(rig.options["state_dir"])
    with rig.running(max_clock_skew="2h", grace="1h") as service:
        service.until_ready()
    assert saved_engine(rig) == before
    assert (service.waiting(), sum(service.outcomes().values())) == (0, 0)


def saved_engine(rig):
    storage = Checkpoints(rig.options["state_dir"], ToyModel.load)
    return storage.load(storage.names()[0])[0]["engine"] | {"rollout": None}  # has a random id


def test_a_corrupt_checkpoint_falls_back_to_the_one_before(rig, small_polls, caplog):
    rig.create()
    rig.send(range(100))
    rig.run_until_scored(100, checkpoint_interval="0s")
    checkpoints = sorted(rig.options["state_dir"].glob("*.checkpoint"))
    assert len(checkpoints) == 3
    checkpoints[-1].write_bytes(checkpoints[-1].read_bytes()[:-1])
    service = settle(rig, 110)
    assert "it is torn" in caplog.text
    assert service.outcomes()["scored"] == 10
    assert rig.alert_ids() == undisturbed(range(110))


def test_a_checkpoint_that_cannot_be_written_stops_the_service(rig):
    class Full(Checkpoints):
        def save(self, name, state, model):
            if state["buffer"]["open"]:
                raise EddywatchError("No space left on device")
            super().save(name, state, model)

    rig.create()
    rig.send(range(15))
    with pytest.raises(EddywatchError, match="No space left"):
        rig.run_until_scored(10**9, storage=Full, checkpoint_interval="0s", idle_timeout="1h")
    rig.send(range(15, 40))
    rig.run_until_scored(40)
    assert rig.alert_ids() == undisturbed(range(40))


def delete(rig, topic):
    rig.admin.delete_topics([topic])
    until(lambda: topic not in rig.admin.list_topics())


def expire_unread_records(rig):
    rig.send(range(40, 50))
    rig.admin.delete_records({TopicPartition(rig.topic, 0): 50})


def recreate_the_input(rig):
    delete(rig, rig.topic)
    rig.create()


def lose_the_state_and_old_input(rig):
    shutil.rmtree(rig.options["state_dir"])
    rig.admin.delete_records({TopicPartition(rig.topic, 0): 10})


def lose_the_state_and_old_journal(rig):
    shutil.rmtree(rig.options["state_dir"])
    rig.admin.delete_records({TopicPartition(f"{rig.name}.journal", 0): 1})


def delete_the_journal(rig):
    delete(rig, f"{rig.name}.journal")
    rig.options["start_from"] = "latest"


def lose_the_state_and_the_journal(rig):
    shutil.rmtree(rig.options["state_dir"])
    delete_the_journal(rig)


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (expire_unread_records, r"offsets 40 to 49 of \S+ have expired"),
        (recreate_the_input, "has been deleted and created again"),
        (lose_the_state_and_old_input, r"offsets 0 to 9 of \S+ have expired"),
        (lose_the_state_and_old_journal, "--state-dir has no usable checkpoint"),
        (delete_the_journal, r"there are checkpoints, but the topic \S+ is empty"),
        (lose_the_state_and_the_journal, r"has offsets, but the topic \S+ is empty"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_what_cannot_be_resumed_stops_with_the_cause_until_a_reset_is_allowed(rig, mishap, cause):
    rig.create()
    rig.send(range(40))
    rig.run_until_scored(40)
    mishap(rig)
    with pytest.raises(EddywatchError, match=f"{cause}.*--allow-reset"):
        rig.run_until_scored(1)

    with rig.running(allow_reset=True) as service:
        service.until_ready()
    rig.send(range(50, 80))
    rig.run_until_scored(30)
    assert rig.alert_ids() == sorted(undisturbed(range(40)) + undisturbed(range(50, 80)))
