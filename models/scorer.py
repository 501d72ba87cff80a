"""A model at work on a stream of snapshots."""

import torch

from eddywatch.models.ensemble.ensemble import EnsembleOutput
from eddywatch.models.model import Model
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State


class Scorer:
    """A running model's window pass: its ensemble, their fusion, and the watch on drift.

    `score` is pure. `advance` takes a scored window into the detectors' state and the calibration.
    """

    def __init__(self, model: Model, device: torch.device, timer: Timer = untimed) -> None:
        self.model, self._timer = model, timer
        self.ensemble, self.fusion, self.drift = model.on(device, timer)

    def score(self, snapshot: Snapshot, arrived: torch.Tensor | None = None) -> ScoredWindow:
        """`arrived` is as in `Ensemble.inputs`."""
        return self._fused(self.ensemble.score(snapshot, arrived))

    def score_if_finite(
        self, snapshot: Snapshot, arrived: torch.Tensor | None = None
    ) -> ScoredWindow | None:
        """For a model that is not yet trusted. None if any score in the whole graph is bad."""
        output = self.ensemble.score(snapshot, arrived)
        scored = self._fused(output) if _are_finite(*output.signals.values()) else None
        is_sound = scored and _are_finite(scored.fused.strength)
        return None if snapshot.count(int(not is_sound)) else scored

    def advance(self, scored: ScoredWindow) -> None:
        snapshot, fused = scored.snapshot, scored.fused
        self.ensemble.advance(scored.output)
        self.fusion = self.fusion.learned(snapshot.total(fused.histogram))
        self.drift = self.drift.learned(snapshot, fused.raw)

    def state(self) -> State:
        return {
            "ensemble": self.ensemble.state(),
            "fusion": self.fusion.state(),
            "drift": self.drift.state(),
        }

    def restore(self, state: State) -> None:
        self.ensemble.restore(state["ensemble"])
        self.fusion = self.fusion.restored(state["fusion"])
        self.drift = self.drift.restored(state["drift"])

    def _fused(self, output: EnsembleOutput) -> ScoredWindow:
        with self._timer("blend"):
            fused = self.fusion(output.signals)
        return ScoredWindow(self.model, self.ensemble, self.fusion, output, fused)


def _are_finite(*values: torch.Tensor) -> bool:
    return all(each.isfinite().all() for each in values)
