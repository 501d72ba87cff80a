"""What the service tells Prometheus."""

import time
from collections import Counter as Counts
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)

from eddywatch.consumers.alerts.causes import CAUSES
from eddywatch.consumers.metrics.files import FileMetrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.histograms import ArrayHistogram, ArrivalLatency
from eddywatch.consumers.metrics.memory import MemoryShortfall
from eddywatch.consumers.metrics.models import ModelMetrics
from eddywatch.stream.label_matching import AMBIGUOUS_ID, UNKNOWN_ID

if TYPE_CHECKING:
    from eddywatch.consumers.engine.result import Result

OUTCOMES = ("scored", "rejected", "duplicate", "skipped", "erased")
LABEL_OUTCOMES = ("accepted", "rejected", "skipped")
ALERT_STAGES = ("arrival", "window")
SCORE_BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 0.9999)
_SECONDS_BOUNDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_ACCOUNTS_BOUNDS = tuple(10**power for power in range(1, 8))


class Metrics:
    """Every metric, declared from the start. Counters count only what has been committed."""

    def __init__(self, stages: Iterable[str], reject_codes: Iterable[str], health: Health) -> None:
        disable_created_metrics()
        self.health = health
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "eddywatch", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "eddywatch", registry=registry)

        def histogram(name: str, meaning: str, bounds: Sequence[float], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "eddywatch", registry=registry, buckets=bounds)

        self._read = counter("read_records", "Records read, each with an outcome or waiting.")
        self._records = counter("records", "Records by what became of them.", "outcome")
        self._waiting = gauge("waiting_records", "Records with no outcome yet.", "place")
        self._rejects = counter("rejects", "Rejected records by reason.", "code")
        self._late = counter("late_records", "Records that were scored outside their own window.")
        self._alerts = counter("alerts", "Alerts.")
        self._stage_alerts = counter(
            "stage_alerts", "Alerts by the pass that raised them.", "stage"
        )
        self._withheld = counter("withheld_alerts", "Had the evidence, and did not alert.")
        self._causes = counter("withheld_records", "The same by cause.", "cause")
        self._queued = gauge("queued_cases", "Withheld cases that will alert if budget returns.")
        self.withheld_broken = gauge("withheld_topic_broken", "1 while the topic cannot be used.")
        self._suppressed = counter("suppressed_alerts", "Alerts that a list or a rule stopped.")
        self._labels = counter("labels", "Labels and verdicts as they were read.", "outcome")
        self._unmatched = counter("unmatched_verdicts", "Verdicts on alerts that do not exist.")
        self._unmatched_labels = counter(
            "unmatched_labels", "Labels whose id no payment had, or several did.", "code"
        )
        self._erasures = counter("erasures", "Requests to erase an account that were carried out.")
        self._windows = counter("windows", "Windows scored, not counting empty ones.")
        self._live_edges = gauge("live_edges", "Edges in the live graph.")
        self._live_accounts = gauge("live_accounts", "Accounts in the live graph.")
        self._shortfall = MemoryShortfall(registry)
        self._affected = histogram("affected_accounts", "Affected subgraphs.", _ACCOUNTS_BOUNDS)
        self._stages = histogram("stage_seconds", "Time in each stage.", _SECONDS_BOUNDS, "stage")
        self._warm_up = gauge("warm_up_progress", "From 0 to 1, which means that it has a model.")
        self._model = Info("eddywatch_model", "The model and its device.", registry=registry)
        self.models = ModelMetrics(registry)
        self._worker = Info("eddywatch_worker", "Its place in the group.", registry=registry)
        self._exchanged = counter("exchanged_bytes", "Bytes sent to other workers.")
        self._sent_bytes = 0
        self._scores = ArrayHistogram(registry, "score", "Scores.", SCORE_BOUNDS)
        self.latency = ArrivalLatency(registry)
        self.backlog = gauge("backlog", "1 while records wait to be scored in time order.")
        self.pending_windows = gauge("pending_windows", "Windows that are complete and undecided.")
        self.lag = gauge("lag_records", "Records in the input that have not been read.")
        self.watermark_delay = gauge("watermark_delay_seconds", "How far event time is behind.")
        self.longest_wait = gauge("longest_wait_seconds", "Of the records in open windows.")
        self.label_lag = gauge("label_lag_records", "Records in the labels topic not yet read.")
        self.files = FileMetrics(registry)
        self.waiting_labels = gauge("waiting_labels", "Labels and verdicts that count later.")
        self.resets = counter("resets", "Times that --allow-reset emptied the graph.")
        self.reconnects = counter("reconnects", "Times that the cluster was lost.")
        self.checkpoint_time = gauge("checkpoint_timestamp_seconds", "The last checkpoint's time.")
        gauge("healthy", "1 while /healthz is 200.").set_function(lambda: not health.problem())
        gauge("ready", "1 while it is reading live.").set_function(lambda: health.ready)

        labelled = {self._records: OUTCOMES, self._rejects: reject_codes, self._stages: stages}
        labelled |= {self._labels: LABEL_OUTCOMES, self._stage_alerts: ALERT_STAGES}
        labelled |= {self._unmatched_labels: (UNKNOWN_ID, AMBIGUOUS_ID), self._causes: CAUSES}
        for metric, values in labelled.items():
            for value in values:
                metric.labels(value)
        self.show_waiting({"windows": 0, "warm_up": 0})
        self.show_model(None, "none", 0)
        self.show_worker(0, 1)

    @contextmanager
    def timer(self, stage: str) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        self.observe(stage, time.perf_counter() - start_s)

    def observe(self, stage: str, seconds: float) -> None:
        """Only live work counts: a recovery's replay is silent."""
        if seconds and self.health.ready:
            self._stages.labels(stage).observe(seconds)

    def count_input(self, read: int, skipped: int, reject_codes: Sequence[str]) -> None:
        self._read.inc(read)
        self._records.labels("skipped").inc(skipped)
        self._records.labels("rejected").inc(len(reject_codes))
        for code, count in Counts(reject_codes).items():
            self._rejects.labels(code).inc(count)

    def count_labels(self, read: int, skipped: int, rejected: int) -> None:
        counts = (read - rejected - skipped, rejected, skipped)
        for outcome, count in zip(LABEL_OUTCOMES, counts, strict=True):
            self._labels.labels(outcome).inc(count)

    def count_erasures(self, requests: int, waiting_records: int) -> None:
        self._erasures.inc(requests)
        self._records.labels("erased").inc(waiting_records)

    def count_alerts(self, alerts: Sequence[Mapping[str, Any]]) -> None:
        self._alerts.inc(len(alerts))
        for stage, count in Counts(alert["stage"] for alert in alerts).items():
            self._stage_alerts.labels(stage).inc(count)

    def count_result(self, result: "Result") -> None:
        """All but its alerts."""
        self._withheld.inc(result.withheld)
        for cause, count in Counts(each["cause"] for each in result.held_back).items():
            self._causes.labels(cause).inc(count)
        self._queued.set(result.queued)
        self._suppressed.inc(result.suppressed)
        self._unmatched.inc(len(result.unmatched))
        for code, count in Counts(each.code for each in result.unmatched_labels).items():
            self._unmatched_labels.labels(code).inc(count)
        self._windows.inc()
        self._shortfall.show(result.shortfall_us)
        self._scores.observe(result.score)
        self._affected.observe(result.affected_accounts)
        self._live_edges.set(result.live_edges)
        self._live_accounts.set(result.live_accounts)
        self._late.inc(result.late)
        self._records.labels("duplicate").inc(result.duplicates)
        self._records.labels("scored").inc(len(result.transactions))

    def show_worker(self, rank: int, workers: int) -> None:
        self._worker.info({"rank": str(rank), "workers": str(workers)})

    def show_traffic(self, sent_bytes: int) -> None:
        self._exchanged.inc(sent_bytes - self._sent_bytes)
        self._sent_bytes = sent_bytes

    def show_waiting(self, waiting: Mapping[str, int]) -> None:
        self._waiting_total = sum(waiting.values())
        for place, count in waiting.items():
            self._waiting.labels(place).set(count)

    def inherit_waiting(self, waiting: Mapping[str, int]) -> None:
        """Records that a recovery found waiting count as read by this process."""
        self._read.inc(max(0, sum(waiting.values()) - self._waiting_total))
        self.show_waiting(waiting)

    def show_model(self, model_id: str | None, device: str, warm_up_progress: float) -> None:
        self._model.info({"model": model_id or "none", "device": device})
        self._warm_up.set(warm_up_progress)
