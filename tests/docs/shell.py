"""Types the manual's commands: eddywatch's in this process, on a small town and the test broker."""

import os
import re
import secrets
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout
from http.client import HTTPConnection
from pathlib import Path

from eddywatch.consumers.cli import eddywatch, live
from eddywatch.consumers.settings import Settings
from tests.consumers.rig import until
from tests.docs.parsers import parse, settings_of

FILTERS = "since", "until", "account", "case", "typology", "withheld"
"""With any of these, `alerts` ends by itself."""


def call(*arguments):
    """Raises whatever the command does."""
    assert not eddywatch.main([*map(str, arguments)], "eddywatch", standalone_mode=False)


def commands_in(text):
    for line in text.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            if words := shlex.split(command, comments=True):
                yield words


def can_run(name, settings):
    """The others start processes or brokers, or need other servers. Each has tests of its own."""
    return not (
        name in ("demo", "broker")
        or settings.workers > 1
        or settings.sasl_mechanism != "none"
        or settings.tls_ca
        or str(settings.state_dir).startswith("s3:")
    )


class Shell:
    def __init__(self, request):
        self._fixture, self._config = request.getfixturevalue, request.config
        self._patch, self._log = self._fixture("monkeypatch"), self._fixture("caplog")
        self._screen, self._name = self._fixture("capsys"), f"docs-{secrets.token_hex(4)}"
        self._stop, self._pool, self._running = threading.Event(), ThreadPoolExecutor(), []
        self._own_inputs = {}
        self._patch.setattr(live, "stop_on_signals", lambda: self._stop)

    def close(self):
        self._stop.set()
        self._pool.shutdown()
        for each in self._running:
            each.result()

    def type(self, words):
        match words:
            case ["export", *assignments]:
                for each in assignments:
                    self._export(*each.split("=", 1))
            case [first, *command] if re.match(r"[A-Z_]+=", first):
                self._export(*first.split("=", 1))
                self.type(command)
            case [*command, "&"] | ["uv", "run", *command]:
                self.type(command)
            case [*command, ">", path]:
                with Path(path).open("w") as file, redirect_stdout(file):
                    self.type(command)
                assert Path(path).stat().st_size
            case ["cp" | "mv" | "mkdir", *paths]:
                assert all(Path(each).resolve().is_relative_to(Path.cwd()) for each in paths)
                subprocess.run(words, check=True)
            case ["head", "-n", _, _]:
                subprocess.run(words, check=True)
            case ["curl", "-s", url, "|", "grep", *arguments]:
                assert url == "http://{0.metrics_host}:{0.metrics_port}/metrics".format(Settings())
                subprocess.run(["grep", *arguments], input=self.metrics(), text=True, check=True)
            case ["eddywatch", "alerts" | "report" | "verdict" | "erase", *_] if not self._running:
                parse(words, self._config)  # there are no alerts to work on
            case ["eddywatch", name, *arguments] if can_run(name, settings_of(name, *arguments)):
                self._eddywatch(name, arguments)
            case _:
                parse(words, self._config)

    def python(self, source):
        """Runs a Kafka client, with our broker and topics in place of the default ones."""
        for key, ours in self._cluster().items():
            source = source.replace(f'"{Settings.model_fields[key].default}"', repr(ours))
        exec(source, {})

    def metrics(self):
        """Those of the service that was started last, or none before it serves them."""
        if not (ports := re.findall(r"127\.0\.0\.1:(\d+)/metrics", self._log.text)):
            return ""
        with closing(HTTPConnection("127.0.0.1", int(ports[-1]))) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def _cluster(self):
        """The input is the shared town, until this shell publishes its own."""
        outputs = {f"{kind}_topic": f"{self._name}.{kind}" for kind in ("alerts", "rejected")}
        return self._fixture("town_in_kafka") | self._own_inputs | outputs | {"name": self._name}

    def _export(self, variable, value):
        if variable.endswith("_FILE"):
            Path(value := "secret").write_text("a secret")
        self._patch.setenv(variable, value)

    def _eddywatch(self, name, arguments):
        """The command was parsed as written. Of a flag that is given twice, the last counts."""
        command = eddywatch.commands[name]
        given = command.make_context(name, list(arguments)).params
        ours = {"window": "1d", "state_dir": "state", "metrics_port": 0}
        if not given.get("people"):
            ours |= {"people": 100, "days": 25}
        if name == "publish":
            labels = f"{self._name}.labels"
            self._own_inputs = {"transactions_topic": self._name, "labels_topic": labels}
        if "bootstrap_servers" in given and (name == "publish" or not given.get("file")):
            ours |= self._cluster()
        flags = [f"--{key.replace('_', '-')}={ours[key]}" for key in ours if key in given]
        if name == "run":  # it stays up for the rest of the block
            self._start([name, *arguments, *flags, "--no-read-ahead"], self._has_alerted)
        elif name == "alerts" and not any(given[each] for each in FILTERS):
            self._start([name, *arguments, *flags], self._shows_an_alert)
        else:
            call(name, *arguments, *flags)
        written = [given.get(key) for key in ("out", "report", "cases", "scores", "rejects")]
        assert all(map(os.path.exists, filter(None, written)))

    def _start(self, arguments, works):
        self._running.append(running := self._pool.submit(call, *arguments))
        until(lambda: running.done() or works())
        assert not running.done(), running.result()

    def _shows_an_alert(self):
        return "alert_id" in self._screen.readouterr().out

    def _has_alerted(self):
        return re.search(r"^eddywatch_alerts_total [1-9]", self.metrics(), re.MULTILINE)
