"""The metrics of the models at work: which they are, their changes, and their drift."""

import math
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Info

from eddywatch.consumers.engine.rollout import Standby
from eddywatch.models import registry as detectors
from eddywatch.models.ensemble.drift import STEADY_FEATURES, Drift

REFIT_OUTCOMES = ("trained", "failed")


class ModelMetrics:
    """The metrics of the running models."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "eddywatch", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "eddywatch", registry=registry)

        self.changes = counter("model_changes", "Times that another model took over.")
        self.refused = gauge("model_refused", "1 while a model or shadow is refused.")
        self.refits = counter("refits", "Refits in the background, by their end.", "outcome")
        self._shadow = Info("eddywatch_shadow_model", "The model beside it.", registry=registry)
        self._shadow_windows = gauge("shadow_windows", "Windows that the shadow has run.")
        self._agreement = gauge("shadow_agreement", "Overlap of the two models' top scores.")
        scores = gauge("score_drift", "Population stability index.", "detector")
        features = gauge("feature_drift", "Population stability index.", "feature")

        for outcome in REFIT_OUTCOMES:
            self.refits.labels(outcome)
        for name in (*detectors.DETECTOR_NAMES, *detectors.installed()):
            scores.labels(name).set_function(partial(self._index, Drift.of_detector, name))
        for name in STEADY_FEATURES:
            features.labels(name).set_function(partial(self._index, Drift.of_feature, name))
        self.show(None, None)

    def show(self, shadow: Standby | None, drift: Drift | None) -> None:
        self._shadow.info({"model": shadow.model.id if shadow else "none"})
        self._shadow_windows.set(shadow.windows if shadow else 0)
        self._agreement.set(shadow.agreement if shadow else math.nan)
        self._drift = drift

    def _index(self, of: Callable[[Drift, str], float], name: str) -> float:
        """Worked out when it is scraped, and so not for each window."""
        return of(drift, name) if (drift := self._drift) else math.nan
