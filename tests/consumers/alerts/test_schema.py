"""docs/alert.schema.json, against real alerts and against the code that writes them."""

import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import orjson
import pytest
from jsonschema import Draft202012Validator

from eddywatch.consumers.alerts import explaining
from eddywatch.consumers.settings import DETECTOR_NAMES
from eddywatch.models import registry
from eddywatch.models.explain import facts
from eddywatch.stream.typologies.registry import built_in
from eddywatch.stream.typologies.roles import Role
from tests.trained import alerts_of, engine_for, run

DOCS = Path(__file__).parents[3] / "docs"
SCHEMA = orjson.loads((DOCS / "alert.schema.json").read_bytes())
PAGE = (DOCS / "alerts.md").read_text("utf-8")
EXAMPLE = orjson.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
VALIDATOR = Draft202012Validator(SCHEMA)


def valid_alerts(engine, windows):
    alerts = orjson.loads(orjson.dumps(alerts_of(run(engine, windows))))
    assert alerts
    for alert in alerts:
        VALIDATOR.validate(alert)
    return alerts


def test_the_schema_and_the_documented_example_are_valid():
    Draft202012Validator.check_schema(SCHEMA)
    VALIDATOR.validate(EXAMPLE)


def test_alerts_fit_with_and_without_labels(model, village):
    alerts = valid_alerts(engine_for(model, alert_rate=0.02), village[0][:20])
    assert all(alert["warm_up"] for alert in alerts)
    assert {alert["stage"] for alert in alerts} == {"arrival", "window"}


def test_alerts_fit_in_the_warm_up_and_without_amounts(village):
    windows = [
        replace(each, transactions=rows.with_columns(amount=np.full(len(rows), np.nan)))
        for each in village[0][:12]
        for rows in [each.transactions]
    ]
    alerts = valid_alerts(engine_for(detectors="patterns", alert_threshold=0.9), windows)
    assert all(alert["warm_up"] and alert["transaction"]["amount"] is None for alert in alerts)


@pytest.mark.parametrize(
    "change",
    [
        {"surplus": 1},
        {"score": 1.5},
        {"stage": "later"},
        {"detectors": {"An other": 0.5}},
        {"transaction": EXAMPLE["transaction"] | {"ts": "2026-03-01 12:00"}},
        {"reasons": [EXAMPLE["reasons"][0] | {"code": "An other"}]},
    ],
)
def test_the_schema_is_strict(change):
    assert not VALIDATOR.is_valid(EXAMPLE | change)


def test_its_reason_codes_are_those_that_the_code_can_give_and_the_docs_explain():
    computed = {"f'new_{_OTHERS[role]}s'": ("new_senders", "new_receivers")}
    computed["code"] = "new_entity", "unusual_attribute"
    given = {*registry.expand(["patterns"]), "shared_entity"}
    facts_files = Path(facts.__file__).parent.glob("*.py")
    for path in [*Path(explaining.__file__).parent.glob("*.py"), *facts_files]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Call(ast.Name("Reason" | "RuleReason"), [ast.Constant(code), *_]):
                    given.add(code)
                case ast.Call(ast.Name("Reason"), arguments):
                    given.update(computed[ast.unparse(arguments[0])])
    table = PAGE.partition("| Code |")[2].partition("\n\n")[0]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))
    assert (
        set(SCHEMA["$defs"]["reason"]["properties"]["code"]["examples"]) == given == set(documented)
    )


def test_so_are_its_detectors_and_limits():
    fields = SCHEMA["properties"]
    assert set(fields["detectors"]["propertyNames"]["examples"]) == set(DETECTOR_NAMES)
    assert set(fields["typology"]["examples"]) == {*built_in(), "rule", "watch_list"}
    assert set(fields["roles"]["additionalProperties"]["enum"]) == set(get_args(Role))
    assert fields["recent"]["maxItems"] == explaining.MOST_RECENT
    assert fields["accounts"]["maxItems"] == explaining.MOST_ACCOUNTS
    assert fields["evidence"]["maxItems"] == explaining.MOST_EVIDENCE
