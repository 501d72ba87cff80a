"""Snapshots to scores: DynGCN, the static detectors, their blend and their training."""
