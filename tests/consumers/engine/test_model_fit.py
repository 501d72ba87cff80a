"""A model runs only on the window and the memory that it was trained with."""

from dataclasses import replace

import numpy as np
import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.engine.setup import load_model, memory_refusal, recipe_of, with_memory_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import Labels
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.consumers.engine.test_sharding import assert_same, engine_in
from tests.consumers.engine.test_sharding import run as run_in
from tests.streams import day
from tests.trained import alerts_of, engine_for, remembering, run

SHORT = {"account_memory": 20, "pair_memory": 10}


@pytest.fixture(scope="module")
def windows(village):
    """Long enough to forget in."""
    return [
        replace(each, transactions=each.transactions.take(np.arange(60)))
        for each in village[0][:16]
    ]


@pytest.fixture(scope="module")
def usual(plain_model):
    return plain_model.only(["arrival", "dominant", "patterns"])


@pytest.fixture(scope="module")
def short(usual):
    return remembering(usual, accounts=20, pairs=10)


@pytest.fixture(scope="module")
def as_trained(short, windows):
    return run(engine_for(short, alert_rate=0.02, **SHORT), windows)


@pytest.mark.parametrize(
    ("given", "memory"),
    [
        ({}, GraphMemory()),
        (SHORT, GraphMemory(20, 10)),
        ({"horizon": "3d", "capacity": 5000}, GraphMemory(horizon_us=3 * DAY_US)),
    ],
)
def test_training_records_the_memory(windows, tmp_path, given, memory):
    engine = engine_for(detectors="dominant,patterns", **given)
    run(engine, windows[:2])
    engine.model.save(tmp_path)
    model = Model.load(tmp_path)
    assert model.memory == model.only(["patterns"]).memory == memory
    assert model.with_options("structuring", threshold=5).memory == memory


def test_a_model_brings_its_memory(usual, short, windows, as_trained):
    assert_same(run(engine_for(short, alert_rate=0.02), windows), as_trained)
    assert not np.allclose(run(engine_for(usual), windows)[-1].score, as_trained[-1].score)


def test_and_its_horizon(usual):
    def alerts_on_a_slow_ring(model, **settings):
        hops = enumerate(["A>B 90000", "B>C 89500", "C>D 89000", "D>A 88500"])
        engine = engine_for(model, alert_threshold=1e-9, **settings)
        alerts = alerts_of(run(engine, [day(2 * number, hop) for number, hop in hops]))
        return alerts[-1]["detectors"]["patterns"]

    brief = remembering(usual, horizon_us=DAY_US)
    assert alerts_on_a_slow_ring(brief) == alerts_on_a_slow_ring(brief, horizon="1d") == 0
    assert alerts_on_a_slow_ring(usual) == alerts_on_a_slow_ring(usual, horizon="10d") > 0.9


def test_also_into_a_warm_up_and_out_of_a_checkpoint(short, windows, as_trained):
    engine, restarted = engine_for(alert_rate=0.02), engine_for(alert_rate=0.02)
    engine.push(windows[0])
    results = engine.set_models(DesiredModels(short)) + run(engine, windows[1:3])
    restarted.restore(unpack(pack(engine.state())), short)
    assert_same(results + run(restarted, windows[3:]), as_trained)


def test_also_to_the_other_workers(group_of, short, windows):
    def results(workers, **settings):
        with group_of(workers) as group:
            return run_in(engine_in(group, short, **settings), windows)

    assert_same(results(2), results(1, **SHORT))


def test_labels_that_came_before_the_model_are_kept(labelled_model, windows):
    model = remembering(labelled_model.only(["trees", "patterns"]), pairs=10)
    labels = Labels.of_history(
        replace(windows[0], transactions=windows[0].transactions.with_columns(label=[1] * 60)),
        DAY_US,
        delay_us=0,
    )
    late, early = engine_for(), engine_for(model)
    for engine in late, early:
        engine.learn(labels)
        engine.set_models(DesiredModels(model))
    assert_same(run(late, windows[:3]), expected := run(early, windows[:3]))
    assert not np.allclose(run(engine_for(model), windows[:3])[-1].score, expected[-1].score)


