"""The built-in patterns, run on a snapshot as a model runs them."""

from eddywatch.models import registry
from eddywatch.models.ensemble.ensemble import Ensemble, new_detector
from eddywatch.stream.features import ALL_FEATURES

KINDS = registry.expand([registry.PATTERNS])


def detections(snapshot):
    """By pattern. The `scores` of each are its evidence, and its `working` is its matches."""
    ensemble = Ensemble([new_detector(kind, ALL_FEATURES, {}) for kind in KINDS])
    inputs = ensemble.score(snapshot).inputs
    return {kind: inputs.detection(kind) for kind in KINDS}
