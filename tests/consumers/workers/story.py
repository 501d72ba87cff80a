"""A town's days, sent to a service bit by bit, and the alerts that one unbroken engine gives."""

from contextlib import contextmanager

import orjson
import pytest
import torch
from kafka import TopicPartition

from benchmarks.unbroken import unbroken_commits
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import model_and_window
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.times import DAY_US, format_instant
from eddywatch.stream.transactions import Transactions, Window

# No partition is ever idle, so the last day sent is always waiting, and all before it are scored.
_SCORING = {"window": "1d", "alert_rate": 0.05, "device": "cpu", "idle_timeout": "1h"}
_SCORING |= {"refit_every": "0s"}  # an unbroken engine could not tell when one took over
_FROM_FUTURE = {"src": "A", "dst": "B", "amount": 5, "ts": "2150-01-01T00:00:00Z"}


@contextmanager
def _one_thread():
    """As the workers have. On a busy machine, more would mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Story:
    """Each fraud is labelled the next day, in one form or another, and each alert of a replay gets
    a verdict."""

    def __init__(self, rig, windows, partitions, earlier=(), **options):
        """The `earlier` windows are written to the file that the option `prime` names."""
        self.options = rig.options | _SCORING | options
        self._rig, self._partitions = rig, range(partitions)
        self._settings = Settings(**self.options)
        self._days, self._sent = [each.transactions for each in windows], 0
        self._engine = Engine(self._settings, DAY_US, model_and_window(self._settings)[0])
        self._primed, self.labels, self.junk = [], [], []
        with _one_thread():
            if earlier:
                self._prime(earlier)
            for each in windows:
                self._live_through(each)
        rig.create(suffix="labels")
        rig.send(self.labels, suffix="labels")

    def _prime(self, windows):
        days = [each.transactions.without_labels() for each in windows]
        rows = Transactions.concat(days).table.select(["id", "src", "dst", "amount", "ts_us"])
        with self._settings.prime.open("wb") as file:
            for row in rows.to_pylist():
                row["ts"] = format_instant(row.pop("ts_us"))
                file.write(orjson.dumps(row) + b"\n")
        for window, day in zip(windows, days, strict=True):
            self._primed.append(Window(window.index, day))
            self._engine.prime(self._primed[-1])

    def _live_through(self, window):
        day = window.transactions
        results = self._engine.push(Window(window.index, day.without_labels()))
        alerts = [alert for result in results for alert in result.alerts]
        fraud = day.take(day["label"] == 1)
        ends = zip(fraud["id"], fraud["src"], fraud["dst"], strict=True)
        forms = ([{"id": i, "src": s, "dst": d}, {"id": i}, {"account": d}] for i, s, d in ends)
        labels = [each[number % 3] | {"label": 1} for number, each in enumerate(forms)]
        labels += [
            {"alert_id": each["alert_id"], "label": int(each["transaction"]["id"] in fraud["id"])}
            for each in alerts
        ]
        for number, label in enumerate(labels):
            label["label_ts"] = format_instant((window.index + 1) * DAY_US + number * 1000)
        values = [*map(orjson.dumps, labels)]
        self.labels += values
        decoded = LabelDecoder(self._settings).decode(values, [""] * len(values), [0] * len(values))
        self._engine.labels.add(decoded.batch)

    def flags(self, **changes):
        """A change to None leaves the flag out."""
        options = {k: v for k, v in (self.options | changes).items() if v is not None}
        return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]

    def send(self, days):
        """With two bad records on each partition: one that is no JSON, and one from the future."""
        if not self._sent:
            self._rig.create(len(self._partitions))
        junk = [f"junk {self._sent} {each}" for each in self._partitions]
        junk += [orjson.dumps(_FROM_FUTURE | {"id": each}).decode() for each in junk]
        self._rig.send([each.encode() for each in junk], self._partitions)
        self.junk += junk
        with Publisher(self._settings) as publisher:
            sent = self._days[self._sent : self._sent + days]
            publisher.send(Transactions.concat(sent).without_labels())
        self._sent += days
        topic = self._rig.topic
        self._ends = [self._rig.end(TopicPartition(topic, each)) for each in self._partitions]

    @property
    def waiting(self):
        return len(self._days[self._sent - 1])

    @property
    def scored(self):
        return sum(map(len, self._days[: self._sent - 1]))

    def is_committed(self):
        return [*map(self._rig.group_offset, self._partitions)] == self._ends

    def assert_nothing_is_lost_or_repeated(self):
        with _one_thread():
            commits = unbroken_commits(self._settings, self._primed)
        alerts = [alert for each in commits for alert in each.alerts]
        assert len(alerts) > 10
        assert self._rig.alerts() == [
            each
            | {n: pytest.approx(each[n], abs=2e-4) for n in ("score", "detectors", "probability")}
            | {"one_in": pytest.approx(each["one_in"], rel=0.05, abs=1)}
            for each in alerts
        ]
        rejects = [each for each in self._rig.rejects() if each["code"] != "unknown_alert"]
        assert sorted((each["value"], each["code"]) for each in rejects) == sorted(
            (each, "future_time" if each.startswith("{") else "not_json") for each in self.junk
        )
