"""Seeded faults under the real service loop. A test's id is its seed.

For more seeds than CI takes: SIMULATION_SEEDS=5000 pytest tests/consumers/kafka/test_simulation.py
"""

import os
from random import Random

import orjson
import pytest

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.feedback import FEWEST_VERDICTS
from eddywatch.consumers.kafka.log import topic_of
from eddywatch.consumers.kafka.reader import Batch
from eddywatch.consumers.kafka.share import Share
from eddywatch.stream.state import pack
from tests.consumers.kafka.simulation.stories import town_story, toy_story
from tests.consumers.kafka.simulation.world import CLUSTER_STEPS, DISK_STEPS, World

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "300"))


def at_random(seed, rate):
    random, faults = Random(seed), ["kill"] * 4 + ["outage"] * 2 + ["stop", "takeover"]
    return lambda step: random.choice(faults) if random.random() < rate else None


def unbroken(world):
    """One pipeline that never stops, given the journal's cuts and deciding afresh what alerts."""
    first, *entries = world.cluster.entries()
    share = Share(world.story.settings)
    pipeline, allowed, steps = world.new_pipeline(share), AllowList(), []
    pipeline.begin(first, first.origin, [])
    for entry in entries:
        for name, end in entry.offsets.items():
            if records := world.cluster.between(name, pipeline.entry.offsets.get(name, 0), end):
                batch, from_future = Batch.of(name, records), entry.from_future.get(name, ())
                pipeline.take(share.take(batch, pipeline.terms, 0, from_future), 0)
        allowed = entry.allowed or allowed
        steps.append(pipeline.step(entry.offsets, {}, allowed, entry.cut))
    return pipeline, steps


def anonymous(alerts):
    """The toy never trains the same model twice."""
    return [alert | {"model": None} for alert in alerts]


def check(world):
    """Returns the alerts, and the engine's last state."""
    cluster, (pipeline, steps) = world.cluster, unbroken(world)
    alerts = [orjson.loads(each) for each in cluster.output["alerts"]]
    results = [result for step in steps for result in step.results]
    assert anonymous(alerts) == anonymous(alert for each in results for alert in each.alerts)
    assert world.was_damaged or len({alert["model"] for alert in alerts}) == 1

    rejected = [orjson.loads(each)["position"] for each in cluster.output["transactions.rejected"]]
    assert sorted(rejected) == sorted({each.reject.position for s in steps for each in s.refusals})
    unsettled = [
        record
        for name, records in cluster.records.items()
        for record in records
        if topic_of(name) == "transactions" and record.value
        if f"{name}:{record.offset}" not in rejected
    ]
    assert sum(len(each.transactions) + each.duplicates for each in results) == len(unsettled)

    state, _ = world.last_checkpoint()
    assert pack(state["engine"]) == pack(pipeline.engine.state())
    return alerts, state["engine"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_run_of_faults_loses_and_repeats_nothing(seed, tmp_path):
    story = toy_story(seed)
    alerts, _ = check(World(story, seed, tmp_path, at_random(seed, 0.04), damage_rate=0.1).run())
    if story.is_orderly:
        assert anonymous(alerts) == anonymous(story.ideal_alerts())


def test_a_kill_at_each_step_in_turn_loses_and_repeats_nothing(tmp_path):
    story = toy_story(0)
    story.script = [each for each in story.script if each.at_us < story.script[45].at_us]
    ideal = anonymous(story.ideal_alerts())
    steps = World(story, 0, tmp_path / "undisturbed").run().steps
    assert {*steps} == {*CLUSTER_STEPS, *DISK_STEPS}
    for fatal in range(len(steps)):
        faults = iter([None] * fatal + ["kill"])
        world = World(story, 0, tmp_path / str(fatal), lambda _, faults=faults: next(faults, None))
        assert anonymous(check(world.run())[0]) == ideal, f"killed at step {fatal}, {steps[fatal]}"


@pytest.fixture(scope="module", params=["cold_start", "labelled_model"])
def town(request, village):
    model = None if request.param == "cold_start" else request.getfixturevalue(request.param)
    story = town_story(village, model)
    return story, story.ideal_alerts()


@pytest.mark.parametrize("seed", range(SEEDS // 150))
def test_the_real_engine_alerts_as_if_nothing_had_happened(town, seed, tmp_path):
    story, ideal = town
    alerts, state = check(World(story, seed, tmp_path, at_random(seed, 0.04), 0.05).run())
    assert alerts == ideal
    assert len({alert["case_id"] for alert in alerts}) < len(alerts)
    assert state["policy"]["feedback"]["verdicts"] > 2 * FEWEST_VERDICTS
    assert state["shard"]["graph"]["replicated"]["labels"]["ledger"]["fraud"].any()
