"""The image, Compose and Kubernetes, as their own tools render them, held to the real settings."""

import re
import shlex
import tomllib
from functools import cache
from importlib.metadata import version

import orjson
import pytest
import yaml
from torch.distributed.run import parse_args as parse_torchrun

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.settings import Settings
from tests.deploy.files import DEPLOY, ROOT, load, output

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IN_THE_IMAGE = dict(re.findall(r"(EDDYWATCH_\w+)=(\S+)", DOCKERFILE))
VARIANTS = ["single", "single-gpu", "sharded", "sharded-gpu"]
IN_THE_OLDEST_TORCHRUN = {
    *("--nnodes", "--nproc-per-node", "--max-restarts", "--no-python"),
    *("--node-rank", "--master-addr", "--master-port"),
}
"""The parser of torch 2.11 accepts these. Try any other there before adding it."""


def settings_in_the_image(variables):
    return Settings.gather({}, IN_THE_IMAGE | variables)


def parse(words):
    """Raises on an unknown command or flag."""
    name, *flags = words
    eddywatch.commands[name].make_context(name, flags)


@cache
def compose():
    arguments = ["--file", DEPLOY / "compose.yaml", "--profile", "*", "config", "--format", "json"]
    return orjson.loads(output("docker-compose", *arguments))["services"]


class Variant:
    def __init__(self, name):
        rendered = output("kubectl", "kustomize", DEPLOY / "kubernetes" / name)
        self.objects = list(yaml.safe_load_all(rendered))
        (self.workload,) = self.specs("Deployment") + self.specs("StatefulSet")
        self.pod = self.workload["template"]
        (self.container,) = self.pod["spec"]["containers"]
        (config,) = (each["data"] for each in self.objects if each["kind"] == "ConfigMap")
        self.variables = config | {e["name"]: e.get("value", "") for e in self.container["env"]}
        self.settings = settings_in_the_image(self.variables)

    def specs(self, kind):
        return [each["spec"] for each in self.objects if each["kind"] == kind]


variant = cache(Variant)


def test_every_variable_that_is_named_is_a_setting():
    paths = [*DEPLOY.rglob("*"), ROOT / "docs/deploying.md", ROOT / "docs/runbook.md"]
    text = "".join(path.read_text() for path in paths if path.is_file())
    named = set(re.findall(r"EDDYWATCH_(\w+)", text))
    assert named
    assert {name.lower() for name in named} <= set(Settings.model_fields)


def test_the_image_serves_its_port_as_the_owner_of_its_state():
    settings = settings_in_the_image({})
    assert settings.metrics_host == "0.0.0.0"
    assert f"\nEXPOSE {settings.metrics_port}\n" in DOCKERFILE
    user = re.search(r"^USER ([1-9]\d*):", DOCKERFILE, re.MULTILINE)[1]
    assert re.search(rf"--owner {user} .* {settings.state_dir}\n", DOCKERFILE)


def test_the_image_gets_every_package_and_only_real_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(project["tool"]["setuptools"]["package-dir"].values()) <= set(admitted)
    extras = set(re.findall(r"--extra (\w+)", DOCKERFILE))
    assert extras == set(project["project"]["optional-dependencies"]) - {"temporal"}


def test_compose_publishes_only_on_loopback():
    ports = [port for service in compose().values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_wires_the_services_together():
    kafka, service = compose()["kafka"]["environment"], compose()["eddywatch"]
    for each in compose()["traffic"], service:
        settings = settings_in_the_image(each["environment"])
        assert f"://{settings.bootstrap_servers}," in kafka["KAFKA_ADVERTISED_LISTENERS"]
    assert [each["target"] for each in service["volumes"]] == [str(settings.state_dir)]
    assert [each["target"] for each in service["ports"]] == [settings.metrics_port]
    (job,) = load("prometheus/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"eddywatch:{settings.metrics_port}"]}]
    (source,) = load("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{compose()['prometheus']['ports'][0]['target']}"


def test_compose_mounts_files_that_exist_and_gives_real_commands():
    mounts = [mount for service in compose().values() for mount in service.get("volumes", [])]
    assert all((DEPLOY / each["source"]).exists() for each in mounts if each["type"] == "bind")
    parse(compose()["eddywatch"]["command"])
    for line in compose()["traffic"]["command"][0].splitlines():
        parse(shlex.split(line.removeprefix("eddywatch")))


@pytest.mark.parametrize("name", VARIANTS)
def test_the_pod_fits_the_image_and_the_settings(name):
    each, on_gpu = variant(name), name.endswith("-gpu")
    container, settings = each.container, each.settings
    assert container["image"] == f"eddywatch:{version('eddywatch')}{'-cuda' * on_gpu}"
    assert (settings.device == "cuda") == ("nvidia.com/gpu" in container["resources"]["limits"])
    assert (settings.device == "cuda") == on_gpu
    assert f"USER {each.pod['spec']['securityContext']['runAsUser']}:" in DOCKERFILE
    assert {"name": "state", "mountPath": str(settings.state_dir)} in container["volumeMounts"]
    assert container["ports"] == [{"name": "metrics", "containerPort": settings.metrics_port}]
    assert each.pod["metadata"]["annotations"]["prometheus.io/port"] == str(settings.metrics_port)
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert container[probe]["httpGet"]["port"] == "metrics"
    assert settings.window


def test_one_process_never_overlaps_with_its_successor():
    single = variant("single")
    assert (single.workload["replicas"], single.workload["strategy"]) == (1, {"type": "Recreate"})
    parse(single.container["args"])


@pytest.mark.parametrize(("pod", "rank"), [("eddywatch-0", 0), ("eddywatch-10", 10)])
def test_each_pod_of_a_group_gives_torchrun_the_first_pods_address(pod, rank):
    group = variant("sharded")
    given = group.variables | {"POD_NAME": pod}
    script = group.container["args"][0].replace("exec torchrun", "echo")
    words = output("env", *(f"{name}={value}" for name, value in given.items()), "sh", "-c", script)
    torchrun, (service,) = parse_torchrun(words.split()), group.specs("Service")
    assert int(torchrun.nnodes) == group.workload["replicas"]
    first = f"eddywatch-0.{group.workload['serviceName']}"
    assert (torchrun.master_addr, int(torchrun.master_port)) == (first, service["ports"][0]["port"])
    assert (torchrun.rdzv_backend, torchrun.node_rank) == ("static", rank)
    patience_s = int(given["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"])
    assert patience_s < group.pod["spec"]["terminationGracePeriodSeconds"]
    assert set(re.findall(r"--[\w-]+", words)) <= IN_THE_OLDEST_TORCHRUN
    assert torchrun.training_script == "eddywatch"
    parse(torchrun.training_script_args)


@pytest.mark.parametrize("name", VARIANTS)
def test_only_the_workers_reach_more_than_the_metrics(name):
    workers = {"matchLabels": variant(name).pod["metadata"]["labels"]}
    policies = variant(name).specs("NetworkPolicy")
    assert all(policy["podSelector"] == workers for policy in policies)
    rules = [rule for policy in policies for rule in policy["ingress"]]
    wider = [rule for rule in rules if rule.get("ports") != [{"port": "metrics"}]]
    assert wider == [{"from": [{"podSelector": workers}]}] * name.startswith("sharded")
    assert len(rules) == len(wider) + 1
