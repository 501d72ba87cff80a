"""One transaction's scores, with what lay behind them."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from eddywatch.models.ensemble.fusion import FusedScores, ScoreFusion


@dataclass(frozen=True)
class ScoreDetails:
    """One transaction's scores in either pass. The dictionaries are by detector."""

    row: int
    """In the batch, or in the window."""

    score: float
    detectors: dict[str, float]
    drivers: dict[str, float]
    """These three are as in `FusedScores`."""

    signals: dict[str, float]
    """The raw scores."""

    one_in: int | None = None
    """As `ScoreFusion.one_in` gives it."""

    probability: float | None = None
    """The score, if labels have made it the probability of fraud."""

    odds: dict[str, list[float]] = field(default_factory=dict)
    """As in `EnsembleOutput`."""

    causes: list[float] = field(default_factory=list)
    """The window pass's detectors' parts in the score, for each of `attribution.CAUSES`."""

    @classmethod
    def of(cls, fused: FusedScores, rows: Tensor, fusion: ScoreFusion) -> list[Self]:
        signals = dict(zip(fused.drivers, fused.raw.unbind(), strict=True))
        own = {"score": fused.score, "strength": fused.strength}
        found = []
        for row, (totals, detectors, drivers, raw) in zip(
            rows.tolist(), by_row(rows, own, fused.detectors, fused.drivers, signals), strict=True
        ):
            score, one_in = totals["score"], fusion.one_in(totals["strength"])
            found.append(
                cls(row, score, detectors, drivers, raw, one_in, score if fusion.logistic else None)
            )
        return found


def by_row(rows: Tensor, *values: dict[str, Tensor]) -> list[list[dict[str, float]]]:
    """From dictionaries of tensors [transactions], to the same with each of these rows' numbers.

    They come off a GPU together.
    """
    taken = [each.index_select(0, rows) for named in values for each in named.values()]
    numbers = map(iter, torch.stack(taken, 1).tolist())
    return [[dict(zip(named, row, strict=False)) for named in values] for row in numbers]
