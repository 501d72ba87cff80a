"""However a command ends, its earlier outputs are whole and it leaves nothing behind."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from eddywatch.consumers.cli.interrupts import exiting_on_signals

EDDYWATCH = [sys.executable, "-c", "from eddywatch.consumers.cli import main; main()"]
REPLAY = "replay in.csv --detectors patterns --window 1d --device cpu --alert-threshold 0.001"
EARLIER = 'id,window,score,patterns\n"t1",20513,0.25,1e-7\n'


@pytest.fixture
def started(tmp_path):
    """Starts a command in a folder with earlier scores, and checks what is there afterwards."""
    rings = [
        f"t{n},a{n},a{n // 4 * 4 + (n + 1) % 4},{900 * 1.1 ** (n // 4 % 50)},{1772366400 + n * 60}"
        for n in range(2000)
    ]
    (tmp_path / "in.csv").write_text("\n".join(["id,src,dst,amount,ts", *rings]))
    (tmp_path / "scores.csv").write_text(EARLIER)

    @contextmanager
    def started(command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        with TemporaryDirectory() as scratch:  # pytest's are too long for the path of a socket
            options |= {"cwd": tmp_path, "env": os.environ | {"TMPDIR": scratch}}
            with subprocess.Popen([*EDDYWATCH, *command.split()], process_group=0, **options) as it:
                try:
                    yield it
                    assert "Traceback" not in it.communicate(timeout=120)[1]
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(it.pid, signal.SIGKILL)
            assert not list(Path(scratch).glob("eddywatch-*"))
        assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "scores.csv"]
        assert (tmp_path / "scores.csv").read_text() == EARLIER

    return started


@pytest.mark.parametrize(
    ("workers", "number", "send"),
    [(1, signal.SIGHUP, os.kill), (2, signal.SIGINT, os.killpg), (2, signal.SIGTERM, os.kill)],
)
def test_a_signal_amid_a_replay(started, workers, number, send):
    command = f"{REPLAY} --scores scores.csv --report r.html --workers {workers}"
    heed = partial(signal.signal, number, signal.SIG_DFL)  # even if pytest runs under nohup
    with started(command, preexec_fn=heed) as replay:
        assert "alert_id" in replay.stdout.readline()  # it cannot finish until we read on
        send(replay.pid, number)
        with suppress(subprocess.TimeoutExpired):  # or it might finish before the signal reaches it
            replay.wait(3)
    assert replay.returncode == 128 + number


def test_a_closed_pipe(started):
    with started(f"{REPLAY} --scores scores.csv") as replay:
        assert "alert_id" in replay.stdout.readline()
        replay.stdout.close()
    assert replay.returncode == 1


@pytest.mark.parametrize("name", ["town.csv", "town.parquet"])
def test_a_file_that_cannot_grow(started, name):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))

    with started(f"simulate --people 200 --out {name}", preexec_fn=limit) as simulate:
        assert f"Cannot write {name}: File too large." in "".join(simulate.stderr)
    assert simulate.returncode == 1


def test_kill_9_leaves_no_draft(started):
    with started("simulate --days 36500 --out town.csv") as simulate:
        assert "Simulating" in simulate.stderr.readline()
        simulate.kill()


def test_stdout_may_be_neither_an_input_nor_another_output(started, tmp_path):
    (settings := tmp_path / "in.csv").write_text("days = 2")
    with (
        settings.open("a") as file,
        started("simulate --config in.csv --out /dev/stdout", stdout=file) as simulate,
    ):
        assert "The standard output is an input" in simulate.stderr.read()
    with (
        (tmp_path / "scores.csv").open("a") as file,
        started("simulate --out scores.csv", stdout=file) as simulate,
    ):
        assert "scores.csv is the standard output" in simulate.stderr.read()


def test_workers_write_to_the_callers_descriptors_and_make_them_private(started, tmp_path_factory):
    alerts, scores = (tmp_path_factory.mktemp("shell") / name for name in ("alerts", "scores"))
    with alerts.open("w") as out, scores.open("w") as file:
        for path in alerts, scores:
            path.chmod(0o644)
        command = f"{REPLAY} --workers 2 --scores /dev/fd/{file.fileno()}"
        with started(command, stdout=out, pass_fds=[file.fileno()]) as replay:
            pass
    assert (replay.returncode, len(scores.read_text().splitlines())) == (0, 2001)
    assert "alert_id" in alerts.read_text()
    assert {path.stat().st_mode & 0o777 for path in (alerts, scores)} == {0o600}


def test_a_repeated_signal_lets_the_cleaning_up_finish():
    done = []

    @exiting_on_signals()
    def command():
        try:
            signal.raise_signal(signal.SIGTERM)
        except SystemExit as stop:
            signal.raise_signal(signal.SIGTERM)
            done.append("cleaned up")
            raise RuntimeError("Query interrupted") from stop

    with pytest.raises(SystemExit, match="143"):
        command()
    assert done == ["cleaned up"]


def test_nohup_is_heeded():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with exiting_on_signals():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)
