"""Seeded faults under the real service loop. A test's id is its seed.

For more seeds: SIMULATION_SEEDS=5000 pytest tests/consumers/service/test_simulation.py
"""

import os
import shutil
from collections import Counter
from itertools import groupby
from random import Random
from types import SimpleNamespace

import numpy as np
import orjson
import pytest

from benchmarks.unbroken import follow
from eddywatch.consumers.alerts.feedback import FEWEST_VERDICTS
from eddywatch.consumers.engine import rollout, warm_up
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.interface import topic_of
from eddywatch.consumers.service import committer, scheduler
from eddywatch.consumers.service.recovery import outbox
from eddywatch.stream.io.arrow import from_ipc
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.consumers.service.simulation.cluster import JOURNAL, Source
from tests.consumers.service.simulation.real_stories import small_story, town_with_changes
from tests.consumers.service.simulation.stories import START_US, in_turn, toy_story
from tests.consumers.service.simulation.world import CLUSTER_STEPS, DISK_STEPS, World
from tests.consumers.toys import WINDOW_US, ToyModel
from tests.streams import FIRST

ARROW_STREAM = b"\xff" * 4
"""How one starts."""

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "100"))
"""For the toy engine. The real one gets one seed for every five of these."""


def at_random(seed, rate):
    """Some runs have fewer faults, so that they get past each start's backlog, and stay live."""
    rate *= Random(f"rate {seed}").choice([1, 0.3, 0.3])
    random, faults = Random(seed), ["kill"] * 4 + ["outage"] * 2 + ["stop", "takeover"]
    return lambda step: random.choice(faults) if random.random() < rate else None


def unbroken(world):
    """A pipeline that has taken the journal's steps and decided afresh, and its commits."""
    story, cluster, pipeline = world.story, world.cluster, world.new_pipeline()
    source = Source(cluster, SimpleNamespace(reach=str, pause=str))
    return pipeline, follow(pipeline, story.settings, cluster.entries(), source, story.find_model)


def anonymous(alerts):
    """The toy never trains the same model twice."""
    return [alert | {"model": None} for alert in alerts]


def models_in(alerts):
    """For each alert, the number of changes before it, and its model if that was given one."""
    runs = enumerate(groupby(alert["model"] for alert in alerts))
    return [(number, model in [*"ABC"] and model) for number, (model, run) in runs for _ in run]


def leaves(state, path=""):
    """Each value by its path, without the places where Arrow has cut a table into chunks."""
    match state:
        case dict() | list():
            items = state.items() if isinstance(state, dict) else enumerate(state)
            return {k: v for key, each in items for k, v in leaves(each, f"{path}/{key}").items()}
        case np.ndarray() if state.dtype == np.uint8 and state[:4].tobytes() == ARROW_STREAM:
            return {path: repr(from_ipc(state).to_pydict())}
        case np.ndarray() if state.dtype.names:  # a restore links a hash table's rows afresh
            return leaves({n: state[n] for n in state.dtype.names if n != "next"}, path)
    return {path: pack({"value": state})}


def differences(saved, unbroken):
    """The toy's model ids are random."""
    ours, theirs = (leaves(unpack(pack(each))) for each in (saved, unbroken))
    paths = {path for path, _ in ours.items() ^ theirs.items()}
    return {path for path in paths if not ("digests" in saved and path.startswith("/rollout"))}


@pytest.fixture
def short_trials(monkeypatch):
    """A seeded story has a dozen windows or fewer."""
    monkeypatch.setattr(rollout, "TRIAL_WINDOWS", 2)


