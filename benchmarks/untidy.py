"""A history through the service as an untidy stream of changes, against `replay` of the clean file.

python -m benchmarks.untidy DATA [--workers 1] [--live]

Each row is a Debezium insert, and each fifth is updated three days later. A third of the way in,
500 rows in a row are dated yesterday. Four fifths of the way in, 30 earlier days are sent again.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from benchmarks.service_process import committed, until_killed
from benchmarks.tables import header, row
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.connecting import Admin, open_producer
from eddywatch.consumers.metrics import OUTCOMES
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US, format_instant, now_us
from eddywatch.stream.transactions import Transactions, Window

PARTITIONS, WRONG_CLOCKS = 3, 500
ROWS_A_DAY = 1440
_SCORING = {"window": "1d", "alert_rate": 0.005, "device": "cpu", "refit_every": "0s"}
"""Without refits, since `replay` makes none."""

_MAPPING = {part: f"after.{part}" for part in ("id", "src", "dst", "ts", "amount")}


def changes(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    burst, resend = len(rows) // 3, 4 * len(rows) // 5
    yesterday = {"ts": format_instant(now_us() - DAY_US)}
    rows[burst : burst + WRONG_CLOCKS] = [
        each | yesterday for each in rows[burst : burst + WRONG_CLOCKS]
    ]

    def at(number: int) -> Iterator[dict[str, Any]]:
        yield {"op": "c", "before": None, "after": rows[number] | {"status": "pending"}}
        if number % 5 == 0 and (earlier := number - 3 * ROWS_A_DAY) >= 0:
            before, after = (rows[earlier] | {"status": each} for each in ("pending", "settled"))
            yield {"op": "u", "before": before, "after": after}

    again = range(5 * ROWS_A_DAY, 35 * ROWS_A_DAY)
    for number in *range(resend), *again, *range(resend, len(rows)):
        yield from at(number)


def publish(settings: Settings, windows: list[Window]) -> int:
    messages = list(changes(Transactions.concat([each.transactions for each in windows]).records()))
    with open_producer(settings) as producer:
        for each in messages:
            key = each["after"]["id"].encode()
            producer.send(settings.transactions_topic, orjson.dumps(each), key)
    return len(messages)


def served(settings: Settings, windows: list[Window], is_live: bool) -> dict[str, float]:
    """The counts once nothing waits."""
    with closing(Admin(settings)) as admin:
        admin.ensure(settings.transactions_topic, {"num_partitions": PARTITIONS})
    sent = 0 if is_live else publish(settings, windows)
    with until_killed(settings, settings.state_dir / "log") as service:
        service.until(service.is_ready)
        sent = sent or publish(settings, windows)
        service.until(lambda: service.total("records_total") >= sent, every_s=1)
        counts = {name: service.total("records_total", outcome=name) for name in OUTCOMES}
        others = {name: service.total(f"{name}_records_total") for name in ("read", "late")}
        return {"sent": sent, **counts, **others}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--live", action="store_true", help="publish while the service runs")
    options = parser.parse_args()
    with History(options.data / "sarafu" / "with_schemes.csv.gz", Fields(label="none")) as history:
        windows = list(history.windows(DAY_US))
    with local_broker() as address, TemporaryDirectory() as folder:
        place = {"bootstrap_servers": address, "state_dir": folder, "workers": options.workers}
        settings = Settings(**place, **_SCORING, **_MAPPING)
        counts = served(settings, windows, options.live)
        found = [alert["alert_id"] for alert in committed(settings, settings.alerts_topic)]
    engine = Engine(settings, DAY_US, None)
    results = [result for window in windows for result in engine.push(window)]
    clean = {alert["alert_id"] for result in results for alert in result.alerts}

    header(*map(str.capitalize, counts), "Alerts", "Repeated", "Clean file's", "In both")
    repeated = len(found) - len(set(found))
    figures = *counts.values(), len(found), repeated, len(clean), len(clean.intersection(found))
    row(*(f"{each:,.0f}" for each in figures))
    sys.exit(bool(repeated) or counts["scored"] != history.usable)


if __name__ == "__main__":
    main()
