"""Snapshots to scores: DynGCN, the static detectors, their fusion and their training."""
