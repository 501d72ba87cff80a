"""Detectors that score the nodes of one attributed graph."""

from eddywatch.models.static.base import Attributed, Detector
from eddywatch.models.static.dominant import Dominant

DETECTORS: dict[str, type[Detector]] = {kind.name: kind for kind in (Dominant,)}

__all__ = ["DETECTORS", "Attributed", "Detector", "Dominant"]
