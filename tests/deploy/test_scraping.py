"""A real Prometheus scrapes the real service, and answers every rule and panel."""

import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import orjson
import pytest
import yaml

from eddywatch.consumers.service.serving import serve
from tests.consumers.rig import Rig, until
from tests.deploy.files import DEPLOY, RULE_FILES, load, rules, tool

DASHBOARD = load("grafana/eddywatch.json")
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
VARIABLES = {"job": "eddywatch", "namespace": "", "span": "1h"}
VARIABLES |= {"__range": "3h", "__rate_interval": "1m"}
EMPTY_IN_A_WARM_UP = {"Score drift", "Feature drift", "Shadow model's agreement"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


class Prometheus:
    def __init__(self, port, service_port):
        self.port, self.service_port = port, service_port

    def ask(self, path, **parameters):
        status, body = get(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return orjson.loads(body)["data"]

    def query(self, expression):
        return self.ask("query", query=expression)["result"]

    def is_ready(self):
        with suppress(ConnectionError):
            return get(self.port, "/-/ready")[0] == 200

    def rules(self):
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]


@contextmanager
def scraping(folder, service_port):
    """With the shipped configuration and rules, but quicker, and on loopback."""
    config, port = load("prometheus/prometheus.yml"), free_port()
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{service_port}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    for source in RULE_FILES:
        (folder / source.name).write_text(re.sub(r" interval: \w+", "", source.read_text()))
    command = [tool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as run:
        try:
            yield Prometheus(port, service_port)
        finally:
            run.kill()


@pytest.fixture(scope="module")
def prometheus(broker, tmp_path_factory):
    """Once it has seen the service read payments and reject a bad record."""
    folder, port, stop = tmp_path_factory.mktemp("prometheus"), free_port(), threading.Event()
    with (
        scraping(folder, port) as prometheus,
        closing(Rig(broker, folder)) as rig,
        ThreadPoolExecutor(1) as pool,
    ):

        def until_seen(expression):
            until(lambda: service.result() if service.done() else prometheus.query(expression))

        rig.create()
        service = pool.submit(serve, rig.settings(metrics_port=port, device="cpu"), stop)
        try:
            until(prometheus.is_ready)
            until_seen("eddywatch_ready == 1")
            rig.send([*range(30), b"{oops"])
            until_seen("increase(eddywatch_rejects_total[1m]) > 0")
            yield prometheus
        finally:
            stop.set()
        service.result()


def panel_queries(panel):
    return [re.sub(r"\$(\w+)", lambda v: VARIABLES[v[1]], t["expr"]) for t in panel["targets"]]


def test_every_selector_finds_a_series(prometheus):
    """So a metric, a label or a label's value that has been renamed is noticed."""
    queries = [rule["expr"] for rule in rules()] + [q for p in PANELS for q in panel_queries(p)]
    queries += re.findall(r"label_values\((\w+)", (DEPLOY / "grafana/eddywatch.json").read_text())
    # Of the words that are not in a string, a list of labels or a call, only metrics have _ or :.
    pattern = r"\([\w, ]*\)(?= \()|\bgroup_left\b|\w+(?= ?\(| by)|(\w+[_:][\w:]+|\bup\b)(\{.*?\})?"
    selectors = {"".join(found) for query in queries for found in re.findall(pattern, query)} - {""}
    recorded = {rule["record"] for rule in rules() if "record" in rule}
    assert len(selectors) > 50
    assert recorded <= selectors
    missing = {each for each in selectors - recorded if not prometheus.query(each)}
    assert [each for each in missing if 'model!="none"' not in each] == []  # there is no shadow


def test_every_rule_evaluates_and_none_fires(prometheus):
    until(lambda: all(rule["health"] != "unknown" for rule in prometheus.rules()))
    assert [rule["health"] for rule in prometheus.rules()] == ["ok"] * len(rules())
    assert not prometheus.query('ALERTS{alertstate="firing"}')
    for rule in rules():
        prometheus.query(rule["expr"])


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_panel_has_data(prometheus, panel):
    for query in panel_queries(panel):
        assert prometheus.query(query) or panel["title"] in EMPTY_IN_A_WARM_UP, query


def test_the_probes_paths_answer(prometheus):
    texts = [path.read_text() for path in DEPLOY.rglob("*.yaml")]
    paths = {path for text in texts for path in re.findall(r"(?:\{path: |:9464)(/\w+)", text)}
    answers = {path: get(prometheus.service_port, path)[0] for path in paths}
    assert answers == {"/healthz": 200, "/ready": 200}
