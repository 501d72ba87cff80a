"""Kills the service with SIGKILL again and again, and compares its output with an unbroken run.

python -m benchmarks.kills [--kills 100] [--detectors LIST] [--seed 0] [--workers 1]

The service is killed in its backlog and while it is live. Alerts of both stages, scores on arrival,
withheld records and rejects are compared. With several workers, each kill falls on one of them,
and then on the group that replaces them.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import orjson
from kafka import KafkaProducer

from benchmarks.service_process import committed, until_killed
from benchmarks.unbroken import unbroken_commits
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.connecting import Admin, open_producer
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.metrics import ALERT_STAGES
from eddywatch.consumers.settings import Settings
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions, Window

FIRST_DAYS = 20
DAYS_A_LIFE = 6
SECONDS_A_DAY = 0.15
IDLE_S = 0.5
"""So short that windows close within most lives."""

PARTITIONS = 3
SCORE_TOLERANCE = 1e-4
_CAUSE = itemgetter("alert_id", "cause")
_SCORING = {"window": "1d", "alert_rate": 0.02, "device": "cpu", "people": 500, "scheme_rate": 3}


@dataclass(frozen=True)
class Comparison:
    expected: int
    missing: int
    surplus: int
    """Repeated, or different in any field."""

    @classmethod
    def of(cls, expected: Iterable[Any], found: Iterable[Any]) -> "Comparison":
        ideal, real = Counter(map(orjson.dumps, expected)), Counter(map(orjson.dumps, found))
        return cls(ideal.total(), (ideal - real).total(), (real - ideal).total())


class _Upstream:
    def __init__(self, settings: Settings, publisher: Publisher, producer: KafkaProducer) -> None:
        self._settings, self._publisher, self._producer = settings, publisher, producer
        self.junk: list[str] = []

    def send_verdicts(self, verdicts: list[Verdict]) -> None:
        for each in verdicts:
            verdict = {"alert_id": each.alert_id, "label": each.fraud, "label_ts": each.known_us}
            self._producer.send(self._settings.labels_topic, orjson.dumps(verdict))
        self._producer.flush()

    def send_days(self, days: list[Transactions]) -> None:
        """One at a time, each after a bad record on both topics."""
        for day in days:
            for topic in self._settings.transactions_topic, self._settings.labels_topic:
                self.junk.append(f"junk {len(self.junk)}")
                self._producer.send(topic, self.junk[-1].encode())
            self._producer.flush()
            self._publisher.send(day)
            time.sleep(SECONDS_A_DAY)


def run(settings: Settings, kills: int, log: Path) -> dict[str, Comparison]:
    count = FIRST_DAYS + kills * DAYS_A_LIFE
    town = simulate(settings.model_copy(update={"days": count}), settings.seed, 10_000 * DAY_US)
    days = [each.transactions for each in town]
    verdicts = _verdicts(settings, days)
    print(f"{sum(map(len, days)):,} transactions and {len(verdicts):,} verdicts")
    with closing(Admin(settings)) as admin:
        for topic in settings.transactions_topic, settings.labels_topic:
            admin.ensure(topic, {"num_partitions": PARTITIONS})

    with Publisher(settings) as publisher, open_producer(settings) as producer:
        upstream, random = _Upstream(settings, publisher, producer), Random(settings.seed)
        upstream.send_verdicts(verdicts)
        publisher.send(Transactions.concat(days[:FIRST_DAYS]))
        for start in range(FIRST_DAYS, count, DAYS_A_LIFE):
            _live_briefly(settings, log, random, upstream, days[start : start + DAYS_A_LIFE])
    with until_killed(settings, log) as service:
        service.until(lambda: service.total("records_total") and not service.total("lag_records"))
        service.until(lambda: not service.total("waiting_records"))
        print(f"{service.total('records_total'):,.0f} records were left for after the last kill")
        service.stop()
    return _compare(settings, upstream.junk)


def _compare(settings: Settings, junk: list[str]) -> dict[str, Comparison]:
    commits = unbroken_commits(settings)
    steps = Counter(step.action for each in commits for step in each.entry.steps)
    print(f"{steps['close']:,} times it closed windows live, and {steps['push']:,} in a backlog")
    alerts = [alert for each in commits for alert in each.alerts]
    scores = [score for each in commits for part in each.scores for score in part.records()]
    unmatched = [each.value.decode() for commit in commits for each in commit.rejected]
    found = committed(settings, settings.alerts_topic)
    if settings.workers > 1:
        by_id = {each["alert_id"]: each for each in alerts}
        found = [_with_close_scores_of(by_id.get(each["alert_id"], each), each) for each in found]
    rejects = [each["value"] for each in committed(settings, settings.rejected_topic)]
    held_back = [record for each in commits for one in each.results for record in one.held_back]
    withheld = committed(settings, settings.withheld_destination)
    return {
        f"{stage} alerts": Comparison.of(_of_stage(stage, alerts), _of_stage(stage, found))
        for stage in ALERT_STAGES
    } | {
        "scores": Comparison.of(scores, committed(settings, settings.scores_topic)),
        "withheld": Comparison.of(map(_CAUSE, held_back), map(_CAUSE, withheld)),
        "rejects": Comparison.of({*junk, *unmatched}, rejects),
    }


def _of_stage(stage: str, alerts: list[Any]) -> list[Any]:
    return [each for each in alerts if each["stage"] == stage]


def _with_close_scores_of(ideal: Any, alert: Any) -> Any:
    """Several workers add in another order, which moves a score's last digits."""
    ours, theirs = ([each["score"], *each["detectors"].values()] for each in (alert, ideal))
    if any(abs(a - b) > SCORE_TOLERANCE for a, b in zip(ours, theirs, strict=True)):
        return alert
    return alert | {name: ideal[name] for name in ("score", "detectors", "probability", "one_in")}


