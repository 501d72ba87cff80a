"""A scored window, and what the alert policy can ask about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.models.ensemble.attribution import attribute
from eddywatch.models.ensemble.contexts import bandit_contexts
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.models.ensemble.ensemble import Ensemble, EnsembleOutput
from eddywatch.models.ensemble.fusion import FusedScores, ScoreFusion
from eddywatch.models.model import Model
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import locate, which


@dataclass(frozen=True)
class WindowScores:
    """A whole window's scores and counts, on the CPU."""

    index: int
    strength: NDArray[np.float64]
    detectors: dict[str, NDArray[np.float64]]
    """These two are as in `FusedScores`."""

    histogram: Tensor
    """Of the strengths."""

    live_edges: int
    live_accounts: int
    affected_accounts: int


class AnyScoredWindow(Protocol):
    """All that the policy may use of a `ScoredWindow`, which may lie with other workers."""

    @property
    def model(self) -> Model: ...

    @property
    def ensemble(self) -> Ensemble: ...

    @property
    def fusion(self) -> ScoreFusion: ...

    @property
    def scores(self) -> WindowScores: ...

    def details(self, window_rows: list[int]) -> list[ScoreDetails]: ...

    def contexts(self, window_rows: list[int], signals: list[str]) -> Tensor: ...


@dataclass(frozen=True)
class ScoredWindow:
    """A snapshot with one model's scores. A transaction is asked for by its row in the window."""

    model: Model
    ensemble: Ensemble
    fusion: ScoreFusion
    output: EnsembleOutput
    fused: FusedScores

    @property
    def snapshot(self) -> Snapshot:
        return self.output.inputs.snapshot

    @cached_property
    def scores(self) -> WindowScores:
        snapshot, fused = self.snapshot, self.fused
        joined = snapshot.joined(torch.stack([fused.strength, *fused.detectors.values()]))
        strength, *detectors = joined.cpu().numpy()
        sizes = len(snapshot.graph.nodes), len(self.output.inputs.affected.nodes)
        return WindowScores(
            snapshot.index,
            strength,
            dict(zip(fused.detectors, detectors, strict=True)),
            histogram(joined[:1]).cpu(),
            snapshot.live,
            *snapshot.total(torch.tensor(sizes)).tolist(),
        )

    @torch.inference_mode()
    def details(self, window_rows: list[int]) -> list[ScoreDetails]:
        """In any order."""
        if not len(rows := self._rows(window_rows)[1]):
            return []
        columns = (
            ScoreDetails.of(self.fused, rows, self.fusion),
            self.snapshot.window_rows[rows].tolist(),
            self._odds(rows),
            attribute(self.ensemble, self.output, self.fused.drivers, rows).tolist(),
        )
        return [
            replace(each, row=row, odds=odds, causes=causes)
            for each, row, odds, causes in zip(*columns, strict=True)
        ]

    @torch.inference_mode()
    def contexts(self, window_rows: list[int], signals: list[str]) -> Tensor:
        """`bandit_contexts` for these transactions, on the CPU."""
        held, rows = self._rows(window_rows)
        found = bandit_contexts(self.output, rows, signals)
        in_order = found.new_zeros(len(window_rows), *found.shape[1:]).index_copy_(0, held, found)
        return self.snapshot.total(in_order).cpu()

    def _odds(self, rows: Tensor) -> list[dict[str, list[float]]]:
        odds = self.output.odds
        taken = [each.index_select(1, rows).T for each in odds.values()]
        of_rows = torch.stack(taken, 1).tolist() if taken else [[]] * len(rows)
        return [dict(zip(odds, each, strict=True)) for each in of_rows]

    def _rows(self, window_rows: list[int]) -> tuple[Tensor, Tensor]:
        """Which of these the snapshot holds, and their rows in it."""
        own = self.snapshot.window_rows
        is_held, rows = locate(own, own.new_tensor(window_rows))
        held = which(is_held)
        return held, rows.index_select(0, held)
