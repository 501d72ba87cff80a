"""A model of format 1, as the first release wrote it."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.engine.setup import load_model
from eddywatch.consumers.service.models.files import ModelFiles
from eddywatch.consumers.settings import EngineSettings, Settings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.streams import FIRST, day
from tests.trained import engine_for, run

RELEASED = Path(__file__).parent / "model-1"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((RELEASED / f"{FILE_NAME}.gz").read_bytes()))
    return tmp_path


@pytest.fixture(scope="module")
def windows():
    with History(RELEASED / "history.csv", Fields()) as history:
        return list(history.windows(DAY_US))


def scores_of(model, windows, **settings):
    """Each detector's, and under `score` the fused one."""
    engine = engine_for(model, **settings)
    results = [{"score": each.score, **each.detectors} for each in run(engine, windows)]
    return {name: np.concatenate([each[name] for each in results]) for name in results[0]}


def saved_and_loaded(model, folder):
    model.save(folder / "again")
    return Model.load(folder / "again")


def test_it_keeps_its_id(folder):
    """A journal names it by this."""
    model = Model.load(folder)
    assert model.id == "98a19522226b"
    assert saved_and_loaded(model, folder) == model


def test_a_detector_that_is_taken_from_it_scores_as_it_did_beside_the_others(folder, windows):
    model = Model.load(folder)
    fewer = saved_and_loaded(model.only(["specae"]), folder)
    whole, alone = (scores_of(each, windows) for each in (model, fewer))
    assert (fewer.id != model.id, [*alone]) == (True, ["score", "specae"])
    np.testing.assert_allclose(alone["specae"], whole["specae"], atol=1e-6)


def test_another_threshold_changes_only_what_is_taken_for_structuring(folder, windows):
    model = Model.load(folder)
    lower = saved_and_loaded(model.with_options("structuring", threshold=500.0), folder)
    parts = day(windows[-1].index + 1 - FIRST, *(f"X>Y {490 + n}" for n in range(5)))
    before, after = (scores_of(each, [*windows, parts]) for each in (model, lower))
    assert lower.id != model.id
    assert after["patterns"][-1] > 0.9 > before["patterns"][-1]
    np.testing.assert_array_equal(after["specae"], before["specae"])


def test_its_static_detector_scores_as_it_did_with_the_memory_that_is_set(folder, windows):
    model = load_model(folder, EngineSettings(pair_memory=10), DAY_US)
    as_set, by_default = (
        scores_of(model, windows, **memory)["specae"] for memory in ({"pair_memory": 10}, {})
    )
    released = pyarrow.csv.read_csv(RELEASED / "scores.csv")["specae"]
    np.testing.assert_allclose(as_set, released, atol=1e-4)
    assert not np.allclose(by_default, released, atol=1e-4)


@pytest.mark.parametrize("threshold", [5000, 6000])
def test_a_service_keeps_the_model_that_the_release_derived_unless_it_differs(folder, threshold):
    state = unpack(Model.load(folder).data) | {"reporting_threshold": 5000.0}
    in_force = DesiredModels(derived := Model(pack(state)), derived)
    files = ModelFiles(Settings(model=folder, shadow_model=folder, reporting_threshold=threshold))
    offered = files.desired(DesiredModels())
    assert offered.model.id != derived.id
    assert files.desired(in_force) == (in_force if threshold == 5000 else offered)