def check(world):
    """Returns the alerts, and the results that they came in."""
    cluster, (pipeline, commits) = world.cluster, unbroken(world)
    alerts = [orjson.loads(each) for each in cluster.output["alerts"]]
    results = [result for each in commits for result in each.results]
    expected = [alert for each in commits for alert in each.alerts]
    scores = [orjson.loads(each) for each in cluster.output["scores"]]
    if not world.had_no_model:  # a replay without one scores arrivals later than they were
        assert anonymous(alerts) == anonymous(expected)
        assert scores == [row for one in commits for part in one.scores for row in part.records()]
        withheld = [orjson.loads(each) for each in cluster.output["alerts.withheld"]]
        assert withheld == [record for each in results for record in each.held_back]
        assert not differences(world.last_checkpoint()[0]["engine"], pipeline.engine.state())
    assert world.was_damaged or models_in(alerts) == models_in(expected)
    if world.story.settings.scores_topic:
        scored = [id for each in results for id in each.transactions["id"]]
        on_topic = Counter(each["id"] for each in scores)
        assert Counter(scored) <= on_topic
        assert on_topic.total() - len(scored) <= sum(each.erased_records for each in commits)
        on_arrival = {each["alert_id"] for each in alerts if each["stage"] == "arrival"}
        with_score = {each["alert_id"] for each in scores} - {None}
        early = {each["alert_id"] for each in alerts if not each["model"]}  # may since be erased
        assert with_score <= on_arrival
        if not world.had_no_model:  # its successor may alert on one whose score has gone out
            assert on_arrival - early <= with_score
            assert len(on_arrival - with_score) <= sum(each.erased_records for each in commits)

    rejected = [orjson.loads(each)["position"] for each in cluster.output["transactions.rejected"]]
    assert len(rejected) == len({*rejected})
    given = map(orjson.loads, cluster.output["transactions.rejected"])
    codes = {(each["position"], each["code"]) for each in given}
    due = {(each.reject.position, each.reject.code) for one in commits for each in one.rejected}
    may_differ = {"unknown_alert"} if world.had_no_model else set()  # as the alerts do
    assert {code for _, code in codes ^ due} <= may_differ
    unsettled = [
        record
        for name, records in cluster.records.items()
        for record in records
        if topic_of(name) == "transactions" and record.value
        if f"{name}:{record.offset}" not in rejected
    ]
    decided = sum(len(each.transactions) + each.duplicates for each in results)
    assert decided + sum(each.erased_records for each in commits) == len(unsettled)
    return alerts, results


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_run_of_faults_loses_and_repeats_nothing(
    seed, tmp_path, short_trials, request, monkeypatch
):
    if seed % 4 < 2:
        request.getfixturevalue("short_look_ahead")
    if seed % 7 < 2:  # so that it falls behind and catches up again and again
        monkeypatch.setattr(scheduler, "BACKLOG_RECORDS", 8)
    check(World(toy_story(seed), seed, tmp_path, at_random(seed, 0.04), damage_rate=0.1).run())


def test_those_runs_have_every_kind_of_step_and_arrivals_during_the_window_pass(tmp_path):
    worlds = [World(toy_story(n), n, tmp_path / str(n), at_random(n, 0.04)).run() for n in range(9)]
    steps = [step for each in worlds for entry in each.cluster.entries() for step in entry.steps]
    actions = " ".join(step.action for step in steps)
    assert "close release decide" in actions
    assert {"advance", "push", "configure"} < {*actions.split()}
    assert any(step.until_us for step in steps)
    stages = {orjson.loads(each)["stage"] for w in worlds for each in w.cluster.output["alerts"]}
    assert stages == {"arrival", "window"}
    assert all(each.cluster.output["alerts.withheld"] for each in worlds)


def test_a_backlog_goes_on_while_its_last_window_is_undecided(
    tmp_path, short_trials, short_look_ahead, monkeypatch
):
    monkeypatch.setattr(scheduler, "MAX_WINDOWS_PER_TRIGGER", 2)
    (story := toy_story(0)).is_backlog = True
    alerts, _ = check(world := World(story, 0, tmp_path).run())
    actions = " ".join(step.action for entry in world.cluster.entries() for step in entry.steps)
    assert "advance advance" in actions
    assert anonymous(alerts) == anonymous(story.ideal_alerts())


