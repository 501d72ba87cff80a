"""Every block in the manual is run, or read by the parser that would read it for a user."""

import json
import re
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np
import pytest
import yaml
from jsonschema import validate

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.causes import CAUSES
from eddywatch.consumers.alerts.explaining import alert_id_of
from eddywatch.consumers.engine.result import Arrivals
from eddywatch.consumers.settings import Settings
from eddywatch.models.rules import RuleSet
from eddywatch.stream.erasure import requests_in
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import until
from tests.deploy.files import DEPLOY, output
from tests.docs.pages import BLOCKS, PAGES, ROOT, TUTORIAL, blocks, code_spans
from tests.docs.parsers import parse
from tests.docs.shell import commands_in
from tests.example_package import EXAMPLE

ILLUSTRATIONS = {
    ("README.md", "Kafka is ready on"),
    ("README.md", "W_t = GRU"),
    ("architecture.md", "live graph"),
    ("triage.md", "at risk"),
    ("tutorial.md", ""),
}
"""Output, diagrams and formulas, which nobody types: each one's page, and some of its words."""


def each(language):
    return pytest.mark.parametrize("block", blocks(language), ids=str)


def decode(text):
    return TransactionDecoder(Fields()).decode([text.encode()], ["transactions:0:20"], [0])


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_every_block_is_of_a_kind_that_is_tested(block):
    if block.language == "text":
        known = (page == block.page.name and words in block.text for page, words in ILLUSTRATIONS)
        assert any(known), "name the block's language, or list it in ILLUSTRATIONS"
    else:
        assert f"test_{block.language}" in globals()


@each("sh")
def test_sh(block, shell, request):
    if block.page.name == "extending.md":
        request.getfixturevalue("example_installed")
    commands = list(commands_in(block.text))
    assert commands
    for words in commands:
        shell.type(words)


def test_the_tutorial_leads_from_a_file_to_an_accepted_verdict(shell):
    Path("history.csv").unlink()
    shutil.rmtree("model")
    for block in BLOCKS:
        if block.page == TUTORIAL and block.language == "python":
            shell.python(block.text)
        elif block.page == TUTORIAL and block.language != "text":
            for words in commands_in(block.text):
                shell.type(words)
    until(lambda: "eddywatch_waiting_labels 1.0" in shell.metrics())
    assert 'eddywatch_labels_total{outcome="accepted"} 1.0' in shell.metrics()


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("eddywatch replay history.csv --windows 1d", click.NoSuchOption),
        ("eddywatch replay missing.csv", EddywatchError),
        ("eddywatch run --workers 4 --window soon", EddywatchError),
        ("EDDYWATCH_WINDOWS=1d eddywatch demo", EddywatchError),
        ("torchrun --no-python eddywatch run --windows 1m", click.NoSuchOption),
        ("uv run python -m benchmarks.speed --only everything", SystemExit),
        ("uv sync --extras temporal", AssertionError),
        ("pytest --marked cuda", AssertionError),
        ("docker build -f deploy/Dockerfile --build-arg TORCH=cpu .", AssertionError),
        ("docker compose up --waiting", AssertionError),
        ("make", pytest.fail.Exception),
    ],
)
def test_a_wrong_command_would_be_noticed(shell, command, error):
    with pytest.raises(error):
        shell.type(command.split())


@pytest.mark.usefixtures("town")
@pytest.mark.parametrize("page", sorted({b.page for b in blocks("python")}), ids=lambda p: p.name)
def test_python(page):
    """A page's examples follow on from each other."""
    names = {"__name__": "__main__"}
    for block in blocks("python"):
        if block.page == page:
            exec(compile("\n" * block.line + block.text, page, "exec"), names)


@each("json")
def test_json(block):
    message = json.loads(block.text)
    if "arrival_score" in message:
        paid = Transactions.from_records([message | {"amount": None}])
        alert = {"alert_id": message["alert_id"], "transaction": message}
        assert Arrivals(paid, np.array([message["arrival_score"]]), 0, [alert]).records() == [
            message
        ]
    elif "cause" in message:
        assert message["cause"] in CAUSES
        paid = decode(json.dumps(message["transaction"])).transactions
        assert message["alert_id"] == alert_id_of(*paid.records())
    elif "erase" in message:
        decoded = LabelDecoder(Fields()).decode([block.text.encode()], [""], [0])
        assert [each.account for each in requests_in(decoded.batch)] == [message["erase"]]
    elif "alert_id" in message:
        validate(message, json.loads((ROOT / "docs/alert.schema.json").read_text()))
    elif "code" in message:
        (reject,) = decode(message["value"]).rejects
        assert message == {"schema": 1, **asdict(reject), "message": "...", "value": "{oops"}
    else:
        assert decode(block.text).transactions.records() == [message]


@each("toml")
def test_toml(block):
    (path := Path("example.toml")).write_text(block.text)
    if "entry-points" in block.text:
        assert block.text in (EXAMPLE / "pyproject.toml").read_text()
    elif "[[watch]]" in block.text:
        assert len(RuleSet.read(path).rules) == block.text.count("[[rule]]")
    elif "[[allow]]" in block.text:
        assert len(AllowList.read(path).allow) == block.text.count("[[allow]]")
    else:
        assert Settings.gather({}, {}, path).model_fields_set


@each("yaml")
def test_yaml(block):
    shutil.copytree(DEPLOY, "deploy")
    Path("mine").mkdir()
    Path("mine/kustomization.yaml").write_text(block.text)
    rendered = yaml.safe_load_all(output("kubectl", "kustomize", "mine"))
    (variables,) = (each["data"] for each in rendered if each["kind"] == "ConfigMap")
    assert Settings.gather({}, variables).bootstrap_servers in block.text


@each("promql")
def test_promql(block):
    rules = {"groups": [{"name": "docs", "rules": [{"record": "example", "expr": block.text}]}]}
    Path("rules.yml").write_text(yaml.safe_dump(rules))
    output("promtool", "check", "rules", "rules.yml")
    metrics = {span.partition("{")[0] for span in code_spans(ROOT / "docs/metrics.md")}
    named = {name.removesuffix("_bucket") for name in re.findall(r"eddywatch_\w+", block.text)}
    assert named <= metrics


COMMAND = r"(uv run )?(eddywatch [a-z]+ |python -m |pytest )|uv (sync|tool) "
IN_THE_TEXT = {span for page in PAGES for span in code_spans(page) if re.match(COMMAND, span)}


@pytest.mark.parametrize("command", sorted(IN_THE_TEXT))
def test_commands_in_the_text_are_valid(command, pytestconfig):
    parse(shlex.split(command), pytestconfig)
