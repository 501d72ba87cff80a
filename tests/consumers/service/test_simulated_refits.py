"""A cold start and its refits, under the simulation's seeded faults."""

import math
from functools import partial
from itertools import groupby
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


@pytest.mark.usefixtures("short_look_ahead")
@pytest.mark.parametrize("seed", range(8))
def test_refits_lose_and_repeat_nothing_and_a_backlogs_are_those_of_replay(seed, tmp_path, models):
    story = cold_story(is_backlog=seed % 4 > 0)
    ideal = story.ideal_alerts()
    story.new_engine, story.find_model = partial(story.new_engine, refits=False), models.get
    story.new_refits = refits.Refits
    world = World(story, seed, tmp_path, at_random(seed, 0.1 if story.is_backlog else 0.03))
    alerts, _ = check(world.run(downtimes=[0]))
    assert len([*groupby(alert["model"] for alert in alerts)]) > 1
    if story.is_backlog:
        assert alerts == ideal
    else:
        assert "train" in {step.action for each in world.cluster.entries() for step in each.steps}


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
