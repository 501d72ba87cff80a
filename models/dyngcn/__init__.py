"""DynGCN (Li, Liu and Zou, 2021): evolving GCN, causal TCN, evolving GCN, edge classifier."""

from eddywatch.models.dyngcn.network import Architecture, DynGCN, GruState
from eddywatch.models.dyngcn.receptive_field import ReceptiveField

__all__ = ["Architecture", "DynGCN", "GruState", "ReceptiveField"]
