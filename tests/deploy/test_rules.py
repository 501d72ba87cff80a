"""The rules under promtool's unit tests. Each run has all its deployments in one Prometheus."""

import re

import orjson
import pytest

from tests.deploy.files import DEPLOY, ROOT, RULE_FILES, alerts, output
from tests.deploy.scrapes import DAY, HOUR, input_series
from tests.deploy.stories import DAYS, HOURS, IN_A_GROUP, NEVER_UP


def deployments(stories, groups_only=()):
    """One process has no namespace, as in Compose. A group has one, and the same job."""
    alone = [(story, f'job="{job}",namespace=""', 1) for job, story in stories.items()]
    groups = stories | dict(groups_only)
    return alone + [(story, f'job="{job}",namespace="b"', 2) for job, story in groups.items()]


def expectations(story, labels, end):
    firing = f'ALERTS{{{labels},alertstate="firing"}}'
    fired = [{"labels": f'{{alertname="Eddywatch{x}"}}', "value": 1} for x in story.fired.split()]
    for selector, samples in (
        (f"present_over_time({firing}[{end}m])", fired),
        (firing, [] if story.resolved else fired),
    ):
        expression = f"count by (alertname) ({selector})"
        yield {"expr": expression, "eval_time": f"{end}m", "exp_samples": samples}


@pytest.mark.parametrize(
    ("cases", "step", "end"),
    [
        pytest.param(deployments(HOURS | NEVER_UP, IN_A_GROUP), 2, 3 * HOUR, id="hours"),
        pytest.param(deployments(DAYS), HOUR, 9 * DAY, id="days"),
    ],
)
def test_each_story_fires_its_alerts_and_no_others(tmp_path, cases, step, end):
    scrape = min(step, 30)  # from Prometheus 3 on, an hour's range leaves out its first instant
    test = {
        "interval": f"{scrape}m",
        "input_series": [each for case in cases for each in input_series(*case, scrape, end)],
        "promql_expr_test": [each for case in cases for each in expectations(*case[:2], end)],
    }
    for source in RULE_FILES:
        # Evaluated hourly, a wait of minutes would last an hour, and hide what fires for less.
        text = re.sub(r" for: \d+m", "", source.read_text()) if step == HOUR else source.read_text()
        (tmp_path / source.name).write_text(text)
    suite = {"rule_files": ["*.rules.yml"], "evaluation_interval": f"{step}m"}
    (path := tmp_path / "rules.test.yml").write_bytes(orjson.dumps(suite | {"tests": [test]}))
    output("promtool", "test", "rules", path)


def test_every_alert_fires_in_some_story():
    stories = [*HOURS.values(), *DAYS.values(), *IN_A_GROUP.values()]
    assert {f"Eddywatch{name}" for each in stories for name in each.fired.split()} == set(alerts())


def test_every_alert_links_to_its_own_entry_in_the_runbook():
    entries = re.findall(r"^## (Eddywatch\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    links = {name: rule["annotations"]["runbook"] for name, rule in alerts().items()}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in entries}


def test_promtool_accepts_the_configuration():
    report = output("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert f"{len(RULE_FILES)} rule files found" in report
