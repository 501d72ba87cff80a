"""What differs on macOS and Windows, with this system passed off as each."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from eddywatch.consumers import systems
from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.tuning import tune_process
from eddywatch.consumers.workers.launcher import launch
from eddywatch.consumers.workers.worker import WorkerJob
from eddywatch.stream.errors import EddywatchError

THREADS_STARTED = """
import sys
import lightgbm, psutil, sklearn.cluster, torch
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.graphucb import GraphUCB
from eddywatch.models.boosting import Trees

def started_on(system):
    sys.platform, before = system, psutil.Process().num_threads()
    trees = Trees(Trees.fit(examples, 5, seed=0).text)
    trees(rows), trees.contributions(rows), GraphUCB().fit(rows)
    return psutil.Process().num_threads() - before

rows = torch.rand(600, 4)
examples = LabelledRows(rows, (rows[:, 0] > 0.5).long(), torch.ones(len(rows)))
print(started_on("darwin"), started_on("linux"))
"""


def test_on_macos_no_other_openmp_runtime_starts_a_thread():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", THREADS_STARTED], env=environment)
    on_macos, on_linux = map(int, printed.split())
    assert on_macos == 0 < on_linux


@pytest.mark.parametrize(("system", "threads"), [("darwin", "1"), ("linux", None)])
def test_the_commands_keep_to_one_thread_on_macos(monkeypatch, system, threads):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("platform.libc_ver", lambda: ("", ""))
    monkeypatch.setattr(sys, "platform", system)
    tune_process()
    assert os.environ.get("OMP_NUM_THREADS") == threads


def test_workers_are_refused_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(EddywatchError, match=r"--workers cannot run on Windows.*Linux and macOS"):
        launch(WorkerJob(print, 2, "cpu", timeout_us=1))


@pytest.mark.parametrize("command", ["run", "check", "broker", "alerts", "demo"])
def test_what_cannot_work_on_windows_is_refused(monkeypatch, command):
    monkeypatch.setattr(systems, "sys", SimpleNamespace(platform="win32"))
    refused = CliRunner().invoke(eddywatch, [command]).exception
    assert isinstance(refused, EddywatchError)
    assert "cannot run on Windows. eddywatch supports Linux and macOS" in str(refused)
