import pytest

from eddywatch.consumers.engine.setup import model_and_window
from eddywatch.consumers.settings import DETECTOR_NAMES, EngineSettings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack
from tests.streams import CPU
from tests.trained import engine_for, run

NEED_LABELS = {"trees", "schemes"}


def detectors_of(model, village):
    return set(run(engine_for(model), village[0][:1])[0].detectors)


def test_supervised_detectors_join_in_with_labels(plain_model, labelled_model, village):
    assert detectors_of(plain_model, village) == set(DETECTOR_NAMES) - NEED_LABELS
    assert detectors_of(labelled_model, village) == set(DETECTOR_NAMES)


def test_some_detectors_can_be_left_out(model, village):
    fewer = model.only(["dyngcn", "done", "trees"])
    assert detectors_of(fewer, village) == {"dyngcn", "done"}
    assert fewer.id != model.id == model.only(DETECTOR_NAMES).id


def test_saving_round_trips(model, tmp_path):
    model.save(tmp_path / "new")
    assert Model.load(tmp_path / "new") == model


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: data[:-5000] + bytes(100) + data[-4900:], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: pack(unpack(data) | {"format": 99}), "has format 99"),
    ],
)
def test_an_unusable_model_is_refused_with_the_cause(plain_model, tmp_path, damage, message):
    plain_model.save(tmp_path)
    path = tmp_path / FILE_NAME
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(EddywatchError, match=message):
        Model.load(tmp_path)


def test_so_is_a_folder_without_one(tmp_path):
    with pytest.raises(EddywatchError, match="eddywatch train --out"):
        Model.load(tmp_path)


def test_the_threshold_for_structuring_can_be_changed_in_a_trained_model(plain_model, tmp_path):
    plain_model.save(tmp_path)
    changed, _ = model_and_window(EngineSettings(model=tmp_path, reporting_threshold=3000))
    ensemble, _, _ = changed.on(CPU)
    assert ensemble.detectors["structuring"].options.threshold == 3000
    assert model_and_window(EngineSettings(model=tmp_path))[0] == plain_model
