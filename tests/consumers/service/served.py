"""The whole service, with the real engine, on a thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service import serving as service
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import Running, until

SCORING = {
    "detectors": "arrival,schemes,dominant,patterns,trees",
    "alert_rate": 0.02,
    "device": "cpu",
}


class Served(Running):
    def __init__(self, rig, windows, metrics, outcome):
        self._rig, self._windows, self.metrics, self.outcome = rig, windows, metrics, outcome

    def score(self, days):
        paid = Transactions.concat([next(self._windows).transactions for _ in range(days)])
        count = self.outcomes()["scored"] + len(paid)
        with Publisher(self._rig.settings()) as publisher:
            publisher.send(paid)
        self.until_scored(count)

    def shows(self, name, model):
        labels = {"device": "cpu"} if name == "model" else {}
        return self.value(f"{name}_info", model=model.id, **labels)


@pytest.fixture
def serving(rig, village, monkeypatch):
    windows, made = iter(village[0]), []
    monkeypatch.setattr(service, "Metrics", lambda *a: made.append(Metrics(*a)) or made[-1])
    monkeypatch.setattr(service.gc, "freeze", int)
    rig.create()

    @contextmanager
    def serving(**changes):
        settings, stop = rig.settings(metrics_port=0, **SCORING | changes), threading.Event()
        made.clear()
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(service.serve, settings, stop)
            try:
                until(lambda: made or (outcome.done() and outcome.result()))
                (served := Served(rig, windows, made[0], outcome)).until_ready()
                yield served
            finally:
                stop.set()
        outcome.result()

    return serving
