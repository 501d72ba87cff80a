"""One transaction's scores, with what lay behind them."""

from dataclasses import dataclass, field
from typing import Any, Self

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
        signals = dict(zip(fused.drivers, fused.raw, strict=True))
        named = (by_row(each, rows) for each in (fused.detectors, fused.drivers, signals))
        scores = fused.score[rows].tolist()
        rarities = [*map(fusion.one_in, fused.strength[rows].tolist())]
        probabilities = scores if fusion.logistic else [None] * len(scores)
        return list(map(cls, rows.tolist(), scores, *named, rarities, probabilities))


def by_row(values: dict[str, Tensor], rows: Tensor) -> list[dict[str, Any]]:
    """From tensors [transactions] or [n, transactions] by name, to a dictionary for each row."""
    taken = {name: each.index_select(-1, rows).t().tolist() for name, each in values.items()}
    return [{name: each[row] for name, each in taken.items()} for row in range(len(rows))]
