"""Code that uses torch_geometric_temporal: DynGCN's comparison models, and an export."""

from eddywatch.models.temporal.classifier import ComparisonModel, Scene
from eddywatch.models.temporal.export import Export, export_file, export_windows
from eddywatch.models.temporal.networks import GCN, GCNGRU, EvolveGCN
from eddywatch.models.temporal.package import import_temporal

__all__ = [
    "GCN",
    "GCNGRU",
    "ComparisonModel",
    "EvolveGCN",
    "Export",
    "Scene",
    "export_file",
    "export_windows",
    "import_temporal",
]
