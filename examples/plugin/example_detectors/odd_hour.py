"""A detector that learns: how rare a transaction's hour of the day is."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from eddywatch.models.base_detector import DetectorOptions
from eddywatch.models.detector import Detection, DetectorInput, StreamDetector
from eddywatch.models.explain.evidence import Leg, Reason
from eddywatch.models.training.run import TrainingRun
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.times import HOUR_US

_RARE = 0.01  # an hour with a larger share of the traffic is not worth a reason


class OddHour(StreamDetector):
    """-log of the share of transactions in the same hour of the day: in training, and since."""

    name = "odd_hour"

    class Options(DetectorOptions, frozen=True):
        decay: float = Field(0.98, ge=0, le=1)
        """What each window leaves of the counts before it."""

    def sample(self, inputs: DetectorInput, run: TrainingRun) -> Tensor:
        return _hours(inputs.snapshot).bincount(minlength=24)

    def fit(self, samples: Sequence[Tensor], run: TrainingRun) -> bool:
        self._trained = torch.stack([*samples]).sum(0).float()
        return True

    def weights(self) -> State:
        return {"counts": self._trained}

    def load(self, weights: State, device: torch.device) -> None:
        self._trained = weights["counts"].to(device)

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        counts, hours = state.get("counts", self._trained), _hours(inputs.snapshot)
        shares = (counts + 1) / (counts + 1).sum()
        added = inputs.snapshot.total(hours.bincount(minlength=24))
        return Detection(-shares[hours].log(), {"counts": self.options.decay * counts + added})

    def reason(self, leg: Leg, signal: float, legs: Sequence[Leg]) -> Reason | None:
        if (share := math.exp(-signal)) > _RARE:
            return None
        hour = leg.ts_us // HOUR_US % 24
        text = (
            f"{leg.sender} paid in the hour from {hour:02}:00 UTC, as {share:.1%} of payments are"
        )
        return Reason(self.name, text, [leg.sender])


def _hours(snapshot: Snapshot) -> Tensor:
    return snapshot.edges.ts_us[snapshot.new] // HOUR_US % 24
