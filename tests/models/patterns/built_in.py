"""The built-in patterns, run on a batch as a model runs them."""

from eddywatch.models import registry
from eddywatch.models.ensemble.ensemble import new_detector
from eddywatch.stream.features import ALL_FEATURES

PATTERNS = {
    kind: new_detector(kind, ALL_FEATURES, {})
    for kind in registry.expand([registry.PATTERNS])
    if kind != "shared_entity"  # which searches no edges
}


def scores(batch):
    """Each pattern's evidence for each row."""
    return {kind: pattern.score(batch, {}) for kind, pattern in PATTERNS.items()}
