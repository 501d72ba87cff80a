"""Changes of model and refits in the real service, against the real broker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby

import pytest

from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service import serving as service
from eddywatch.models.model import FILE_NAME
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import Running, until

SCORING = {"detectors": "dominant,patterns,trees", "alert_rate": 0.02, "device": "cpu"}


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
                until(lambda: made)
                (served := Served(rig, windows, made[0], outcome)).until_ready()
                yield served
            finally:
                stop.set()
        outcome.result()

    return serving


def test_a_shadow_takes_over_a_bad_file_is_refused_and_the_old_model_comes_back(
    rig, serving, plain_model, labelled_model, tmp_path
):
    detectors = SCORING["detectors"].split(",")
    old, new = plain_model.only(detectors), labelled_model.only(detectors)
    new.save(shadow := tmp_path / "shadow")
    (folder := tmp_path / "model").mkdir()
    with pytest.raises(EddywatchError, match="Cannot read a model"), serving(model=folder):
        pass
    old.save(folder)
    with serving(window=None, model=folder, shadow_model=shadow) as served:
        served.score(days=25)
        assert served.shows("shadow_model", new)
        assert served.value("shadow_windows") == 25
        assert 0 < served.value("shadow_agreement") < 1
        assert served.value("feature_drift", feature="amount") < 0.1
        (folder / FILE_NAME).write_bytes(b"")
        served.until(lambda: served.value("model_refused"))
    with serving(window=None, model=folder, shadow_model=shadow) as served:
        assert served.value("model_refused") == served.shows("model", old) == 1
        assert served.value("window_seconds") == 24 * 3600
    new.save(folder)
    with serving(window=None, model=folder) as served:
        served.score(days=4)
        assert served.value("model_changes_total") == served.shows("model", new) == 1
        old.save(folder)
        served.until(lambda: served.shows("shadow_model", old))
        served.score(days=4)
        assert (served.value("model_changes_total"), served.value("model_refused")) == (2, 0)
    alerts = rig.alerts()
    assert [id for id, _ in groupby(each["model"] for each in alerts)] == [old.id, new.id, old.id]
    assert len({each["alert_id"] for each in alerts}) == len(alerts)


def test_a_cold_start_refits_itself_and_the_new_model_outlives_a_restart(rig, serving, monkeypatch):
    monkeypatch.setattr("eddywatch.consumers.service.models.refits.ENOUGH_WINDOWS", 5)
    cold = {"window": "1d", "detectors": "dominant,patterns"}
    with serving(**cold, refit_every="1d") as served:
        served.score(days=25)
        until(lambda: not served.value("shadow_model_info", model="none"), timeout_s=300)
        assert served.value("refits_total", outcome="trained") == 1
    with serving(**cold, refit_every="0s") as served:
        served.score(days=14)
        assert served.value("model_changes_total") == 1
    assert len([*groupby(each["model"] for each in rig.alerts())]) == 2
