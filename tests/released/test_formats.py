"""What the first release stored opens whole, and goes on as it did there.

The patterns are not that release's, so their scores differ, and so do the trees' and the fusion's.
"""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.models.graphucb import GraphUCB, contexts
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.models.static import Detector
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.released import story
from tests.released.story import LABELLED, SAVED_AFTER, SETTINGS, STATIC

UNCHANGED = ("dyngcn", "dominant", "done", "alarm", "specae", "fdgars", "csgnn")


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


def recorded(name):
    return json.loads(unzipped(LABELLED / f"{name}.json.gz"))


def migrated(model, *, saved_again=False):
    state = unpack(unzipped(LABELLED / "engine.state.gz"))
    for _ in range(1 + saved_again):
        engine = Engine(SETTINGS, DAY_US, model)
        engine.restore(state, model)
        state = unpack(pack(engine.state()))
    return engine


def assert_same_scores(detectors, expected):
    """Rounding can tip some tied scores into a histogram's next bin, which moves nearby ranks."""
    for name in UNCHANGED:
        errors = np.abs(np.subtract(detectors[name], expected[name]))
        assert np.quantile(errors, 0.98) <= 1e-4, name
        assert errors.max() < 0.01, name


def test_a_model_with_labels_has_every_detector_of_its_release(released_model, days):
    (result,) = Engine(SETTINGS, DAY_US, released_model).push(days[0])
    assert (released_model.supervised, released_model.scores_on_arrival) == (True, False)
    assert [*result.detectors] == [*recorded("prequel")["detectors"]]
    assert np.isnan(result.arrival_score).all()


def test_its_dyngcn_and_its_static_detectors_score_as_they_did(released_model, days):
    prequel = story.score(Engine(SETTINGS, DAY_US, released_model), days[:SAVED_AFTER])
    assert_same_scores(prequel["detectors"], recorded("prequel")["detectors"])


@pytest.mark.parametrize("saved_again", [False, True])
def test_an_engine_goes_on_with_its_graph_labels_cases_and_allow_list(
    released_model, days, saved_again
):
    sequel = story.score(migrated(released_model, saved_again=saved_again), days[SAVED_AFTER:])
    released, earlier = recorded("sequel"), {case for _, case, _ in recorded("prequel")["alerts"]}
    assert_same_scores(sequel["detectors"], released["detectors"])
    cases = {alert_id: case for alert_id, case, _ in sequel["alerts"]}
    joined = {id: case for id, case, _ in released["alerts"] if case in earlier and id in cases}
    assert joined
    assert {id: cases[id] for id in joined} == joined
    assert sequel["suppressed"]


def test_it_takes_its_waiting_verdicts_and_new_ones_on_its_earlier_alerts(released_model, days):
    engine, alerts = migrated(released_model), recorded("prequel")["alerts"]
    assert engine.state()["policy"]["feedback"]["verdicts"] < len(alerts)
    engine.learn(Labels.none(), [Verdict(id, True, 0, "") for id in (alerts[0][0], "unknown")])
    results = [result for day in days[SAVED_AFTER:][:3] for result in engine.push(day)]
    assert [each.alert_id for result in results for each in result.unmatched] == ["unknown"]
    assert engine.state()["policy"]["feedback"]["verdicts"] == len(alerts)


def test_it_repeats_no_alert_although_the_whole_history_comes_again(released_model, days):
    engine, last = migrated(released_model), days[SAVED_AFTER - 1].index
    again = [replace(day, index=last, stragglers=True) for day in days[:SAVED_AFTER]]
    results = [result for day in again for result in engine.push(day)]
    assert [each.duplicates for each in results[-10:]] == [len(d.transactions) for d in again[-10:]]
    raised = {alert["alert_id"] for result in results for alert in result.alerts}
    assert not raised & {alert_id for alert_id, _, _ in recorded("prequel")["alerts"]}


def test_fraud_that_it_knew_of_can_be_withdrawn(released_model, days):
    """As in an engine that had seen the whole history itself."""
    unbroken, scores = Engine(SETTINGS, DAY_US, released_model), []
    story.score(unbroken, days[:SAVED_AFTER])
    for engine in unbroken, migrated(released_model):
        for day in days[: SAVED_AFTER - 5]:
            found = Labels.of_history(day, DAY_US, 0)
            known_us = np.full(len(found), days[SAVED_AFTER].index * DAY_US - 1)
            engine.learn(replace(found, fraud=~found.fraud, known_us=known_us))
        scores.append(story.score(engine, days[SAVED_AFTER:])["detectors"])
    assert_same_scores(*scores)
    assert not np.allclose(
        scores[0]["dyngcn"], recorded("sequel")["detectors"]["dyngcn"], atol=0.01
    )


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
