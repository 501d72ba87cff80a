"""Changes of model and refits in the real service, against the real broker."""

import logging
from itertools import groupby

import numpy as np
import pytest

from eddywatch.consumers.check.checklist import check
from eddywatch.consumers.engine import refitting, warm_up
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import now_us
from eddywatch.stream.transactions import Transactions
from tests.consumers.check.test_check import problems
from tests.consumers.service.served import SCORING
from tests.trained import remembering


@pytest.fixture
def short_warm_up(monkeypatch):
    for module in warm_up, refitting:
        monkeypatch.setattr(module, "ENOUGH_TRANSACTIONS", 50)


def send_now(rig, count):
    """A chain of payments, a microsecond apart."""
    times_us = now_us() + np.arange(count + 1)
    names = [*map(str, times_us)]
    paid = Transactions.of(names[1:], names[:-1], names[1:], times_us[1:], 5000.0)
    with Publisher(rig.settings()) as publisher:
        publisher.send(paid)
    return paid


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
        served.until(lambda: served.shows("model", old))  # it was still running beside the new
        served.score(days=4)
        assert (served.value("model_changes_total"), served.value("model_refused")) == (2, 0)
    alerts = rig.alerts()
    assert [id for id, _ in groupby(each["model"] for each in alerts)] == [old.id, new.id, old.id]
    assert len({each["alert_id"] for each in alerts}) == len(alerts)


@pytest.mark.usefixtures("short_warm_up")
def test_a_live_cold_start_alerts_within_its_window(rig, serving):
    cold = {"window": "3650d", "grace": "0s", "detectors": "patterns", "alert_threshold": 1e-9}
    with serving(**cold) as served:
        send_now(rig, 80)
        served.until(lambda: served.value("alerts_total") == 80)
        assert served.outcomes()["scored"] == 0  # its window is still open
    assert [each["warm_up"] for each in rig.alerts()] == [True] * 50 + [False] * 30


@pytest.mark.usefixtures("short_warm_up")
def test_a_refit_after_a_restart_knows_what_came_before_and_no_live_stream_waits_for_it(
    rig, serving, caplog
):
    caplog.set_level(logging.INFO, "eddywatch")
    cold = {"window": "1s", "grace": "0s", "detectors": "patterns"}
    with serving(**cold) as served:
        first = send_now(rig, 80)
        served.until_scored(80)
    with serving(**cold) as served:
        send_now(rig, 30)
        # At the lowest priority, it gets little time beside other tests.
        served.until(lambda: served.value("refits_total", outcome="trained"), timeout_s=240)
        served.until(lambda: "takes over once" in caplog.text)
    assert "Refitting in the background" in caplog.text
    assert "backlog waits" not in caplog.text
    models = map(Model.load, rig.settings().state_dir.glob("*/model-*"))
    (refit,) = (each for each in models if each.refit_of)
    assert refit.was_trained_on(first).all()


def test_the_graph_has_the_models_memory_and_a_model_with_another_is_refused(
    rig, serving, plain_model, tmp_path, caplog
):
    usual = plain_model.only(SCORING["detectors"].split(","))
    (short := remembering(usual, accounts=20, pairs=10)).save(folder := tmp_path / "model")
    usual.save(shadow := tmp_path / "shadow")
    given = {"window": None, "model": folder}
    cause = f"Model {usual.id} is refused: it needs the default --account-memory"
    with pytest.raises(EddywatchError, match=cause), serving(**given, shadow_model=shadow):
        pass
    assert rig.read("journal") == []
    with serving(**given) as served:
        served.score(days=2)
        usual.save(folder)
        served.until(lambda: served.value("model_refused") and cause in caplog.text)
        served.score(days=11)
        assert served.shows("model", short)
    assert cause in problems(check(rig.settings(**SCORING | given)))["start"]
    with serving(**given) as served:
        assert served.value("model_refused") == served.shows("model", short) == 1
