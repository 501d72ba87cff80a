"""The schedule, with a stand-in for the process; then the process itself."""

import os
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from eddywatch.consumers.engine.rollout import DesiredModels, Rollout
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.models import refit_process, refits
from eddywatch.consumers.service.models.refit_process import RefitJob, RefitProcess, refit
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.consumers.rig import START_S, until
from tests.consumers.toys import WINDOW_US, ToyModel

PER_WINDOW = 1000


class Stream:
    """Hourly windows after a warm-up of twenty. A refit takes one."""

    def __init__(self, monkeypatch, fails=False, **settings):
        self.rollout, self.started, self._fails = Rollout(), [], fails
        self.rollout.begin_with(ToyModel("cold"), 20, 20 * PER_WINDOW)
        self.metrics = Metrics((), (), Health(1, int))
        self._arguments = (
            Settings(**settings),
            self.metrics,
            lambda: self.rollout.schedule.windows * HOUR_US,
        )
        monkeypatch.setattr(refits, "RefitProcess", self._start)
        monkeypatch.setattr(refits, "load_model", lambda name, *_: ToyModel(name))

    def until(self, age):
        """One life of the service."""
        refit = refits.Refits(*self._arguments)
        pipeline = SimpleNamespace(
            engine=self,
            buffer=SimpleNamespace(window_us=HOUR_US, closed=0),
            entry=SimpleNamespace(offsets={}),
        )
        while self.rollout.schedule.windows < age:
            if model := refit(pipeline):
                self.rollout.desire(DesiredModels(model))
            self.rollout.schedule.count(PER_WINDOW, is_new_window=True)
        return self.started

    def count(self, outcome):
        return self.metrics.registry.get_sample_value(
            "eddywatch_refits_total", {"outcome": outcome}
        )

    def _start(self, job):
        self.started.append(self.rollout.schedule.windows)
        self.job = job
        return SimpleNamespace(result=self._result, close=int)

    def _result(self):
        if self._fails:
            raise EddywatchError("No luck.")
        return f"at {self.rollout.schedule.windows}"


def test_a_refit_trains_with_the_memory_in_force(monkeypatch):
    stream = Stream(monkeypatch)
    stream.rollout.alerting.memory = GraphMemory(30, 15)
    stream.until(42)
    assert (stream.job.settings.account_memory, stream.job.settings.pair_memory) == (30, 15)


def test_refits_come_ever_later_also_across_restarts(monkeypatch):
    stream = Stream(monkeypatch)
    for age in 30, 100, 400:
        stream.until(age)
    assert stream.until(600) == [40, 82, 166, 334, 503]
    assert (stream.count("trained"), stream.count("failed")) == (5, 0)


def test_a_failed_refit_is_counted_and_tried_again_ever_later(monkeypatch, caplog):
    stream = Stream(monkeypatch, fails=True)
    assert stream.until(500) == [40, 61, 102, 183, 344]
    assert (stream.count("trained"), stream.count("failed")) == (0, 5)
    assert "goes on: No luck." in caplog.text


def test_a_refit_that_does_not_end_is_ended_and_tried_again(monkeypatch, caplog):
    stream, closed = Stream(monkeypatch), []
    hung = SimpleNamespace(
        result=lambda: None, close=lambda: closed.append(stream.rollout.schedule.windows)
    )
    monkeypatch.setattr(refits, "RefitProcess", lambda job: hung)
    stream.until(80)
    assert (closed, stream.count("failed")) == ([47, 74], 2)
    assert "did not end within 6h" in caplog.text


def test_there_is_none_when_turned_off_or_with_a_model_or_after_one_with_labels(monkeypatch):
    assert Stream(monkeypatch, refit_every="0s").until(500) == []
    assert Stream(monkeypatch, model="folder").until(500) == []
    monkeypatch.setattr(ToyModel, "supervised", True)
    assert Stream(monkeypatch).until(500) == []


def test_less_than_a_warm_up_is_not_trained_on_and_later_windows_are_left_out(rig):
    rig.create()
    rig.send(range(50))
    job = RefitJob(rig.settings(), WINDOW_US, {f"{rig.topic}:0": 50}, START_S // 10 + 2)
    with pytest.raises(EddywatchError, match="30 transactions in 3 whole windows"):
        refit(job)


@pytest.fixture
def child(rig):
    secret = {"schema_registry_password": "hunter2"}
    job = RefitJob(rig.settings().model_copy(update=secret), DAY_US, {}, 0)
    with closing(RefitProcess(job)) as child:
        yield child


def test_the_process_has_low_priority_shows_no_secret_and_ends_with_its_parent(child):
    process = child.process
    until(lambda: os.getpriority(os.PRIO_PROCESS, process.pid) == 19)
    assert os.getsid(process.pid) == os.getsid(0)  # or that priority may count for nothing
    assert child.result() is None
    assert "hunter2" not in " ".join(process.args)
    process.stdin.close()  # as the system does when the parent is killed
    assert process.wait(60) == 1
    assert not Path(process.args[-1]).exists()


def test_a_process_that_is_killed_has_failed(child):
    child.process.send_signal(signal.SIGKILL)
    child.process.wait()
    with pytest.raises(EddywatchError, match="signal 9"):
        child.result()


def test_what_a_killed_container_left_behind_is_removed(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    left, in_use = (tmp_path / f"eddywatch-refit-{os.getuid()}-{name}" for name in "ab")
    left.mkdir()
    in_use.mkdir()
    os.utime(left, (0, 0))
    RefitProcess(RefitJob(Settings(), DAY_US, {}, 0)).close()
    assert list(tmp_path.iterdir()) == [in_use]


def test_it_gives_up_near_the_containers_memory_limit(monkeypatch, tmp_path):
    (tmp_path / "memory.stat").write_text("anon 800\nfile 5000\nshmem 150\n")
    assert not refit_process.is_short_of_memory(tmp_path)
    for limit in "max", "2000":
        (tmp_path / "memory.max").write_text(f"{limit}\n")
        assert not refit_process.is_short_of_memory(tmp_path)

    (tmp_path / "memory.max").write_text("1000\n")
    monkeypatch.setattr(refit_process, "_own_cgroup", lambda: tmp_path)
    monkeypatch.setattr(refit_process.select, "select", lambda *_: [[]])
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit):
        refit_process._watch(tmp_path)
    assert "Memory is near its limit" in (tmp_path / "error.txt").read_text()
