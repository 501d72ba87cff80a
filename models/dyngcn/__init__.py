"""DynGCN (Li, Liu and Zou, 2021): evolving GCN, causal TCN, evolving GCN, edge classifier."""

from eddywatch.models.dyngcn.field import Field
from eddywatch.models.dyngcn.network import Architecture, DynGCN, Evolution

__all__ = ["Architecture", "DynGCN", "Evolution", "Field"]
