import re
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.server import serving
from eddywatch.consumers.metrics.settings import show_settings
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import SECOND_US


@pytest.fixture
def clock():
    return SimpleNamespace(now_us=0)


@pytest.fixture
def metrics(clock):
    return Metrics(["decode"], ["not_json"], Health(60 * SECOND_US, lambda: clock.now_us))


@pytest.fixture
def get(metrics):
    def get(path):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    with serving(metrics, "127.0.0.1", 0) as port:
        yield get


def series(page):
    families = text_string_to_metric_families(page)
    return {(each.name, *each.labels.values()): each.value for f in families for each in f.samples}


def test_counting_changes_values_and_adds_no_series(metrics, get):
    before = series(get("/metrics")[1])
    metrics.health.ready = True
    with metrics.timer("decode"):
        metrics.count_input(read=9, skipped=1, reject_codes=["not_json"] * 2)
    sizes = {"withheld": 1, "live_edges": 30, "live_accounts": 20, "affected_accounts": 10}
    sizes |= {"suppressed": 2, "unmatched": [None], "late": 2, "shortfall_us": {"pairs": 1}}
    sizes |= {"unmatched_labels": [SimpleNamespace(code="unknown_id")]}
    sizes |= {"held_back": [{"cause": "case_limit"}], "queued": 0}
    metrics.count_labels(read=5, skipped=1, rejected=1)
    score = np.array([0.05, 0.5, 1.0])
    metrics.count_result(SimpleNamespace(transactions=score, score=score, duplicates=1, **sizes))
    metrics.count_alerts([{"stage": "window"}])
    after = series(get("/metrics")[1])

    assert before.keys() == after.keys()
    outcomes = {
        key[1]: value for key, value in after.items() if key[0] == "eddywatch_records_total"
    }
    assert outcomes == {"scored": 3, "rejected": 2, "duplicate": 1, "skipped": 1, "erased": 0}
    buckets = [
        after["eddywatch_score_bucket", le] for le in ("0.1", "0.4", "0.5", "0.9999", "+Inf")
    ]
    assert buckets == [1, 1, 2, 2, 3]
    assert after["eddywatch_stage_seconds_count", "decode"] == after["eddywatch_alerts_total",] == 1
    assert after["eddywatch_unmatched_labels_total", "unknown_id"] == 1
    assert after["eddywatch_withheld_records_total", "case_limit"] == 1


def test_latency_counts_from_a_plausible_timestamp_and_else_from_reading(metrics, get):
    def at(*seconds):
        return np.array(seconds) * SECOND_US

    metrics.latency.start(at(998, 5, 2000), caught_up_us=999 * SECOND_US, now_us=1000 * SECOND_US)
    metrics.latency.finish(unscored=1, now_us=1001 * SECOND_US)
    metrics.latency.finish(unscored=0, now_us=1020 * SECOND_US)
    shown = series(get("/metrics")[1])
    totals = [shown[f"eddywatch_arrival_latency_seconds_{each}",] for each in ("count", "sum")]
    assert totals == [3, 3 + 1 + 20]


def test_the_manual_lists_exactly_the_metrics_there_are(metrics, get):
    show_settings(metrics.registry, Settings(), SECOND_US)
    declared = re.findall(r"# TYPE (eddywatch_\w+)", get("/metrics")[1])
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    assert sorted(re.findall(r"^\| `(eddywatch_\w+)", manual, re.MULTILINE)) == sorted(declared)


def test_work_before_going_live_is_not_timed(metrics):
    with metrics.timer("decode"):
        pass
    assert (
        metrics.registry.get_sample_value("eddywatch_stage_seconds_count", {"stage": "decode"}) == 0
    )


def test_health_is_progress_and_readiness_is_being_live(metrics, get, clock):
    assert (get("/healthz")[0], get("/ready")[0], get("/")[0]) == (200, 503, 404)
    metrics.health.ready = True
    metrics.health.beat("reading in:3")
    assert get("/healthz") == get("/ready") == (200, "ok\n")
    clock.now_us = 60 * SECOND_US
    assert get("/healthz") == get("/ready") == (503, "no progress reading in:3 for 60s\n")
    shown = series(get("/metrics")[1])
    assert (shown["eddywatch_healthy",], shown["eddywatch_ready",]) == (0, 1)


@pytest.mark.parametrize(
    ("given", "budget"),
    [({}, [0.001, 0]), ({"alerts_per_day": 48}, [0, 2]), ({"alert_threshold": 0.9}, [0, 0])],
)
def test_only_the_budget_in_force_is_shown(metrics, get, given, budget):
    show_settings(metrics.registry, Settings(**given), 3600 * SECOND_US)
    shown = series(get("/metrics")[1])
    assert [shown["eddywatch_alert_budget", per] for per in ("transaction", "window")] == budget


def test_a_port_that_is_taken_is_named(metrics):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(EddywatchError, match=f"{port}: Address already in use.*--metrics-port"),
            serving(metrics, "127.0.0.1", port),
        ):
            pass
