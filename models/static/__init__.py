"""Detectors that score the nodes of one attributed graph."""

from eddywatch.models.static.alarm import Alarm
from eddywatch.models.static.base import Detector, SubgraphBatch
from eddywatch.models.static.csgnn import CSGNN
from eddywatch.models.static.dominant import Dominant
from eddywatch.models.static.done import Done
from eddywatch.models.static.fdgars import FdGars
from eddywatch.models.static.specae import SpecAE

__all__ = [
    "CSGNN",
    "Alarm",
    "Detector",
    "Dominant",
    "Done",
    "FdGars",
    "SpecAE",
    "SubgraphBatch",
]
