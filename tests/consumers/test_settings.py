import re

import pytest
from click.testing import CliRunner

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.settings import DETECTOR_NAMES, EngineSettings, Settings
from eddywatch.consumers.settings.engine import NEED_LABELS
from eddywatch.models.static import DETECTORS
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
        ({"flags": {"detectors": "dominent"}}, "The nearest is dominant"),
        ({"flags": {"detectors": "trees"}}, "works without labels"),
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
    assert flags["Options"] == ["--config"]
    assert flags["Recovery"] == ["--state-dir", "--checkpoint-interval", "--allow-reset"]
    assert "--tls-ca" in flags["TLS and signing in"]


def test_every_static_detector_can_be_chosen():
    assert set(DETECTORS) <= set(DETECTOR_NAMES)
    assert all(kind.supervised == (name in NEED_LABELS) for name, kind in DETECTORS.items())
