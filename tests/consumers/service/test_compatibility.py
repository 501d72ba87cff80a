"""Restarts under other settings or on other topics, in the simulation."""

import shutil
from functools import partial

import orjson
import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.recovery.compatibility import fixed_settings
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading.transaction_parser import TransactionParser
from eddywatch.stream.times import DAY_US, SECOND_US
from tests.consumers.service.simulation.cluster import JOURNAL
from tests.consumers.service.simulation.real_stories import town_story
from tests.consumers.service.simulation.stories import START_US, toy_story
from tests.consumers.service.simulation.world import Process, World
from tests.consumers.toys import ToyEngine, ToyModel
from tests.trained import engine_for

pytestmark = pytest.mark.usefixtures("short_look_ahead")


def interrupted(story, folder, how, windows):
    """A world whose process was stopped or killed after so many triggers, with records waiting."""

    def fault(step):
        steps = [step for entry in world.cluster.entries() for step in entry.steps]
        triggers = [each for each in steps if each.trigger]
        is_time = len(triggers) >= windows and world.cluster.entries()[-1].waiting
        return how if step == "after a commit" and is_time else None

    story.settings = story.settings.model_copy(update={"checkpoint_interval": 1000 * DAY_US})
    world = World(story, 0, folder, fault)
    world.live()
    world.fault = lambda step: None
    return world


def change(world, **changes):
    valid = Settings(**changes)
    changes = {name: getattr(valid, name) for name in changes}
    world.story.settings = world.story.settings.model_copy(update=changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"window": "1m"}, "--window was 10s and is now 1m"),
        ({"amount": "none"}, "--amount was amount and is now none"),
        ({"account_memory": 77}, "--account-memory was unset and is now 77"),
        ({"pair_memory": 77}, "--pair-memory was unset and is now 77"),
        ({"detectors": "patterns"}, r"--detectors was alarm,\S+ and is now patterns"),
        ({"horizon": "3d"}, "--horizon was unset and is now 3d"),
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"labels_topic": "other"}, "the input was labels and is now other"),
    ],
)
def test_a_setting_that_does_not_fit_the_state_is_named_and_harms_nothing(tmp_path, changes, cause):
    world = interrupted(toy_story(0, amounts=[1]), tmp_path, "stop", windows=7)
    settings, entries = world.story.settings, world.cluster.entries()
    change(world, **changes)
    with pytest.raises(EddywatchError, match=f"{cause}.*Undo.*--allow-reset.*are kept.*--name"):
        world.live()
    assert world.cluster.entries() == entries
    world.story.settings = settings
    assert len(world.run().cluster.output["alerts"]) == len(world.story.ideal_alerts())


def test_the_same_settings_in_other_words_fit(tmp_path):
    world = interrupted(toy_story(0, amounts=[1]), tmp_path, "kill", windows=5)
    backwards = ",".join(reversed(world.story.settings.chosen_detectors))
    change(world, detectors=backwards, window="10000ms", max_waiting=999, device="cpu")
    assert len(world.run().cluster.output["alerts"]) == len(world.story.ideal_alerts())


def recreate_the_labels(cluster):
    cluster.topic_ids["labels"] = "second"


def lose_the_tail(cluster):
    cluster.ends["transactions:0"] = 1


def compact(cluster):
    del cluster.records["transactions:0"][1]


