"""The metrics of the models at work: which they are, their changes, and their drift."""

import math

from prometheus_client import CollectorRegistry, Counter, Gauge, Info

from eddywatch.consumers.settings import DETECTOR_NAMES

REFIT_OUTCOMES = ("trained", "failed")
STEADY_FEATURES = ("amount", "refund", "self_transfer", "common_neighbours", "pair_now")


class ModelMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "eddywatch", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "eddywatch", registry=registry)

        self.changes = counter("model_changes", "Times that another model took over.")
        self.refused = gauge("model_refused", "1 while a model's file cannot be used.")
        self.refits = counter("refits", "Refits in the background, by their end.", "outcome")
        self._shadow = Info("eddywatch_shadow_model", "The model beside it.", registry=registry)
        self._shadow_windows = gauge("shadow_windows", "Windows that the shadow has run.")
        self._agreement = gauge("shadow_agreement", "Overlap of the two models' top scores.")
        self._score_drift = gauge("score_drift", "Population stability index.", "detector")
        self._feature_drift = gauge("feature_drift", "Population stability index.", "feature")

        for outcome in REFIT_OUTCOMES:
            self.refits.labels(outcome)
        self._shadow.info({"model": "none"})
        self._agreement.set(math.nan)
        for name in DETECTOR_NAMES:
            self._score_drift.labels(name).set(math.nan)
        for name in STEADY_FEATURES:
            self._feature_drift.labels(name).set(math.nan)
