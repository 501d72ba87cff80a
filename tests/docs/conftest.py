import os
import shutil
import socket
from contextlib import closing

import pytest

from tests.docs.shell import Shell, call

QUICK = "patterns"
"""The detector that needs least training. What is tested here is the commands."""


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """In an empty folder, without the developer's settings. Examples name hosts: none is asked."""
    monkeypatch.chdir(tmp_path)
    for variable in [each for each in os.environ if each.startswith("EDDYWATCH_")]:
        monkeypatch.delenv(variable)
    look_up, others = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            others.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert not others


@pytest.fixture(scope="package")
def town_files(tmp_path_factory):
    """What the manual takes its reader to have: a history, and a model under each of its names."""
    folder = tmp_path_factory.mktemp("town")
    history = folder / "history.csv"
    call("simulate", "--out", history, "--people=200", "--days=26", "--scheme-rate=12")
    call("train", history, "--out", folder / "model", "--window=1d", f"--detectors={QUICK}")
    (folder / "rules.toml").write_text('[[rule]]\nname = "large"\nwhen = "amount > 5000"')
    for name in "live", "trial":
        shutil.copytree(folder / "model", folder / name)
    return folder


@pytest.fixture(scope="package")
def town_in_kafka(broker, town_files):
    topic = "docs.transactions"
    flags = f"--bootstrap-servers={broker}", f"--transactions-topic={topic}"
    call("publish", town_files / "history.csv", *flags)
    return {"bootstrap_servers": broker, "transactions_topic": topic, "labels_topic": "docs.labels"}


@pytest.fixture
def town(town_files, tmp_path):
    shutil.copytree(town_files, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def shell(request, broker, isolated, town, monkeypatch, caplog, capsys):
    """The broker starts before the isolation, since it may have to fetch its jars."""
    monkeypatch.setenv("EDDYWATCH_DETECTORS", QUICK)
    with closing(Shell(request)) as shell:
        yield shell
