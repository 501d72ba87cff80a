"""The main job through the real commands, the real engine and the real broker."""

import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import orjson
import pytest

from benchmarks import kills
from benchmarks.service_process import samples_in
from tests.consumers.rig import until

EDDYWATCH = [sys.executable, "-c", "from eddywatch.consumers.cli import main; main()"]
RATINGS = 7000
"""Enough for a cold start, a refit, and some windows under that."""

MAPPING = ["--src", "1", "--dst", "2", "--ts", "4"]
SCORING = ["--window", "14d", "--device", "cpu", "--alert-rate", "0.05"]
SCORING += ["--detectors", "arrival,dominant,patterns"]


def flags(rig, *names):
    return [part for name in names for part in (f"--{name.replace('_', '-')}", rig.options[name])]


def command(*arguments):
    done = subprocess.run([*EDDYWATCH, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Run:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path

    def log(self):
        return self._log_path.read_text()

    def until(self, condition):
        def holds():
            assert self.process.poll() is None, self.log()
            return condition()

        until(holds, timeout_s=240)

    def get(self, path):
        self.until(lambda: "/metrics" in self.log())
        port = int(re.search(r"127\.0\.0\.1:(\d+)/metrics", self.log())[1])
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def total(self, name):
        time.sleep(0.1)
        return sum(samples_in(self.get("/metrics")[1], f"eddywatch_{name}"))


@pytest.fixture(autouse=True)
def one_thread_each(monkeypatch):
    """The commands run side by side, and torch's threads wait for each other by spinning."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def run(rig, tmp_path):
    @contextmanager
    def run(*options):
        arguments = [*flags(rig, *rig.options), *SCORING, "--metrics-port", "0", *options]
        with (
            tempfile.NamedTemporaryFile(dir=tmp_path, delete=False) as log,
            subprocess.Popen([*EDDYWATCH, "run", *arguments], stderr=log) as process,
        ):
            try:
                yield Run(process, Path(log.name))
            finally:
                process.kill()

    return run


@pytest.fixture
def ratings(public_data, tmp_path):
    lines = (public_data / "bitcoin" / "soc-sign-bitcoinotc.csv").read_text().splitlines()
    (path := tmp_path / "ratings.csv").write_text("\n".join(lines[:RATINGS]))
    return path


@pytest.fixture
def replay():
    """The alerts of `replay`, as a future: it works while the service does."""

    def alerts(path, *options):
        lines = command("replay", path, *MAPPING, *SCORING, *options).splitlines()
        found = in_order(map(orjson.loads, lines))
        assert len({alert["model"] for alert in found}) == 2
        return found

    with ThreadPoolExecutor(1) as pool:
        yield partial(pool.submit, alerts)


def in_order(alerts):
    return sorted(alerts, key=lambda alert: alert["alert_id"])


def publish(rig, ratings):
    command("publish", ratings, *MAPPING, *flags(rig, "bootstrap_servers", "transactions_topic"))


def test_a_cold_start_scores_every_rating_and_alerts_as_replay_does(rig, run, ratings, replay):
    replayed = replay(ratings)
    rig.create(partitions=3)
    with run() as service:
        service.until(lambda: service.get("/ready")[0] == 200)
        publish(rig, ratings)
        service.until(lambda: service.total("records_total") == RATINGS)
        assert (
            f'eddywatch_records_total{{outcome="scored"}} {RATINGS}' in service.get("/metrics")[1]
        )
        assert service.total("read_records_total") == RATINGS
        assert service.total("waiting_records") == service.total("late_records_total") == 0
        assert service.total("alerts_total") == len(replayed.result())
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(30) == 0
    assert in_order(rig.alerts()) == replayed.result()


def test_kill_9_at_random_moments_loses_and_repeats_nothing(rig, tmp_path):
    settings = kills.settings_for(detectors="arrival,patterns,dominant", **rig.options)
    for name, comparison in kills.run(settings, 4, tmp_path / "log").items():
        assert comparison.expected > (0 if name in ("window alerts", "withheld") else 10)
        assert comparison.missing == comparison.surplus == 0


def test_kill_9_and_a_takeover_lose_and_repeat_nothing(rig, run, ratings, replay):
    never_idle = ["--idle-timeout", "1h"]  # so the last windows are left to the last
    replayed = replay(ratings)
    publish(rig, ratings)
    with run(*never_idle) as killed:
        killed.until(lambda: killed.total("model_changes_total"))
    with run(*never_idle) as fenced:
        fenced.until(lambda: fenced.get("/ready")[0] == 200)
        with run("--idle-timeout", "1s") as last:
            assert fenced.process.wait(120) != 0
            last.until(lambda: last.total("records_total") and not last.total("waiting_records"))
    assert "Resuming from a checkpoint" in fenced.log()
    assert "Another instance has taken over" in fenced.log()
    assert "Traceback" not in fenced.log()
    assert in_order(rig.alerts()) == replayed.result()
