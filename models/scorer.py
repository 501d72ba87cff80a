"""A model at work on a stream of snapshots."""

from dataclasses import dataclass, replace

import torch

from eddywatch.models.blend import Blended
from eddywatch.models.model import Model
from eddywatch.models.panel import Findings, Members, Panel, Timer, untimed
from eddywatch.models.tails import Tails, tally
from eddywatch.stream.snapshot import Snapshot
from eddywatch.stream.state import State


@dataclass(frozen=True)
class Scored:
    members: Members
    found: Findings
    blended: Blended


class Scorer:
    """`score` is pure. `advance` takes a scored window into the weights and the calibration."""

    def __init__(self, model: Model, device: torch.device, timer: Timer = untimed) -> None:
        self.model, self._device, self._timer = model, device, timer
        self.members, self.blend = model.on(device)
        self._panel = Panel(self.members, device, timer)

    def score(self, snapshot: Snapshot) -> Scored:
        found = self._panel.examine(snapshot)
        with self._timer("blend"):
            return Scored(self.members, found, self.blend(found.signals))

    def advance(self, scored: Scored) -> None:
        group = scored.found.snapshot.border.group
        self._panel.advance(scored.found)
        self.blend = self.blend.learned(group.sum(tally(scored.blended.observed)))

    def state(self) -> State:
        tails = [self.blend.signal_tails.counts, self.blend.vote_tails.counts]
        return {"panel": self._panel.state(), "tails": tails}

    def restore(self, state: State) -> None:
        self._panel.restore(state["panel"])
        signal_tails, vote_tails = (Tails(counts.to(self._device)) for counts in state["tails"])
        self.blend = replace(self.blend, signal_tails=signal_tails, vote_tails=vote_tails)