def read_a_record_differently(cluster):
    records = cluster.records["transactions:0"]
    records[0] = records[0]._replace(value=b"\0")


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (recreate_the_labels, "the topic labels has been deleted and created again"),
        (lose_the_tail, r"transactions:0 was read up to \d+ and now ends at 1"),
        (compact, "expired or been compacted"),
        (read_a_record_differently, r"rejected \d+ records and would now reject"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_an_input_that_is_not_as_it_was_is_named(tmp_path, mishap, cause):
    world = interrupted(toy_story(0), tmp_path, "kill", windows=7)
    shutil.rmtree(tmp_path)
    mishap(world.cluster)
    with pytest.raises(EddywatchError, match=cause):
        world.live()


def test_a_journal_lost_before_the_second_checkpoint_is_no_first_start(tmp_path):
    world = World(toy_story(0), 0, tmp_path, {"after a commit": "kill"}.get)
    world.live()
    world.cluster.output[JOURNAL].clear()
    with pytest.raises(EddywatchError, match=f"has offsets, but the topic {JOURNAL} is empty"):
        world.live()


def primed(folder, seconds, more=""):
    """A story whose history has a payment at each of these seconds from its start."""
    rows = "".join(f"A,B,{START_US + second * SECOND_US}\n" for second in seconds)
    (path := folder / "history.csv").write_text(f"src,dst,ts\n{rows}{more}")
    story = toy_story(0)
    story.settings = story.settings.model_copy(update={"prime": path})
    return story


def test_a_history_that_runs_into_the_future_is_refused(tmp_path):
    world = World(primed(tmp_path, [-30, 3600]), 0, tmp_path / "state")
    with pytest.raises(EddywatchError, match=r"future, to 2023-11-14T23:13:20Z.*--timezone"):
        world.live()
    assert world.cluster.entries() == []


def test_a_full_replay_needs_the_very_history_that_primed_the_graph(tmp_path):
    world = interrupted(primed(tmp_path, [-40, -30]), tmp_path / "state", "kill", windows=3)
    shutil.rmtree(world.folder)
    primed(tmp_path, [-30])
    with pytest.raises(EddywatchError, match=r"--prime is not the file that it was.*--allow-reset"):
        world.live()
    primed(tmp_path, [-40, -30])
    assert world.run().is_settled()


def test_bad_rows_in_the_history_are_counted_and_not_quoted(tmp_path, caplog):
    interrupted(primed(tmp_path, [-30], "A,B,private\n" * 2), tmp_path / "state", "kill", windows=1)
    assert "Rejected 2 of 3 rows: 2 bad_time." in caplog.text
    assert "private" not in caplog.text


def test_a_stop_does_not_wait_for_the_history_to_be_read(tmp_path, monkeypatch):
    def is_set(_):
        return len(batches) >= 2

    def apply(rules, *arguments):
        batches.append(arguments)
        return original(rules, *arguments)

    batches, original = [], TransactionParser.apply
    monkeypatch.setattr("eddywatch.stream.reading.files.BATCH_ROWS", 1)
    monkeypatch.setattr(TransactionParser, "apply", apply)
    monkeypatch.setattr(Process, "is_set", is_set)
    World(primed(tmp_path, range(-90, -30)), 0, tmp_path / "state").live()
    assert len(batches) == 2


class Thorough(ToyEngine):
    def _decide(self, window, alerted):
        keys = window.transactions.payment_keys.tolist()
        return super()._decide(window, dict.fromkeys(keys, "window"))


@pytest.mark.parametrize(("how", "windows"), [("stop", 1), ("stop", 2), ("kill", 1), ("kill", 4)])
def test_a_reset_scores_what_was_waiting_or_says_how_much_it_cannot(tmp_path, how, windows, caplog):
    story = toy_story(0, amounts=[1])
    story.new_engine = Thorough
    story.script = list({each.value: each for each in story.script}.values())
    world = interrupted(story, tmp_path, how, windows)
    waiting = world.cluster.entries()[-1].waiting
    change(world, window="1s", allow_reset=True)
    scored = [orjson.loads(each)["case_id"] for each in world.run().cluster.output["alerts"]]

    lost, fate = (0, "are kept") if how == "stop" else (waiting, "will never be scored")
    assert waiting > 0
    assert len(scored) == len(set(scored)) == 80 - lost
    assert f"the records that were waiting ({waiting}) {fate}" in caplog.text


@pytest.mark.parametrize("closes", [1, 2, 3])
def test_a_window_that_was_undecided_alerts_even_if_the_model_and_the_folder_are_lost(
    tmp_path, closes
):
    def fault(step):
        actions = [step.action for entry in world.cluster.entries() for step in entry.steps]
        is_time = actions.count("close") >= closes and actions[-1] != "decide"
        return "kill" if step == "after a commit" and is_time else None

    story = toy_story(4, amounts=[1])
    story.script = list({each.value: each for each in story.script}.values())
    story.new_engine, story.offered = Thorough, lambda _: DesiredModels(ToyModel("A"))
    (world := World(story, 4, tmp_path, fault)).live()
    assert not world.is_settled()
    shutil.rmtree(tmp_path)
    story.offered, world.fault = lambda _: DesiredModels(), lambda _: None
    output = world.run().cluster.output
    every = sorted(f"t{number}" for number in range(80))
    assert sorted(orjson.loads(each)["case_id"] for each in output["alerts"]) == every
    assert sorted(orjson.loads(each)["id"] for each in output["scores"]) == every


def test_a_reset_that_kept_records_is_not_replayed_without_them(tmp_path):
    world = interrupted(toy_story(0), tmp_path, "stop", windows=2)
    change(world, seed=1, allow_reset=True)
    world.run()
    change(world, allow_reset=False)
    shutil.rmtree(tmp_path)
    with pytest.raises(EddywatchError, match="the last reset took records over"):
        world.live()


@pytest.mark.parametrize("lost", ["nothing", "the folder", "the journal's start"])
def test_payments_sent_again_after_a_reset_do_not_alert_again(village, plain_model, tmp_path, lost):
    story = town_story(village[0][:12], plain_model)
    world = World(story, 0, tmp_path).run()
    cluster, before = world.cluster, len(world.cluster.output["alerts"])
    if lost == "the folder":
        shutil.rmtree(tmp_path)
    elif lost != "nothing":
        cluster.output[JOURNAL][:-1] = [b"\n"] * (len(cluster.output[JOURNAL]) - 1)
    change(world, seed=1, allow_reset=True)
    cluster.script.extend(each._replace(at_us=cluster.now_us + DAY_US) for each in story.script)
    ids = [orjson.loads(each)["alert_id"] for each in world.run().cluster.output["alerts"]]
    assert sum(bool(entry.origin) for entry in cluster.entries(1)) == 1
    assert len(ids) == len(set(ids)) >= before > 10


def test_the_budget_may_change_and_what_has_alerted_stands(village, plain_model, tmp_path):
    story = town_story(village[0][:40], plain_model)
    world = interrupted(story, tmp_path, "kill", windows=20)
    before = list(world.cluster.output["alerts"])
    change(world, alert_rate=0.002)
    model = story.new_engine().model
    story.new_engine = partial(Engine, story.settings, DAY_US, model)
    state, _ = world.run().last_checkpoint()

    alerts = world.cluster.output["alerts"]
    remembered = [alert_id for alert_id, *_ in state["engine"]["policy"]["feedback"]["raised"]]
    assert sorted(remembered) == sorted(orjson.loads(each)["alert_id"] for each in alerts)
    assert len(alerts) - len(before) < len(before) / 2


def test_todays_default_detectors_count_as_those_of_the_first_release():
    pipeline = Pipeline(Settings(), DAY_US, engine_for())
    saved = {"detectors": "alarm,csgnn,dominant,done,dyngcn,fdgars,patterns,specae,trees"}
    assert saved.items() <= fixed_settings(Settings(), pipeline).items()
