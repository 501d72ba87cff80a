"""What each budget would have caught, from a histogram of scores by label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddywatch.stream.transactions import UNLABELLED

_BINS_PER_NAT = 200
_BINS = 37 * _BINS_PER_NAT  # -log(1 - score) is under 37 for every float below 1
_BELOW_ONE = np.nextafter(1, 0)
_LABELS = {"unlabelled": UNLABELLED, "clean": 0, "fraud": 1}


@dataclass(frozen=True)
class LabelCounts:
    """A count of transactions by label."""

    unlabelled: int = 0
    clean: int = 0
    fraud: int = 0

    @staticmethod
    def of(labels: ArrayLike) -> "LabelCounts":
        column = np.asarray(labels)
        return LabelCounts(
            **{name: int((column == label).sum()) for name, label in _LABELS.items()}
        )

    def __add__(self, other: "LabelCounts") -> "LabelCounts":
        return LabelCounts(
            self.unlabelled + other.unlabelled, self.clean + other.clean, self.fraud + other.fraud
        )

    @property
    def labelled(self) -> int:
        return self.clean + self.fraud

    @property
    def total(self) -> int:
        return self.labelled + self.unlabelled


@dataclass(frozen=True)
class OperatingPoint:
    """The precision and recall that alerting on a share `budget` of the transactions gives."""

    budget: float
    alerts: float
    precision: float | None
    """The precision among the labelled alerts. None if there are none, or no label says clean."""

    least_precision: float
    """The precision if every unlabelled alert were clean."""

    recall: float


class ScoresByLabel:
    """A histogram of scores for each label, whose bins narrow towards a score of 1."""

    def __init__(self) -> None:
        self._counts = {name: np.zeros(_BINS, np.int64) for name in _LABELS}

    @property
    def label_counts(self) -> LabelCounts:
        return LabelCounts(**{name: int(counts.sum()) for name, counts in self._counts.items()})

    def add(self, score: NDArray[np.float64], labels: NDArray[np.int8]) -> None:
        rarity = -np.log1p(-score.astype(np.float64).clip(0, _BELOW_ONE))
        bins = (rarity * _BINS_PER_NAT).astype(int)
        for name, label in _LABELS.items():
            np.add.at(self._counts[name], bins[labels == label], 1)

    def at(self, budgets: ArrayLike) -> list[OperatingPoint]:
        """The result of alerting on each of these top shares of scores. Ties count pro rata."""
        filled = np.flatnonzero(sum(self._counts.values()))[::-1]
        above = {name: np.append(0, each[filled].cumsum()) for name, each in self._counts.items()}
        ranks = np.sum(list(above.values()), axis=0)
        return [
            self.operating_point(
                **{name: float(np.interp(alerts, ranks, each)) for name, each in above.items()}
            )
            for alerts in np.multiply(budgets, ranks[-1])
        ]

    def operating_point(self, unlabelled: float, clean: float, fraud: float) -> OperatingPoint:
        """The result of alerts with these labels. There must be an alert, and some fraud."""
        whole, alerts = self.label_counts, unlabelled + clean + fraud
        return OperatingPoint(
            budget=alerts / whole.total,
            alerts=alerts,
            precision=fraud / (clean + fraud) if whole.clean and clean + fraud else None,
            least_precision=fraud / alerts,
            recall=fraud / whole.fraud,
        )
