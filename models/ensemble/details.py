"""One transaction's scores, with what lay behind them."""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from eddywatch.models.ensemble.fusion import FusedScores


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

    odds: dict[str, list[float]] = field(default_factory=dict)
    """As in `EnsembleOutput`."""

    causes: list[float] = field(default_factory=list)
    """The window pass's detectors' parts in the score, for each of `attribution.CAUSES`."""

    @classmethod
    def of(cls, fused: FusedScores, rows: Tensor) -> list[Self]:
        signals = dict(zip(fused.drivers, fused.raw, strict=True))
        named = (by_row(each, rows) for each in (fused.detectors, fused.drivers, signals))
        return list(map(cls, rows.tolist(), fused.score[rows].tolist(), *named))


def by_row(values: dict[str, Tensor], rows: Tensor) -> list[dict[str, Any]]:
    """From tensors [..., transactions] by name, to a dictionary for each of these rows."""
    taken = {name: each.movedim(-1, 0)[rows].tolist() for name, each in values.items()}
    return [{name: each[row] for name, each in taken.items()} for row in range(len(rows))]