def test_a_long_run_of_windows_does_not_put_off_a_commit_that_is_due(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WINDOWS_PER_TRIGGER", 1)
    monkeypatch.setattr(scheduler.Scheduler, "is_far_behind", True)
    monkeypatch.setattr(committer, "COMMIT_EVERY_US", 0)
    (story := toy_story(0)).is_backlog = True
    story.settings = story.settings.model_copy(update={"scores_topic": None})
    entries = World(story, 0, tmp_path).run().cluster.entries()
    assert max(sum(step.action == "advance" for step in each.steps) for each in entries) == 1


@pytest.mark.parametrize("seed", range(0, SEEDS // 2, 2))
def test_a_backlog_or_a_stream_without_arrival_alerts_has_one_right_outcome(
    seed, tmp_path, short_trials, request
):
    if seed % 8 < 4:
        request.getfixturevalue("short_look_ahead")
    story = toy_story(seed) if seed % 4 else toy_story(seed, amounts=[1])
    story.is_backlog = bool(seed % 4)
    world = World(story, seed, tmp_path, at_random(seed, 0.04), damage_rate=0.1).run()
    alerts, _ = check(world)
    assert world.had_no_model or anonymous(alerts) == anonymous(story.ideal_alerts())


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_so_does_one_in_which_steps_take_many_transactions(
    seed, tmp_path, short_trials, monkeypatch
):
    monkeypatch.setattr(outbox, "MAX_COMMIT_BYTES", 1100)
    world = World(toy_story(seed), seed, tmp_path, at_random(seed, 0.04))
    world.cluster.max_message_bytes = {JOURNAL: 1}
    check(world.run())
    assert any(map(outbox.unsent_in, world.cluster.output[JOURNAL]))


def test_a_kill_at_each_step_in_turn_loses_and_repeats_nothing(tmp_path, short_trials):
    story = toy_story(0)
    story.script = [each for each in story.script if each.at_us < story.script[45].at_us]
    phases = [DesiredModels(), DesiredModels(), DesiredModels(), DesiredModels(ToyModel("A"))]
    story.offered = in_turn(phases, START_US, WINDOW_US)
    steps = World(story, 0, tmp_path / "undisturbed").run().steps
    assert {*steps} == {*CLUSTER_STEPS, *DISK_STEPS}
    for fatal in range(len(steps)):
        faults = iter([None] * fatal + ["kill"])
        world = World(story, 0, tmp_path / str(fatal), lambda _, faults=faults: next(faults, None))
        print(f"Killed at step {fatal}, {steps[fatal]}")
        check(world.run())


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_the_real_engine_alerts_as_if_nothing_had_happened(
    seed, tmp_path, short_trials, short_look_ahead, monkeypatch
):
    monkeypatch.setattr(warm_up, "ENOUGH_TRANSACTIONS", 30)
    story = small_story(seed)
    changes_model = bool(story.offered(FIRST * DAY_US).model)
    damage_rate = 0 if changes_model else 0.1  # a model that is lost cannot score the same again
    world = World(story, seed, tmp_path, at_random(seed, 0.04), damage_rate)
    alerts, results = check(world.run(downtimes=[0] if changes_model else [0, 0, 1]))
    if changes_model:
        assert len({alert["model"] for alert in alerts}) == 2
    elif story.is_backlog:
        assert alerts == story.ideal_alerts()

    erased = [position for entry in world.cluster.entries() for position in entry.erased or ()]
    assert len(erased) == len({*erased}) == (0 if story.is_backlog else 3)
    saved, model = world.last_checkpoint()
    verdicts = saved["engine"]["policy"]["feedback"]["verdicts"]
    assert verdicts > FEWEST_VERDICTS
    assert len(saved["engine"]["store"]["ledger"]["rows"])
    assert "arrival" in {alert["stage"] for alert in alerts}
    assert any(each.duplicates for each in results)
    assert len({alert["alert_id"] for alert in alerts}) == len(alerts)
    codes = {reason["code"] for alert in alerts for reason in alert["reasons"]}
    assert ({"rule", "watch_list"} <= codes) == bool(story.settings.columns)
    assert any(each.late for each in results) != story.is_orderly
    if model.supervised:  # it alerts twice as often as the other, so these hold on every seed
        assert verdicts > 2 * FEWEST_VERDICTS
        assert len({alert["case_id"] for alert in alerts}) < len(alerts)
        assert any(each.suppressed for each in results)


def test_the_real_engine_changes_models_as_if_nothing_had_happened(
    village, plain_model, labelled_model, tmp_path, short_look_ahead
):
    story = town_with_changes(village, plain_model, labelled_model)
    alerts, _ = check(World(story, 0, tmp_path, at_random(0, 0.03)).run(downtimes=[0]))
    old, new, again = (model for model, _ in groupby(alert["model"] for alert in alerts))
    assert old == again != new


@pytest.mark.parametrize("left", ["the new model", "no model"])
def test_losing_the_models_with_the_folder_loses_and_repeats_no_alert(
    village, plain_model, labelled_model, tmp_path, left, caplog, short_look_ahead
):
    story = town_with_changes(village, plain_model, labelled_model)
    day_18_us = (village[0][18].index + 1) * story.settings.window
    world = World(story, 0, tmp_path, lambda _: "kill" * (world.cluster.now_us > day_18_us))
    world.live()
    before = list(map(orjson.loads, world.cluster.output["alerts"]))
    shutil.rmtree(tmp_path)
    offered = story.offered(day_18_us) if left == "the new model" else DesiredModels()
    story.offered, world.fault = lambda _: offered, lambda _: None
    state, _ = world.run().last_checkpoint()

    ids = [orjson.loads(each)["alert_id"] for each in world.cluster.output["alerts"]]
    assert "is not in --state-dir" in caplog.text
    assert len({alert["model"] for alert in before}) == 2
    assert len(before) < len(ids) == len(set(ids))
    assert {alert_id for alert_id, *_ in state["engine"]["policy"]["feedback"]["raised"]} == {*ids}