def loaded(settings, window_us, model, folder):
    model.save(folder)
    load_model(folder, settings, window_us)


def constructed(settings, window_us, model, _):
    Engine(settings, window_us, model)


def desired(settings, window_us, model, _):
    Engine(settings, window_us, None).set_models(DesiredModels(model))


def shadowing(settings, window_us, model, _):
    Engine(settings, window_us, None).set_models(DesiredModels(shadow=model))


def restored(settings, window_us, model, _):
    Engine(settings, window_us, None).restore(engine_for(model).state(), model)


def found(settings, window_us, model, _):
    (engine := engine_for()).set_models(DesiredModels(shadow=model))
    Engine(settings, window_us, None).restore(engine.state(), None, lambda _: model)


@pytest.mark.parametrize("enter", [loaded, constructed, desired, shadowing, restored, found])
@pytest.mark.parametrize(
    ("given", "window_us", "cause"),
    [
        ({}, HOUR_US, "windows of 1d, and --window is 1h"),
        ({"pair_memory": 77}, DAY_US, "with --pair-memory 10, and --pair-memory is 77"),
        ({"account_memory": 77}, DAY_US, "the default --account-memory, and --account-memory is"),
        ({"horizon": "2d"}, DAY_US, "the default --horizon, and --horizon is 2d"),
    ],
)
def test_a_contradiction_is_refused_wherever_a_model_enters(
    usual, tmp_path, enter, given, window_us, cause
):
    model = remembering(usual, pairs=10)
    with pytest.raises(EddywatchError, match=cause):
        enter(EngineSettings(device="cpu", **given), window_us, model, tmp_path)


@pytest.mark.parametrize("role", ["model", "shadow"])
def test_a_model_with_another_memory_than_the_graphs_does_not_run(
    usual, short, windows, as_trained, role
):
    engine = engine_for(short, alert_rate=0.02)
    engine.set_models(DesiredModels(**{role: (other := remembering(usual, accounts=20))}))
    assert_same(run(engine, windows), as_trained)
    assert engine.rollout.running == [short]
    cause = "it needs the default --pair-memory, and the graph is kept with --pair-memory 10."
    assert engine.rollout.refused[other.id].startswith(cause)
    engine.set_models(
        DesiredModels(**{role: (fitting := short.with_options("structuring", threshold=5))})
    )
    assert (engine.rollout.running, engine.rollout.refused) == ([short, fitting], {})


def test_that_can_be_known_before_the_engine_has_it(usual, short):
    settings = EngineSettings()
    assert memory_refusal(settings, [short], in_force=short) is None
    assert memory_refusal(settings, [usual, short], in_force=None).startswith(
        f"Model {short.id} is refused: it needs --account-memory 20 and --pair-memory 10, and"
    )


def test_another_horizon_is_refused_unless_it_comes_to_the_same(usual):
    brief, stated = (remembering(usual, horizon_us=days * DAY_US) for days in (2, 10))
    assert "it needs --horizon 2d, and the graph is kept with the default" in memory_refusal(
        EngineSettings(), [brief], in_force=usual
    )
    assert memory_refusal(EngineSettings(), [stated], in_force=usual) is None


def test_a_successor_is_trained_with_the_memory_in_force(usual):
    model = remembering(usual, accounts=20, pairs=10, horizon_us=2 * DAY_US)
    settings = with_memory_of(EngineSettings(device="cpu"), model)
    assert recipe_of(settings, DAY_US).memory == model.memory


def test_a_shadow_in_a_warm_up_must_fit_the_model_that_ends_it(usual, short):
    engine = engine_for()
    engine.set_models(DesiredModels(shadow=usual))
    assert not engine.rollout.refused
    engine.set_models(DesiredModels(short, usual))
    assert (engine.rollout.running, [*engine.rollout.refused]) == ([short], [usual.id])
