"""The schedule, with a stand-in for the process; then the process itself."""

import os
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from eddywatch.consumers.engine.recent_windows import RecentWindows
from eddywatch.consumers.engine.refitting import RefitJob, Refitter
from eddywatch.consumers.engine.rollout import Rollout
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.models import refit_process, refits
from eddywatch.consumers.service.models.refit_process import RefitProcess
from eddywatch.consumers.settings import Settings
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.open_windows import Cut
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import until
from tests.consumers.toys import ToyModel

JOB = RefitJob(RecentWindows(), Recipe(DAY_US, 0, ("patterns",)), "old")


class Hour:
    """A cut's batch."""

    transactions = Transactions.of(["t"] * 1000, ["A"] * 1000, ["B"] * 1000, 0)
    scores = frozenset()

    def __len__(self):
        return 1000


class Stream:
    """An engine's stand-in, with hourly windows after a warm-up of twenty. A refit takes one."""

    def __init__(self, monkeypatch, fails=False, **settings):
        self.model, self.started, self._fails = ToyModel("cold"), [], fails
        self.model.memory = GraphMemory(30, 15)
        self.rollout, self._settings = Rollout(self.model), Settings(device="cpu", **settings)
        self.refitter = Refitter(self._settings, HOUR_US, self.rollout)
        self.metrics = Metrics((), (), Health(1, int))
        monkeypatch.setattr(refits, "RefitProcess", self._start)
        monkeypatch.setattr(refits, "load_model", lambda name, *_: ToyModel(name))
        self._pass(20)

    @property
    def age(self):
        return self.refitter.schedule.windows

    def until(self, age, waits=False):
        """One life of the service."""
        source = refits.Refits(self._settings, self.metrics, lambda: self.age * HOUR_US)
        source.open(self)
        while self.age < age:
            if source.wait(self, int) if waits and source.is_due(self) else source.poll(self):
                self.refitter.schedule.restart()
            self._pass(1)
        return self.started

    def count(self, outcome):
        return self.metrics.registry.get_sample_value(
            "eddywatch_refits_total", {"outcome": outcome}
        )

    def _pass(self, windows):
        for _ in range(windows):
            self.refitter.add(Cut(self.age, True, [Hour()], None, 0, 0, None))

    def _start(self, job, threads):
        self.started.append(self.age)
        self.job, self.threads = job, threads
        return SimpleNamespace(result=self._result, close=int)

    def _result(self):
        if self._fails:
            raise EddywatchError("No luck.")
        return f"at {self.age}"


def test_a_refit_trains_with_the_memory_in_force(monkeypatch):
    (stream := Stream(monkeypatch)).until(42)
    assert (stream.job.recipe.memory, stream.job.replaces) == (GraphMemory(30, 15), "cold")


def test_refits_come_ever_later_also_across_restarts(monkeypatch):
    stream = Stream(monkeypatch)
    for age in 30, 100, 400:
        stream.until(age)
    assert stream.until(600) == [40, 82, 166, 334, 503]
    assert (stream.count("trained"), stream.count("failed"), stream.threads) == (5, 0, None)


def test_a_refit_that_is_waited_for_takes_no_window_and_has_all_the_threads(monkeypatch):
    stream = Stream(monkeypatch)
    assert stream.until(200, waits=True) == [40, 80, 160]
    assert stream.threads == torch.get_num_threads()


def test_a_backlog_goes_many_windows_at_a_time_up_to_the_next_refit(monkeypatch):
    stream = Stream(monkeypatch)
    stream.until(30)
    assert stream.refitter.windows_until_due([1000] * 32, held=0) == 1  # all might be suspects
    assert stream.refitter.windows_until_due([100] * 32, held=0) == 7
    assert stream.refitter.windows_until_due([10] * 32, held=0) == 32
    cold = Refitter(Settings(), HOUR_US, Rollout())
    cold.start()
    assert cold.windows_until_due([100] * 32, held=2500) == 5


@pytest.mark.parametrize(
    ("waits", "expected"), [(False, [40, 61, 102, 183, 344]), (True, [40, 60, 100, 180, 340])]
)
def test_a_failed_refit_is_counted_and_tried_again_ever_later(monkeypatch, caplog, waits, expected):
    stream = Stream(monkeypatch, fails=True)
    assert stream.until(500, waits) == expected
    assert (stream.count("trained"), stream.count("failed")) == (0, 5)
    assert "goes on: No luck." in caplog.text


def test_a_refit_that_does_not_end_is_ended_and_tried_again(monkeypatch, caplog):
    stream, closed = Stream(monkeypatch), []
    hung = SimpleNamespace(result=lambda: None, close=lambda: closed.append(stream.age))
    monkeypatch.setattr(refits, "RefitProcess", lambda *_: hung)
    stream.until(80)
    assert (closed, stream.count("failed")) == ([47, 74], 2)
    assert "did not end within 6h" in caplog.text


def test_there_is_none_when_turned_off_or_with_a_model_or_after_one_with_labels(monkeypatch):
    assert Stream(monkeypatch, refit_every="0s").until(500) == []
    assert Stream(monkeypatch, model="folder").until(500) == []
    monkeypatch.setattr(ToyModel, "supervised", True)
    assert Stream(monkeypatch).until(500) == []


@pytest.fixture
def child():
    with closing(RefitProcess(JOB)) as child:
        yield child


def test_the_process_has_low_priority_and_ends_with_its_parent(child):
    process = child.process
    until(lambda: os.getpriority(os.PRIO_PROCESS, process.pid) == 19)
    assert os.getsid(process.pid) == os.getsid(0)  # or that priority may count for nothing
    assert child.result() is None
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
    RefitProcess(JOB).close()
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
