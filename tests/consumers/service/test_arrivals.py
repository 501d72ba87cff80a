"""Scoring on arrival, live and in a backlog, on the real broker."""

import threading
import time
from functools import partial

import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.service import scheduler
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import TransactionDecoder
from eddywatch.stream.transactions import Transactions, Window
from tests.consumers.rig import OPEN, START_S, WithModel, payment, until
from tests.consumers.service.served import SCORING
from tests.consumers.service.test_recovery import Crash, failing
from tests.consumers.toys import LARGE, WINDOW_US, ToyEngine


@pytest.fixture
def running(rig):
    return partial(rig.running, models=WithModel(), scores_topic=f"{rig.name}.scores")


def large(seconds):
    return [payment(second, amount=LARGE) for second in seconds]


def until_live(service):
    service.until(lambda: service.metrics.health.ready and not service.value("backlog"))


def replayed(values):
    """The toy's alerts and arrival scores, when it is given whole windows."""
    engine, decoder = ToyEngine(), TransactionDecoder(Settings())
    engine.set_models(WithModel().desired(None))
    paid = decoder.decode(values, [""] * len(values), [0] * len(values)).transactions
    indexes = paid["ts_us"] // WINDOW_US
    windows = [Window(each, paid.take(indexes == each)) for each in sorted({*indexes.tolist()})]
    results = [result for window in windows for result in engine.push(window)]
    alerts = [alert for each in results for alert in each.alerts]
    return alerts, [score for each in results for score in each.arrivals.records()]


@pytest.mark.parametrize("read_ahead", [False, True])
def test_an_alert_comes_while_its_window_is_open(rig, running, read_ahead):
    rig.create(partitions=3)
    with running(read_ahead=read_ahead, **OPEN) as service:
        service.until_ready()
        rig.send(large(range(10)), partitions=(0, 1))
        service.until(lambda: service.value("arrival_latency_seconds_count") == 10)
        alerts, scores = rig.alerts(), rig.read("scores")
    assert {alert["stage"] for alert in alerts} == {"arrival"}
    assert service.value("stage_alerts_total", stage="arrival") == len(alerts)
    assert (service.value("windows_total"), service.waiting()) == (0, 10)
    assert [each.key for each in scores] == [b"A"] * 10
    assert {each["alert_id"] for each in rig.scores()} - {None} == {*rig.alert_ids()}


