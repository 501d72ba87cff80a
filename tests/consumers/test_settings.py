import re

import pytest
from click.testing import CliRunner

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import DETECTOR_NAMES, EngineSettings, Settings
from eddywatch.models import static
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import HOUR_US


@pytest.fixture
def gather(tmp_path):
    def gather(toml="", flags=(), **environment):
        (path := tmp_path / "eddywatch.toml").write_text(toml)
        return Settings.gather(dict(flags), environment, path)

    return gather


def test_flags_come_before_the_environment_and_that_before_the_file(gather):
    toml = 'seed = 1\nalert-rate = 0.1\nwindow = "1h"\ndetectors = ["DONE", "cs-gnn"]'
    settings = gather(
        toml, {"seed": "3", "window": None}, EDDYWATCH_SEED="2", EDDYWATCH_ALERT_RATE="0.2"
    )
    assert (settings.seed, settings.alert_rate, settings.window) == (3, 0.2, HOUR_US)
    assert settings.chosen_detectors == ("done", "csgnn")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": "alert_rat = 1"}, "alert_rat in .* is not a setting. The nearest is alert_rate"),
        ({"EDDYWATCH_WINDW": "1h"}, "The nearest is EDDYWATCH_WINDOW"),
        ({"toml": "window = 5"}, "window in .*: expected a duration such as 30s"),
        ({"toml": "window ="}, "Cannot read the settings"),
        ({"EDDYWATCH_ALERT_RATE": "5"}, "EDDYWATCH_ALERT_RATE: .* less than or equal to 1"),
        ({"EDDYWATCH_BOOTSTRAP_SERVERS": "tcp://host:9092"}, "_SERVERS: expected HOST:PORT, not"),
        ({"EDDYWATCH_BOOTSTRAP_SERVERS": "tcp://10.0.0.1:9092"}, "Leave out the scheme"),
        ({"flags": {"bootstrap_servers": "a:1,SSL://b:2"}}, "--security-protocol chooses"),
        ({"EDDYWATCH_STATE_DIR": "tcp://10.0.0.1:9000"}, "EDDYWATCH_STATE_DIR: expected a folder"),
        ({"EDDYWATCH_METRICS_PORT": "tcp://host:9464"}, "EDDYWATCH_METRICS_PORT: .* integer"),
        ({"EDDYWATCH_BROKERS": "tcp://10.0.0.1:9092"}, "EDDYWATCH_BROKERS is not a setting"),
        ({"toml": "alert-rate = 0.1\nalert_rate = 0.2"}, "are the same setting"),
        ({"flags": {"alert_rate": "nan"}}, "--alert-rate"),
        ({"flags": {"window": "0s"}}, "--window: .* greater than 0"),
        ({"flags": {"horizon": "0s"}}, "--horizon: .* greater than 0"),
        ({"EDDYWATCH_CAPACITY": "10"}, "EDDYWATCH_CAPACITY: .* 1000"),
        ({"flags": {"detectors": "dominent"}}, "The nearest is dominant"),
        ({"flags": {"detector_options": "threshold=1"}}, "expected DETECTOR.KEY=VALUE, got 'thr"),
        ({"flags": {"detector_options": "cycle.legs"}}, "--detector-options: expected DETECTOR"),
        ({"EDDYWATCH_DETECTOR_OPTIONS": "cycle.a=1,2"}, "_OPTIONS: expected .*, got '2'"),
        ({"flags": {"detector_options": "cylce.legs=3"}}, "The nearest is cycle"),
        ({"flags": {"detector_options": "structuring.threshold=1"}}, "--reporting-threshold"),
        ({"toml": "[detector-options]\nlegs = 3"}, "detector.options in .*: expected DETECTOR"),
        ({"toml": "[detector-options.cycle]\nlegs = [3, 4]"}, "expected DETECTOR.KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_place(gather, given, message):
    with pytest.raises(EddywatchError, match=message):
        gather(**given)


def test_what_kubernetes_says_of_a_service_named_eddywatch_is_ignored(gather):
    injected = {
        "EDDYWATCH_SERVICE_HOST": "10.0.0.1",
        "EDDYWATCH_PORT": "tcp://10.0.0.1:9464",
        "EDDYWATCH_PORT_9464_TCP_PORT": "9464",
        "EDDYWATCH_METRICS_PORT": "tcp://10.0.0.2:9464",
        "EDDYWATCH_WORKERS_PORT": "tcp://[fd00::a]:29500",
    }
    assert gather(**injected) == Settings()


def test_settings_built_in_python_read_no_variable(monkeypatch):
    monkeypatch.setenv("EDDYWATCH_SEED", "7")
    assert Settings().seed == EngineSettings().seed == 0


def test_help_puts_every_setting_of_run_under_its_subject():
    blocks = CliRunner().invoke(eddywatch, ["run", "--help"]).output.split("\n\n")
    flags = {
        block.partition(":")[0]: re.findall(r"^  (--[\w-]+)", block, re.MULTILINE)
        for block in blocks
    }
    assert set(flags["Options"]) - {"--help"} == {"--config"}
    assert flags["Recovery"] == ["--state-dir", "--checkpoint-interval", "--allow-reset"]
    assert "--tls-ca" in flags["TLS and signing in"]


def test_every_static_detector_can_be_chosen_and_learns_from_schemes_if_it_is_supervised():
    kinds = {getattr(static, name) for name in static.__all__}
    kinds -= {static.Detector, static.SubgraphBatch}
    chosen = recipe_of(EngineSettings(device="cpu"), HOUR_US).new_detectors()
    learns = {each.name: each.learns_from_schemes for each in chosen}
    assert {kind.name: kind.supervised for kind in kinds}.items() <= learns.items()


@pytest.mark.parametrize("detectors", ["trees", "schemes,trees"])
def test_one_detector_must_work_without_labels(detectors):
    with pytest.raises(EddywatchError, match=r"--detectors: .* works without labels"):
        recipe_of(EngineSettings(detectors=detectors, device="cpu"), HOUR_US)


@pytest.mark.parametrize(
    "given",
    [{"flags": {"detectors": "cycle, Default,done"}}, {"toml": 'detectors = ["cycle", "default"]'}],
)
def test_default_stands_for_the_built_in_detectors(gather, given):
    assert gather(**given).chosen_detectors == ("cycle", *DETECTOR_NAMES)


@pytest.mark.parametrize(
    "given",
    [
        {"flags": {"detector_options": "done.rate=0.5, cycle.note=a=b,cycle.legs=3"}},
        {"EDDYWATCH_DETECTOR_OPTIONS": "cycle.legs=3,cycle.note=a=b,done.rate=0.5"},
        {"toml": 'detector-options = "cycle.note=a=b,done.rate=0.5,cycle.legs=3"'},
        {"toml": '[detector-options]\ndone.rate = 0.5\ncycle = {note = "a=b", legs = 3}'},
    ],
)
def test_detector_options_are_the_same_in_any_form_and_order(gather, given):
    settings = gather(**given)
    assert settings.detector_options == "cycle.legs=3,cycle.note=a=b,done.rate=0.5"
    assert settings.options_by_detector == {
        "cycle": {"legs": "3", "note": "a=b"},
        "done": {"rate": "0.5"},
    }


@pytest.mark.parametrize("toml", ["", 'detector-options = ""', "[detector-options]"])
def test_detector_options_may_be_empty(gather, toml):
    assert gather(toml).options_by_detector == {}


@pytest.mark.parametrize("detector", ["cycle", "done"])
def test_an_option_that_the_detector_lacks_is_named(detector):
    settings = EngineSettings(detector_options=f"{detector}.legs=3", device="cpu")
    with pytest.raises(EddywatchError, match=rf"--detector-options: {detector}\.legs"):
        recipe_of(settings, HOUR_US)
