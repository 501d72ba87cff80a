"""The settings that Prometheus's rules need, to judge one deployment as fairly as another."""

from prometheus_client import CollectorRegistry, Gauge

from eddywatch.consumers.settings import Settings
from eddywatch.stream.times import DAY_US, SECOND_US


def show_settings(registry: CollectorRegistry, settings: Settings, window_us: int) -> None:
    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, "eddywatch", registry=registry)

    gauge("window_seconds", "A window's length.").set(window_us / SECOND_US)
    gauge("grace_seconds", "The wait past a window's end.").set(settings.grace / SECOND_US)
    interval = gauge("checkpoint_interval_seconds", "The time between checkpoints.")
    interval.set(settings.checkpoint_interval / SECOND_US)

    budget = gauge("alert_budget", "Alerts that the budget earns.", "per")
    per_transaction, per_window = budget.labels("transaction"), budget.labels("window")
    if settings.alert_threshold is not None:
        return
    if settings.alerts_per_day is None:
        per_transaction.set(settings.alert_rate)
    else:
        per_window.set(settings.alerts_per_day * window_us / DAY_US)
