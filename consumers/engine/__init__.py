"""Transactions in, scores and alerts out. It has no clock and does no I/O."""

from eddywatch.consumers.engine.engine import STAGES, Engine

__all__ = ["STAGES", "Engine"]