def test_arrivals_and_their_commits_go_on_while_the_window_pass_is_stuck(rig, running, monkeypatch):
    monkeypatch.setattr(scheduler, "GATHER_US", 0)
    may_score = threading.Event()

    class Stuck(ToyEngine):
        def _later(self, value):
            if value is None:
                return self._background.submit(may_score.wait)
            return super()._later(value)

    rig.create()
    with running(engine=Stuck) as service:
        try:
            until_live(service)
            for first in range(0, 70, 10):
                rig.send(large(range(first, first + 10)))
                service.until(lambda first=first: service.value("pending_windows") > first // 10)
            assert (len(rig.scores()), service.value("windows_total")) == (70, 0)
        finally:
            may_score.set()
        service.until_scored(70)
    assert service.value("windows_total") == 7 > scheduler.MOST_UNDECIDED
    assert service.value("stage_alerts_total", stage="window")


@pytest.mark.usefixtures("short_look_ahead")
def test_a_backlog_on_several_partitions_is_scored_as_its_file_would_be(rig, running, monkeypatch):
    monkeypatch.setattr("eddywatch.consumers.kafka.consumer.MAX_POLL_RECORDS", 7)
    rig.create(partitions=4)
    rig.send(values := large(range(300)), partitions=(0, 1, 1, 2))
    with running() as service:
        service.until_scored(300)
    assert (rig.alerts(), rig.scores()) == replayed(values)


def test_many_records_of_this_moment_stay_live(rig, running, monkeypatch):
    monkeypatch.setattr(scheduler, "BACKLOG_RECORDS", 20)
    rig.create()
    with running(grace="1h") as service:
        until_live(service)
        monkeypatch.delattr(scheduler.Scheduler, "_begin_backlog")
        rig.send([payment(number, ts=int(time.time())) for number in range(1000)])
        service.until(lambda: service.value("arrival_latency_seconds_count") == 1000)
    assert service.value("backlog") == 0


@pytest.mark.parametrize("limit", ["BACKLOG_RECORDS", "HISTORY_RECORDS"])
def test_many_records_at_once_make_a_backlog(rig, running, monkeypatch, limit):
    monkeypatch.setattr(scheduler, limit, 20)
    values = large(range(200))
    rig.create(partitions=2)
    with running() as service, rig.producer(transactional_id=f"{rig.name}-upstream") as upstream:
        rig.send(values[:10])
        service.until_scored(10)
        until_live(service)
        upstream.init_transactions()
        upstream.begin_transaction()
        for number, value in enumerate(values[10:]):
            upstream.send(rig.topic, value, partition=number % 2)
        service.until(lambda: service.value("lag_records") == 190)
        upstream.commit_transaction()
        service.until_scored(200)
        until_live(service)
    assert (rig.alerts(), rig.scores()) == replayed(values)


def test_an_open_transaction_upstream_holds_up_no_other_partition(rig, running, monkeypatch):
    monkeypatch.setattr(scheduler, "BACKLOG_RECORDS", 20)
    rig.create(partitions=2)
    with rig.producer(transactional_id=f"{rig.name}-upstream") as upstream:
        upstream.init_transactions()
        upstream.begin_transaction()
        for value in large(range(50)):
            upstream.send(rig.topic, value, partition=1)
        upstream.flush()
        with running(**OPEN) as service:
            until_live(service)
            rig.send(large(range(50, 55)))
            service.until(lambda: service.value("arrival_latency_seconds_count") == 5)
            assert service.value("lag_records") == 50
        upstream.abort_transaction()


def test_after_a_restart_a_current_record_waits_for_no_old_window(rig, running):
    rig.create()
    rig.send(large(range(5)))
    with running(**OPEN) as service:
        service.until(lambda: service.value("arrival_latency_seconds_count") == 5)
    rig.send([payment(time.time() - START_S, amount=LARGE)])
    with running(**OPEN) as service:
        service.until(lambda: service.value("arrival_latency_seconds_count") == 1)
    assert len(rig.scores()) == 6


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_a_crash_around_a_live_commit_loses_and_repeats_no_score(rig, running, when):
    def crash():
        with running(client=failing(when, nth=2), **OPEN) as service:
            service.until(lambda: service.value("alerts_total"))
            rig.send(large(range(10, 20)))
            service.until(service.outcome.done)

    rig.create()
    rig.send(large(range(10)))
    with pytest.raises(Crash):
        crash()
    with running() as service:
        service.until_scored(20)
    assert [each["id"] for each in rig.scores()] == [f"t{second}" for second in range(20)]
    on_arrival = [each["alert_id"] for each in rig.alerts() if each["stage"] == "arrival"]
    assert [each["alert_id"] for each in rig.scores() if each["alert_id"]] == on_arrival
    assert len({each["case_id"] for each in rig.alerts()}) == len(rig.alerts())


def test_a_reset_keeps_what_was_scored_on_arrival_and_does_not_publish_it_again(rig, running):
    rig.create()
    rig.send(large(range(8)))
    with running(**OPEN) as service:
        service.until(lambda: service.value("arrival_latency_seconds_count") == 8)
    before = rig.alert_ids()
    rig.send(large(range(8, 10)))
    with running(seed=1, allow_reset=True) as service:
        service.until_scored(10)
    assert service.value("resets_total") == 1
    assert [each["id"] for each in rig.scores()] == [f"t{second}" for second in range(10)]
    on_arrival = [each["case_id"] for each in rig.alerts() if each["stage"] == "arrival"]
    assert len(on_arrival) == len({*on_arrival}) >= len(before) > 0


def test_the_real_engine_gives_a_backlog_the_alerts_and_scores_of_a_replay(
    rig, serving, village, plain_model, tmp_path
):
    plain_model.save(tmp_path / "model")
    windows = [Window(each.index, each.transactions.without_labels()) for each in village[0][:20]]
    rig.admin.create_partitions({rig.topic: 3})
    until(lambda: len(rig.admin.describe_topics([rig.topic])[0]["partitions"]) == 3)
    with Publisher(rig.settings()) as publisher:
        publisher.send(paid := Transactions.concat([each.transactions for each in windows]))
    with serving(window=None, model=tmp_path / "model", scores_topic=f"{rig.name}.scores") as run:
        run.until_scored(len(paid))

    settings = Settings(**SCORING)
    engine = Engine(settings, plain_model.window_us, plain_model.only(settings.chosen_detectors))
    results = [result for window in windows for result in engine.push(window)]
    assert rig.alerts() == [alert for each in results for alert in each.alerts]
    assert rig.scores() == [score for each in results for score in each.arrivals.records()]
    assert "arrival" in {alert["stage"] for alert in rig.alerts()}
