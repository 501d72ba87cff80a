"""What each budget would have caught, from a histogram of scores by label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddywatch.stream.transactions import UNLABELLED

_BINS_PER_NAT = 200
_BINS = 37 * _BINS_PER_NAT  # -log(1 - score) is under 37 for every float below 1
_BELOW_ONE = np.nextafter(1, 0)


@dataclass(frozen=True)
class Tally:
    """Transactions by label."""

    unlabelled: int = 0
    clean: int = 0
    fraud: int = 0

    @staticmethod
    def of(labels: ArrayLike) -> "Tally":
        return Tally(*np.bincount(np.asarray(labels, np.int64) - UNLABELLED, minlength=3).tolist())

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.unlabelled + other.unlabelled, self.clean + other.clean, self.fraud + other.fraud
        )

    @property
    def labelled(self) -> int:
        return self.clean + self.fraud

    @property
    def total(self) -> int:
        return self.labelled + self.unlabelled


@dataclass(frozen=True)
class Outcome:
    """Of alerting on some of the transactions."""

    budget: float
    alerts: float
    precision: float | None
    """Among the labelled. None if none of them is, or if the stream has no clean label at all."""

    least_precision: float
    """If every unlabelled one were clean."""

    recall: float


class ScoresByLabel:
    def __init__(self) -> None:
        self._counts = np.zeros((_BINS, 3), np.int64)  # the columns are those of `Tally`

    @property
    def tally(self) -> Tally:
        return Tally(*self._counts.sum(0).tolist())

    def add(self, score: NDArray[np.float64], labels: NDArray[np.int8]) -> None:
        rarity = -np.log1p(-score.astype(np.float64).clip(0, _BELOW_ONE))
        np.add.at(self._counts, ((rarity * _BINS_PER_NAT).astype(int), labels - UNLABELLED), 1)

    def at(self, budgets: ArrayLike) -> list[Outcome]:
        """With these shares of all transactions, highest score first. Ties are taken pro rata."""
        filled = self._counts[self._counts.any(1)][::-1]
        above = np.vstack([np.zeros(3), filled.cumsum(0)])
        ranks = above.sum(1)
        taken = [np.interp(np.multiply(budgets, ranks[-1]), ranks, column) for column in above.T]
        return [self.outcome(*counts) for counts in np.transpose(taken).tolist()]

    def outcome(self, unlabelled: float, clean: float, fraud: float) -> Outcome:
        """For one or more alerts, in a stream that has some fraud."""
        whole, alerts = self.tally, unlabelled + clean + fraud
        return Outcome(
            budget=alerts / whole.total,
            alerts=alerts,
            precision=fraud / (clean + fraud) if whole.clean and clean + fraud else None,
            least_precision=fraud / alerts,
            recall=fraud / whole.fraud,
        )
