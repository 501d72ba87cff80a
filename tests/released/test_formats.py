"""What the first release stored opens whole, and goes on as it did there."""

import gzip
import json

import numpy as np
import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import DETECTOR_NAMES
from eddywatch.models.graphucb import GraphUCB, contexts
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.models.static import Detector
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.released import story
from tests.released.story import LABELLED, SAVED_AFTER, SETTINGS, STATIC


def unzipped(path):
    return gzip.decompress(path.read_bytes())


@pytest.fixture(scope="module")
def released_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / FILE_NAME).write_bytes(unzipped(LABELLED / f"{FILE_NAME}.gz"))
    return Model.load(folder)


@pytest.fixture(scope="module")
def days():
    return story.windows()


def test_a_model_with_labels_has_every_detector(released_model, days):
    (result,) = Engine(SETTINGS, DAY_US, released_model).push(days[0])
    assert released_model.supervised
    assert tuple(result.detectors) == DETECTOR_NAMES


@pytest.mark.parametrize("saved_again", [False, True])
def test_an_engine_goes_on_with_its_labels_verdicts_cases_and_allow_list(
    released_model, days, saved_again
):
    state = unpack(unzipped(LABELLED / "engine.state.gz"))
    for _ in range(1 + saved_again):
        engine = Engine(SETTINGS, DAY_US, released_model)
        engine.restore(state, released_model)
        state = unpack(pack(engine.state()))
    sequel = story.score(engine, days[SAVED_AFTER:])
    released = json.loads(unzipped(LABELLED / "sequel.json.gz"))
    np.testing.assert_allclose(sequel.pop("scores"), released.pop("scores"), atol=1e-4)
    assert sequel == released
    assert released["suppressed"]


def test_a_cold_start_keeps_the_windows_that_it_held(days):
    engine = Engine(SETTINGS.model_copy(update={"detectors": "patterns"}), DAY_US, None)
    engine.restore(unpack(unzipped(LABELLED / "cold-engine.state.gz")), None)
    scored = [sorted(result.transactions["id"]) for result in engine.finish()]
    assert scored == [sorted(day.transactions["id"]) for day in days[1 : story.COLD_SAVED_AFTER]]


@pytest.mark.parametrize("name", ["dominant", "done", "alarm", "specae", "fdgars", "csgnn"])
def test_a_static_detector_scores_as_it_did(name):
    scores = Detector.load(STATIC / f"{name}.safetensors").score(story.graph())
    released = json.loads(unzipped(STATIC / "scores.json.gz"))[name]
    np.testing.assert_allclose(scores, released, rtol=1e-3, atol=1e-4)


def test_graphucb_scores_as_it_did():
    bandit = GraphUCB()
    bandit.restore(unpack((STATIC / "graphucb.state").read_bytes()))
    released = json.loads(unzipped(STATIC / "scores.json.gz"))["graphucb"]
    np.testing.assert_allclose(bandit.score(*contexts(story.graph())), released, atol=1e-4)


@pytest.mark.parametrize("saved_again", [False, True])
def test_an_engine_leaves_alone_the_state_that_it_is_given(released_model, days, saved_again):
    engine = Engine(SETTINGS, DAY_US, released_model)
    state = unpack(unzipped(LABELLED / "engine.state.gz"))
    if saved_again:
        engine.restore(state, released_model)
        state = engine.state()
    before = pack(state)
    engine.restore(state, released_model)
    story.score(engine, days[SAVED_AFTER:])
    assert pack(state) == before
