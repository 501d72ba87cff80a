"""A model at work on a stream of snapshots."""

from dataclasses import dataclass, replace

import torch

from eddywatch.models.ensemble.ecdf import StreamingECDF, histogram
from eddywatch.models.ensemble.ensemble import Findings, Members, Panel, Timer, untimed
from eddywatch.models.ensemble.fusion import FusedScores
from eddywatch.models.model import Model
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State


@dataclass(frozen=True)
class Scored:
    members: Members
    found: Findings
    blended: FusedScores


class Scorer:
    """`score` is pure. `advance` takes a scored window into the weights and the calibration."""

    def __init__(self, model: Model, device: torch.device, timer: Timer = untimed) -> None:
        self.model, self._device, self._timer = model, device, timer
        self.members, self.blend = model.on(device)
        self.drift = model.drift_on(device)
        self._panel = Panel(self.members, device, timer)

    def score(self, snapshot: Snapshot) -> Scored:
        return self._blended(self._panel.examine(snapshot))

    def score_if_finite(self, snapshot: Snapshot) -> Scored | None:
        """For a model that is not yet trusted. None on all workers if any has a bad score."""
        found, group = self._panel.examine(snapshot), snapshot.border.group
        scored = self._blended(found) if _are_finite(*found.signals.values()) else None
        is_sound = scored and _are_finite(scored.blended.strength)
        return None if group.total(int(not is_sound)) else scored

    def advance(self, scored: Scored) -> None:
        snapshot, observed = scored.found.snapshot, scored.blended.observed
        self._panel.advance(scored.found)
        self.blend = self.blend.learned(snapshot.border.group.sum(histogram(observed)))
        self.drift = self.drift.learned(snapshot, observed[:-1])

    def state(self) -> State:
        tails = [self.blend.signal_tails.counts, self.blend.vote_tails.counts]
        return {"panel": self._panel.state(), "tails": tails, "drift": self.drift.state()}

    def restore(self, state: State) -> None:
        self._panel.restore(state["panel"])
        signal_tails, vote_tails = (
            StreamingECDF(counts.to(self._device)) for counts in state["tails"]
        )
        self.blend = replace(self.blend, signal_tails=signal_tails, vote_tails=vote_tails)
        self.drift = self.drift.restored(state["drift"])

    def _blended(self, found: Findings) -> Scored:
        with self._timer("blend"):
            return Scored(self.members, found, self.blend(found.signals))


def _are_finite(*values: torch.Tensor) -> bool:
    return all(each.isfinite().all() for each in values)
