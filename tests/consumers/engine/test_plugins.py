"""Another package's detector and pattern: examples/plugin, installed as a user would."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import numpy as np
import pytest
import torch
from jsonschema import Draft202012Validator

from eddywatch.consumers.engine.setup import load_model
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models import registry
from eddywatch.models.arrival.detector import ArrivalDetector
from eddywatch.models.detector import AccountDetector, Detection, StreamDetector
from eddywatch.models.ensemble.ensemble import Ensemble
from eddywatch.models.patterns import Pattern, add_leg, improve
from eddywatch.models.static import Detector, Dominant
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ALL_FEATURES
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.typologies.planting import Planter
from tests.consumers.alerts.test_feedback import review
from tests.consumers.engine.test_sharding import assert_same
from tests.docs.pages import blocks
from tests.streams import day, snapshots
from tests.trained import engine_for, run

ROOT = Path(__file__).parents[3]
DETECTORS = "dominant,patterns,round_trip,odd_hour"


@pytest.fixture(scope="module")
def command(example_site, village, tmp_path_factory):
    """Runs eddywatch beside a history in which X lends Y 7,000 for an hour, and a model of it."""
    folder, windows = tmp_path_factory.mktemp("commands"), village[0][:24]
    ts_us = windows[-1].index * DAY_US + np.array([3, 4]) * HOUR_US
    trip = Transactions.of(["out", "back"], ["X", "Y"], ["Y", "X"], ts_us, [7000, 6990])
    records = Transactions.concat([*(each.transactions for each in windows), trip]).records()
    (folder / "history.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))

    def command(line):
        path = os.pathsep.join(filter(None, [str(example_site), os.environ.get("PYTHONPATH")]))
        start = [sys.executable, "-c", "from eddywatch.consumers.cli import main; main()"]
        options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": path}, "text": True}
        return subprocess.run([*start, *line.split()], capture_output=True, **options)

    options = "--detector-options round_trip.least_amount=500"
    trained = command(
        f"train history.jsonl --window 1d --out model --detectors {DETECTORS} {options}"
    )
    assert trained.returncode == 0, trained.stderr
    command.folder = folder
    return command


def test_they_score_and_explain_alike_alone_and_with_two_workers(command):
    outcomes = []
    for workers in 1, 2:
        flags = f"--alert-rate 0.02 --workers {workers} --scores scores.csv --report report.html"
        replayed = command(f"replay history.jsonl --model model {flags}")
        assert replayed.returncode == 0, replayed.stderr
        with (command.folder / "scores.csv").open() as file:
            header, *rows = csv.reader(file)
        alerts = [json.loads(line) for line in replayed.stdout.splitlines()]
        outcomes.append((np.array([row[2:] for row in rows], float), alerts))
    (scores, alerts), (sharded_scores, sharded_alerts) = outcomes

    assert header == ["id", "window", "score", "dominant", "odd_hour", "patterns", "arrival_score"]
    np.testing.assert_allclose(sharded_scores, scores, atol=1e-4)
    assert [each["reasons"] for each in sharded_alerts] == [each["reasons"] for each in alerts]
    (alert,) = (each for each in alerts if each["transaction"]["id"] == "back")
    assert alert["reasons"][0] == {
        "code": "round_trip",
        "text": "X sent 7,000.00 to Y, and had 6,990.00 back within 1 hour",
        "evidence_ids": ["out", "back"],
    }
    assert alert["stage"] == "arrival"
    assert any(reason["code"] == "odd_hour" for each in alerts for reason in each["reasons"])
    assert "Round trip" in (command.folder / "report.html").read_text("utf-8")
    validator = Draft202012Validator(json.loads((ROOT / "docs" / "alert.schema.json").read_bytes()))
    assert all(map(validator.is_valid, alerts))


def test_without_the_package_its_model_is_refused_by_name(command):
    with pytest.raises(EddywatchError, match=r"no detector 'odd_hour'\. Install the package"):
        load_model(command.folder / "model", EngineSettings(), None)


@pytest.mark.usefixtures("example_installed")
class TestOnceInstalled:
    def test_the_model_keeps_their_options_and_refuses_others(self, command):
        folder, same = command.folder / "model", "round_trip.least_amount=500.0"
        model = load_model(folder, EngineSettings(detector_options=same), None)
        assert model.options_of("round_trip") == {"least_amount": 500, "tolerance": 0.02}
        with pytest.raises(EddywatchError, match="trained with other options for round_trip"):
            load_model(folder, EngineSettings(detector_options="round_trip.tolerance=0.5"), None)

    @pytest.mark.parametrize(
        ("option", "cause"),
        [("round_trip.tolerance=2", "less than"), ("round_trip.tolerence=0", "has least_amount")],
    )
    def test_a_bad_option_is_named(self, option, cause):
        with pytest.raises(EddywatchError, match=f"--detector-options: {option[:-2]}: .*{cause}"):
            engine_for(detectors=DETECTORS, detector_options=option)

    def test_options_for_one_that_is_not_named_bring_a_warning(self, village, caplog):
        run(engine_for(detectors="cycle", detector_options="odd_hour.decay=0.5"), village[0][:2])
        assert "The options for odd_hour are ignored" in caplog.text

    def test_they_run_only_when_they_are_named(self):
        assert all(map(registry.is_built_in, registry.expand(EngineSettings().chosen_detectors)))
        assert EngineSettings(detectors="default,odd_hour").chosen_detectors[-1] == "odd_hour"

    def test_their_state_and_the_verdicts_on_them_survive_a_restart(self, command, village):
        model, (windows, schemes) = (
            load_model(command.folder / "model", EngineSettings(), None),
            village,
        )
        engine, restored = (engine_for(model, alert_rate=0.03) for _ in range(2))
        list(review(engine, windows[:20], schemes))
        restored.restore(unpack(pack(engine.state())), model)
        assert_same(*(list(review(each, windows[20:25], schemes)) for each in (restored, engine)))

    def test_with_labels_the_trees_read_the_new_pattern(self, village):
        windows = village[0][:30]
        recipe = Recipe(DAY_US, 0, ("trees", "patterns", "round_trip", "odd_hour"))
        model = train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=True))
        assert [*run(engine_for(model), windows[:1])[0].detectors] == [
            "trees",
            "odd_hour",
            "patterns",
        ]
        assert "trees" not in model.only(["trees", "patterns"]).detectors


@dataclass(eq=False, kw_only=True)
class Shallow(Dominant):
    name = "shallow"


class Faulty(StreamDetector):
    name = "faulty"

    def score(self, inputs, state):
        return Detection(self.scores(len(inputs.snapshot.new)))


class FaultyOnArrival(ArrivalDetector):
    name = "faulty"

    def score(self, batch, patterns):
        return self.scores(len(batch))


class Size(ArrivalDetector):
    name = "size"

    def score(self, batch, patterns):
        return batch.features["amount"].astype(np.float64)


class Learner(StreamDetector):
    """Its author has forgotten `weights` and `load`, and that `fit` returns something."""

    name = "learner"

    def fit(self, samples, run):
        self.usual = 3.0

    def score(self, inputs, state):
        return Detection(inputs.snapshot.edge_feature("amount") - self.usual)


class Age(AccountDetector):
    name = "age"

    def score(self, inputs, state):
        return Detection(inputs.snapshot.feature("age")[inputs.snapshot.touched])


class Large(Pattern):
    name = "large"

    @staticmethod
    def search(edges, positions, features, horizon_us, matches):
        for match, at in zip(matches, positions, strict=True):
            if improve(match, np.log1p(edges[at]["amount"])):
                add_leg(match, at)

    def describe(self, legs):
        return "A large payment", []


class Baseless:
    name = "baseless"


def signals_of(detectors, windows):
    snapshot = snapshots(windows)[-1]
    return (
        Ensemble([kind(ALL_FEATURES, kind.Options()) for kind in detectors]).score(snapshot).signals
    )


def trained(windows, *detectors):
    recipe = Recipe(DAY_US, 0, detectors)
    return train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=False))


@pytest.fixture
def register(monkeypatch):
    def register(**paths):
        found = EntryPoints(EntryPoint(name, path, registry.GROUP) for name, path in paths.items())
        monkeypatch.setattr(registry, "entry_points", found.select)

    return register


def test_an_arrival_detector_needs_only_its_entry_point(register, village):
    register(size=f"{__name__}:Size")
    run(engine := engine_for(detectors="size", alert_threshold=0.999), village[0][:3])
    ts_us = village[0][3].index * DAY_US
    paid = Transactions.of(["small", "large"], [*"AC"], [*"BD"], ts_us, [20, 5e6])
    (alert,) = engine.score(paid).alerts
    assert (alert["transaction"]["id"], [*alert["detectors"]]) == ("large", ["size"])


def test_a_static_detector_needs_only_its_entry_point(register, village, tmp_path):
    register(shallow=f"{__name__}:Shallow")
    results = run(engine := engine_for(detectors="dominant,shallow"), village[0][:3])
    np.testing.assert_allclose(*results[-1].detectors.values())
    engine.model.on(torch.device("cpu"))[0].detectors["shallow"].network.save(tmp_path / "saved")
    assert type(Detector.load(tmp_path / "saved")) is Shallow


@pytest.mark.parametrize(
    ("kind", "scores", "fault"),
    [
        (Faulty, lambda rows: torch.zeros(rows + 1), "must give one for each"),
        (Faulty, np.zeros, "with a tensor, and gave ndarray"),
        (Faulty, lambda rows: torch.zeros(rows) / 0, "not a finite number"),
        (FaultyOnArrival, lambda rows: np.zeros(rows + 1), "a score for each transaction"),
        (FaultyOnArrival, torch.zeros, "a NumPy array .* gave Tensor"),
        (FaultyOnArrival, lambda rows: np.full(rows, np.inf), "not a finite number"),
    ],
)
def test_a_detector_that_breaks_its_contract_is_named(
    register, monkeypatch, village, kind, scores, fault
):
    register(faulty=f"{__name__}:{kind.__name__}")
    monkeypatch.setattr(kind, "scores", staticmethod(scores), raising=False)
    with pytest.raises(EddywatchError, match=f"The detector faulty .*{fault}"):
        run(engine_for(detectors="faulty"), village[0][:2])


@pytest.mark.parametrize(
    ("name", "path", "cause"),
    [
        ("other", f"{__name__}:Faulty", "need the same name"),
        ("faulty", f"{__name__}:Missing", "Cannot load the detector 'faulty'"),
        ("faulty", f"{__name__}:DETECTORS", "need the same name"),
        ("baseless", f"{__name__}:Baseless", "must be a subclass"),
    ],
)
def test_a_bad_entry_point_is_named(register, name, path, cause):
    register(**{name: path})
    with pytest.raises(EddywatchError, match=cause):
        engine_for(detectors=name)


def test_an_account_detector_must_score_the_touched_accounts(village):
    class Everyone(Age):
        def score(self, inputs, state):
            return Detection(inputs.snapshot.feature("age"))

    with pytest.raises(EddywatchError, match=r"touched accounts\. It must give one for each"):
        signals_of([Everyone], village[0][:3])


def test_a_stage_is_only_a_label(village):
    class Staged(Age):
        name = stage = "staged"

    signals = signals_of([Age, Staged], village[0][:3])
    assert signals["age"].any()
    assert signals["staged"].equal(signals["age"])


def test_a_pattern_need_not_be_compiled(village):
    assert signals_of([Large], village[0][:1])["large"].max() > 3


def test_a_misspelt_feature_is_named(village):
    with pytest.raises(ValueError, match=r"no feature 'amont' here\. The nearest is amount"):
        snapshots(village[0][:1])[0].edge_feature("amont")


def test_one_that_saves_nothing_is_named_when_its_model_is_loaded(register, village, tmp_path):
    register(learner=f"{__name__}:Learner")
    trained(village[0][:2], "learner").save(tmp_path)
    with pytest.raises(EddywatchError, match=r"the code of learner cannot run it: .*'usual'"):
        load_model(tmp_path, EngineSettings(), None)


def test_weights_that_cannot_be_saved_are_named():
    with pytest.raises(TypeError, match="JSON values, got Baseless"):
        pack({"weights": Baseless()})


def test_one_that_cannot_learn_is_left_out_aloud(register, monkeypatch, village, caplog):
    register(learner=f"{__name__}:Learner")
    monkeypatch.setattr(Learner, "fit", lambda *_: False)
    assert trained(village[0][:2], "learner", "cycle").detectors == ("cycle",)
    assert "learner could not learn" in caplog.text
    with pytest.raises(EddywatchError, match="No detector could learn from this history: learner"):
        trained(village[0][:2], "learner")


def test_the_manuals_pattern_follows_a_payment_through_two_accounts():
    block, *_ = (each for each in blocks("python") if each.page.name == "extending.md")
    exec(block.text, names := {})
    paid = day(0, "A>B 900", "B>C 890", "C>D 880", "X>Y 870")
    evidence = signals_of([names["Relay"]], [paid])["relay"]
    assert (evidence > 0).tolist() == [False, False, True, False]


def test_the_manuals_typology_can_be_planted(village):
    _, block, _ = (each for each in blocks("python") if each.page.name == "extending.md")
    exec(block.text, names := {})
    planter = Planter(village[0][5].transactions, {"own": names["diverted_refund"]}, DAY_US, 1e4)
    schemes = planter.draw(np.random.default_rng(0), schemes=20).schemes
    assert {len(each) for each in schemes if each.evasion == "none"} == {2}
