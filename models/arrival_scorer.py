"""A model at work on arrivals."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.arrival.ensemble import ArrivalEnsemble
from eddywatch.models.ensemble.ecdf import StreamingECDF, histogram
from eddywatch.models.ensemble.fusion import FusedScores, ScoreFusion
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch

_MOST_UNCOUNTED = 64  # batches, since to count one costs as much as to count many


@dataclass(frozen=True)
class ScoredBatch:
    """A batch with one model's arrival scores."""

    batch: Batch
    raw: NDArray[np.float32]
    """[rows, detectors], from the `ArrivalEnsemble`."""

    fused: FusedScores


class ArrivalScorer:
    """A running model's arrival pass: its detectors, and the fusion of their scores.

    `score` is pure. The calibration moves only at the end of each of the store's blocks, so a score
    does not depend on how the stream was cut into batches.
    """

    def __init__(
        self, ensemble: ArrivalEnsemble, fusion: ScoreFusion, timer: Timer = untimed
    ) -> None:
        self.ensemble, self.fusion, self._timer = ensemble, fusion, timer
        self.strengths = StreamingECDF.of(torch.zeros(1, 0))
        """The past of its scores, by which the budget picks."""

        self._block = torch.zeros_like(histogram(torch.zeros(len(fusion.signals) + 3, 0)))
        self._uncounted: list[FusedScores] = []

    def score(self, batch: Batch) -> ScoredBatch:
        return self._fused(batch, self.ensemble.score(batch))

    def score_if_finite(self, batch: Batch) -> ScoredBatch | None:
        """For a model that is not yet trusted."""
        raw = self.ensemble.score(batch)
        return self._fused(batch, raw) if np.isfinite(raw).all() else None

    def advance(self, scored: ScoredBatch) -> None:
        self._uncounted.append(scored.fused)
        if len(self._uncounted) == _MOST_UNCOUNTED:
            self._count()

    def end_block(self) -> None:
        """Takes the block's scores into the calibration."""
        self._count()
        self.fusion = self.fusion.learned(self._block[:-1])
        self.strengths = self.strengths.learned(self._block[-1:])
        self._block = torch.zeros_like(self._block)

    def state(self) -> State:
        self._count()
        past = {"fusion": self.fusion.state(), "strengths": self.strengths.counts}
        return past | {"block": self._block.clone()}

    def restore(self, state: State) -> None:
        self.fusion = self.fusion.restored(state["fusion"])
        self.strengths, self._block = StreamingECDF(state["strengths"]), state["block"].clone()
        self._uncounted = []

    def _count(self) -> None:
        if self._uncounted:
            fused, self._uncounted = FusedScores.join(self._uncounted), []
            self._block += torch.cat([fused.histogram, histogram(fused.strength[None])])

    def _fused(self, batch: Batch, raw: NDArray[np.float32]) -> ScoredBatch:
        with self._timer("blend"):
            return ScoredBatch(batch, raw, self.fusion.fuse(torch.from_numpy(raw.T)))
