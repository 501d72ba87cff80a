import pytest

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.service.models.files import DEFAULT_WINDOW_US, ModelFiles
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.consumers.service.damaged_models import with_infinite_scores


@pytest.fixture(scope="module")
def old(plain_model):
    return plain_model.only(["dominant"])


@pytest.fixture(scope="module")
def new(plain_model):
    return plain_model.only(["done"])


def opened(saved_window_us=None, **settings):
    files = ModelFiles(Settings(**settings))
    files.open(saved_window_us)
    return files


def after_looking(files, in_force=None):
    for _ in range(4):
        files.look()
    return files.desired(in_force or DesiredModels())


def test_a_file_moved_in_and_a_link_pointed_elsewhere_are_followed(old, new, tmp_path):
    for name, model in ("model", old), ("v1", old), ("v2", new):
        model.save(tmp_path / name)
    (link := tmp_path / "shadow").symlink_to("v1")
    files = opened(model=tmp_path / "model", shadow_model=link)
    assert after_looking(files) == DesiredModels(old, old)
    new.save(tmp_path / "model")
    assert after_looking(files) == DesiredModels(new, old)
    link.unlink()
    link.symlink_to("v2")
    assert after_looking(files) == DesiredModels(new, new)


def test_a_model_whose_fields_are_not_mapped_is_refused_at_the_start_and_later(old, tmp_path):
    edited(fields=["attribute.channel", "entity.device", "failed"])(old, tmp_path / "whole")
    mapped = {"attributes": "channel", "entities": "device", "failed": "declined"}
    assert after_looking(opened(model=tmp_path / "whole", **mapped)).model
    with pytest.raises(EddywatchError, match="lack: --entities device"):
        opened(model=tmp_path / "whole", **mapped | {"entities": ""})
    old.save(tmp_path / "model")
    files = opened(model=tmp_path / "model", entities="device")
    (tmp_path / "whole" / FILE_NAME).replace(tmp_path / "model" / FILE_NAME)
    assert after_looking(files).model == old
    assert "--attributes channel, --status and --failed" in files.refusal


def edited(**changes):
    return lambda model, folder: Model(pack(unpack(model.data) | changes)).save(folder)


def with_a_bad_weight(model, folder):
    state = unpack(model.data)
    state["scaler"]["mean"][-1] = float("nan")
    Model(pack(state)).save(folder)


def written(data):
    return lambda _, folder: (folder / FILE_NAME).write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (written(b"half a file"), "is damaged"),
        (written(pack({"format": 99})), "has format 99"),
        (written(pack({"format": 1, "model": None})), "is damaged"),
        (lambda _, folder: (folder / FILE_NAME).unlink(), "Cannot read a model"),
        (edited(detectors={}), "is damaged"),
        (edited(calibration=[]), "is damaged"),
        (with_a_bad_weight, "weights are not finite"),
        (lambda model, folder: with_infinite_scores(model).save(folder), "scores are not finite"),
        (edited(window_us=HOUR_US), "windows of 1h"),
    ],
)
def test_a_bad_model_is_refused_once_and_is_an_error_only_at_a_first_start(
    old, new, tmp_path, caplog, spoil, cause
):
    old.save(tmp_path)
    files = opened(model=tmp_path)
    spoil(new, tmp_path)
    assert (after_looking(files), bool(files.refusal)) == (DesiredModels(old), True)
    assert [cause in line for line in caplog.messages] == [True]

    restarted = opened(DAY_US, model=tmp_path)
    assert after_looking(restarted, DesiredModels(old)) == DesiredModels(old)
    assert (restarted.window_us, bool(restarted.refusal)) == (DAY_US, True)
    with pytest.raises(EddywatchError, match=cause):
        opened(model=tmp_path, window="1d")

    new.save(tmp_path)
    assert (after_looking(files), bool(files.refusal)) == (DesiredModels(new), False)


def test_a_model_with_none_of_the_chosen_detectors_is_refused(old, new, tmp_path):
    old.save(tmp_path)
    files = opened(model=tmp_path, detectors="dominant")
    new.save(tmp_path)
    assert after_looking(files) == DesiredModels(old)
    assert "names none" in files.refusal
    with pytest.raises(EddywatchError, match="names none"):
        opened(model=tmp_path, detectors="dominant")


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_without_a_window_or_a_model_it_is_the_saved_one_or_else_the_default(has_checkpoint):
    (files := ModelFiles(Settings())).open(HOUR_US, has_checkpoint)
    assert (files.window_us, opened().window_us) == (HOUR_US, DEFAULT_WINDOW_US)


def test_a_reset_may_take_a_model_with_another_window(old, tmp_path):
    old.save(tmp_path)
    assert opened(HOUR_US, model=tmp_path, allow_reset=True).window_us == DAY_US


def test_a_restart_without_the_flags_keeps_the_model_and_drops_the_shadow(old, new):
    assert after_looking(opened(DAY_US, window="1d"), DesiredModels(old, new)) == DesiredModels(old)
