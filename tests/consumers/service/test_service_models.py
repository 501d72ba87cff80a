"""Changes of model and refits in the real service, against the real broker."""

from itertools import groupby

import pytest

from eddywatch.consumers.check.checklist import check
from eddywatch.models.model import FILE_NAME
from eddywatch.stream.errors import EddywatchError
from tests.consumers.check.test_check import problems
from tests.consumers.rig import until
from tests.consumers.service.served import SCORING
from tests.trained import remembering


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


def test_a_cold_start_refits_itself_and_the_new_model_outlives_a_restart(rig, serving):
    cold = {"window": "1d", "detectors": "dominant,patterns"}
    with serving(**cold) as served:
        served.score(days=30)
        until(lambda: not served.value("shadow_model_info", model="none"), timeout_s=300)
        assert served.value("refits_total", outcome="trained") == 1
    with serving(**cold, refit_every="0s") as served:
        served.score(days=14)
        assert served.value("model_changes_total") == 1
    assert len([*groupby(each["model"] for each in rig.alerts())]) == 2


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