def _verdicts(settings: Settings, days: list[Transactions]) -> list[Verdict]:
    """An analyst's, the day after each alert of a replay. The service may not raise every one."""
    engine, verdicts = Engine(settings, DAY_US, None), []
    fraud = {id for day in days for id in day["id"][day["label"] == 1]}
    for day in days:
        index = int(day["ts_us"][0]) // DAY_US
        results = engine.push(Window(index, day.without_labels()))
        raised = [alert for result in results for alert in result.alerts]
        answers = [
            Verdict(
                each["alert_id"], each["transaction"]["id"] in fraud, (index + 1) * DAY_US + n, ""
            )
            for n, each in enumerate(raised)
        ]
        engine.learn(Labels.none(), answers)
        verdicts += answers
    return verdicts


def _live_briefly(
    settings: Settings, log: Path, random: Random, upstream: _Upstream, days: list[Transactions]
) -> None:
    """Some kills fall in the start and its replay. Most of the others wait until it is live."""
    changes = {"checkpoint_interval": random.choice([0, HOUR_US])}
    with (
        ThreadPoolExecutor(1) as background,
        until_killed(settings.model_copy(update=changes), log) as service,
    ):
        is_early = random.random() < 0.3
        service.until(service.has_started if is_early else service.is_ready)
        if not is_early and random.random() < 0.7:
            service.until(lambda: not service.total("backlog"))
        sending = background.submit(upstream.send_days, days)
        time.sleep(random.uniform(0, (len(days) * SECONDS_A_DAY + IDLE_S) * 1.5))
        if settings.workers > 1:
            service.kill_worker(random.randrange(settings.workers))
            time.sleep(random.uniform(0, 3))
    sending.result()


def settings_for(**chosen: Any) -> Settings:
    """Without refits, so that one unbroken engine can make the same model again."""
    settings = Settings(
        **_SCORING, refit_every="0s", idle_timeout=f"{IDLE_S * 1000:.0f}ms", **chosen
    )
    return settings.model_copy(update={"scores_topic": f"{settings.name}.scores"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--detectors", default="arrival,patterns,dominant")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--log", type=Path, help="where to keep the service's log")
    chosen = vars(parser.parse_args())
    kills, log = chosen.pop("kills"), chosen.pop("log")
    with local_broker() as address, TemporaryDirectory() as folder:
        settings = settings_for(bootstrap_servers=address, state_dir=folder, **chosen)
        comparisons = run(settings, kills, log or Path(folder, "log"))
    for name, each in comparisons.items():
        print(
            f"After {kills} kills, of {each.expected:,} {name}: {each.missing} missing,"
            f" {each.surplus} repeated or different"
        )
    sys.exit(any(each.missing or each.surplus for each in comparisons.values()))


if __name__ == "__main__":
    main()
