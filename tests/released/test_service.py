"""A checkpoint and a journal of format 1, as the first release left them when it was killed."""

import csv
import gzip
import shutil
from datetime import datetime
from functools import partial
from pathlib import Path

import orjson
import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.batch import Record
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.times import DAY_US, SECOND_US, format_instant
from tests.consumers.service.simulation.stories import Story
from tests.consumers.service.simulation.world import World

RELEASED = Path(__file__).parent


def unzipped(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(gzip.decompress(source.read_bytes()))


def story_of(folder):
    """The released model's history on two partitions. Each fifth payment is charged back."""
    unzipped(RELEASED / "model-1" / f"{FILE_NAME}.gz", folder / FILE_NAME)
    model = Model.load(folder)
    settings = Settings(
        window="1d",
        grace="1h",
        idle_timeout="2h",
        checkpoint_interval="9d",
        detectors="specae,patterns",
        pair_memory=10,
        alert_threshold=0.6,
        device="cpu",
    )
    story = Story(settings, partial(Engine, settings, DAY_US, None), Model.load)
    story.offered, story.find_model = lambda _: DesiredModels(model), {model.id: model}.get
    with (RELEASED / "model-1" / "history.csv").open() as file:
        for number, row in enumerate(csv.DictReader(file)):
            ts_us = int(datetime.fromisoformat(row["ts"]).timestamp()) * SECOND_US
            story.add(ts_us, f"transactions:{number % 2}", row)
            if number % 5 == 0:
                story.add(ts_us + 2 * DAY_US, "labels:0", row | {"label": 1})
    return story


@pytest.fixture
def world(tmp_path):
    world = World(story_of(tmp_path / "model"), 0, tmp_path / "state")
    (checkpoint,) = (RELEASED / "service-1").glob("*.checkpoint.gz")
    unzipped(checkpoint, world.folder / checkpoint.stem)
    world.storage().save_model(world.story.offered(0).model)
    saved = orjson.loads(gzip.decompress((RELEASED / "service-1" / "topics.json.gz").read_bytes()))
    cluster = world.cluster
    cluster.wait(saved["now_us"] - cluster.now_us)
    cluster.ends, cluster.group_offsets = saved["ends"], saved["group_offsets"]
    for name, offsets in saved["offsets"].items():
        records = zip(offsets, cluster.records[name], strict=True)
        cluster.records[name] = [Record(offset, *record[1:]) for offset, record in records]
    for topic, values in saved["output"].items():
        cluster.output[topic] = [value.encode() for value in values]
    return world


def alert_ids(alerts):
    return [alert["alert_id"] for alert in alerts]


def committed(world):
    return alert_ids(map(orjson.loads, world.cluster.output["alerts"]))


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_it_goes_on_and_loses_and_repeats_no_alert(world, has_checkpoint, caplog):
    """The release's own alerts stand, although today's patterns would choose a few others."""
    engine = Engine(world.story.settings, DAY_US, world.story.offered(0).model)
    ideal = Story(**vars(world.story) | {"new_engine": lambda: engine}).ideal_alerts()
    before, journal = committed(world), world.cluster.entries()
    closed = max(step.trigger.through for each in journal for step in each.steps if step.trigger)
    begin = format_instant((closed + 1) * DAY_US)
    later = [each for each in ideal if each["transaction"]["ts"] >= begin]
    if not has_checkpoint:
        shutil.rmtree(world.folder)
    state, _ = world.run().last_checkpoint()

    assert ("No usable checkpoint" in caplog.text) != has_checkpoint
    assert before != [] != later
    assert committed(world) == before + alert_ids(later)
    assert len(state["engine"]["policy"]["issued"]["ids"]) == len(before) + len(later)
    known, unbroken = (
        each["store"]["ledger"]["rows"] for each in (state["engine"], engine.state())
    )
    assert sorted(known["key"]) == sorted(unbroken["key"]) != []
    assert caplog.text.count("Training again adds an arrival model") == 1


def test_what_it_had_alerted_on_does_not_alert_again(world):
    world.run()
    before = committed(world)
    for arrival in world.story.script:
        world.cluster.script.append(arrival._replace(at_us=world.cluster.now_us))
    assert committed(world.run()) == before
