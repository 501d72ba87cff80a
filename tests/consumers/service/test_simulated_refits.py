"""A cold start and its refits, under the simulation's seeded faults."""

import math
from functools import partial
from types import SimpleNamespace

import pytest

from eddywatch.consumers.engine import engine, refitting, warm_up
from eddywatch.consumers.service.journal import JournalEntry, Step
from eddywatch.consumers.service.models import refits
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.settings import Settings
from eddywatch.models.training import lessons
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.windowing.buffer import Trigger
from tests.consumers.service.simulation.real_stories import cold_story
from tests.consumers.service.simulation.world import World
from tests.consumers.service.test_simulation import at_random, check
from tests.consumers.toys import WARM_UP_WINDOWS, WINDOW_US, ToyEngine

TRAINED = {}


@pytest.fixture
def models(monkeypatch):
    """Refits run in this process, and the same windows are trained on only once."""
    by_id = {}

    def train(windows, *rest):
        key = tuple((each.index, *each.transactions["id"]) for each in windows)
        if key not in TRAINED:
            TRAINED[key] = warm_up.train_without_labels(windows, *rest)
        return TRAINED[key]

    def start(job, threads):
        model = job.run()
        by_id[model.id] = model
        return SimpleNamespace(result=partial(next, iter([None, model])), close=int)

    for module in warm_up, refitting:
        monkeypatch.setattr(module, "ENOUGH_TRANSACTIONS", 40)  # a day has 38
    for module in engine, refitting:
        monkeypatch.setattr(module, "train_without_labels", train)
    monkeypatch.setattr(lessons, "FEWEST_TO_FUSE", 40)
    monkeypatch.setattr(refits, "TIME_LIMIT_US", math.inf)  # the simulation's clock runs fast
    monkeypatch.setattr(refits, "RefitProcess", start)
    monkeypatch.setattr(refits, "load_model", lambda model, *_: model)
    return by_id


def served(story, seed, folder, models, fault_rate):
    story.new_engine, story.find_model = partial(story.new_engine, refits=False), models.get
    story.new_refits = refits.Refits
    return World(story, seed, folder, at_random(seed, fault_rate)).run(downtimes=[0])


@pytest.mark.usefixtures("short_look_ahead")
@pytest.mark.parametrize("seed", range(6))
def test_a_backlog_has_the_refits_and_the_alerts_of_replay(seed, tmp_path, models):
    story = cold_story(is_backlog=True)
    ideal = story.ideal_alerts()
    assert len({alert["model"] for alert in ideal}) > 1
    assert check(served(story, seed, tmp_path, models, 0.1))[0] == ideal


@pytest.mark.usefixtures("short_look_ahead")
def test_a_live_cold_start_and_its_refits_lose_and_repeat_nothing(tmp_path, models):
    actions, most_models = set(), 0
    for seed in range(5):
        world = served(cold_story(is_backlog=False), seed, tmp_path / str(seed), models, 0.02)
        most_models = max(most_models, len({alert["model"] for alert in check(world)[0]}))
        actions |= {step.action for each in world.cluster.entries() for step in each.steps}
    assert actions >= {"train", "configure", "close"}
    assert most_models > 1


def test_a_replay_of_format_1_does_not_end_a_warm_up_that_went_on():
    pipeline = Pipeline(Settings(), WINDOW_US, ToyEngine())
    pipeline.entry = JournalEntry(number=0, offsets={})
    count = WARM_UP_WINDOWS + 1
    names = [*map(str, range(count))]
    pipeline.buffer.hold(
        Transactions.of(names, names, names, range(0, count * WINDOW_US, WINDOW_US))
    )
    entry = JournalEntry(format=1, number=1, offsets={}, steps=[Step("push", {}, Trigger(9, 9))])
    pipeline.repeat(entry, len, None, [])
    assert (pipeline.model_id, pipeline.waiting) == (None, {"windows": 0, "warm_up": count})
