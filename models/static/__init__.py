"""Detectors that score the nodes of one attributed graph."""

from eddywatch.models.static.alarm import Alarm
from eddywatch.models.static.base import Detector, SubgraphBatch
from eddywatch.models.static.csgnn import CSGNN
from eddywatch.models.static.dominant import Dominant
from eddywatch.models.static.done import Done
from eddywatch.models.static.fdgars import FdGars
from eddywatch.models.static.specae import SpecAE

DETECTORS: dict[str, type[Detector]] = {
    kind.name: kind for kind in (Dominant, Done, Alarm, SpecAE, FdGars, CSGNN)
}

__all__ = [
    "CSGNN",
    "DETECTORS",
    "Alarm",
    "Detector",
    "Dominant",
    "Done",
    "FdGars",
    "SpecAE",
    "SubgraphBatch",
]
