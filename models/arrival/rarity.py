"""An outlier score from the tails of single features, for a history without labels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

ODD_WAYS = {
    "transaction.amount": 1,
    "sender.unusual_amount": 1,
    "receiver.unusual_amount": 1,
    "sender.new_receivers_1h": 1,
    "sender.usual_hour": -1,
    "transaction.pair_count": -1,
}
"""The features that it reads, each with 1 if high values are suspicious and -1 if low ones are."""

_STEP = math.log(2) / 4  # in nats
_STEPS = 64  # down to a share of 1 in 65,000, which a sample of the history can still tell


@dataclass(frozen=True)
class TailRarity:
    """The rarity of each feature: -log(the share of the history that was as far out).

    Their sum is the outlier score of ECOD (Li et al., 2022), with the suspicious tail given.
    """

    signs: NDArray[np.float32]
    thresholds: NDArray[np.float32]
    """[features, steps]: a value is one step rarer for each of these that it passes."""

    @classmethod
    def fit(cls, rows: NDArray[np.float32], signs: NDArray[np.float32]) -> Self:
        levels = 1 - np.exp(-_STEP * np.arange(1, _STEPS + 1))
        return cls(signs, np.quantile(_signed(rows, signs), levels, axis=1, method="lower").T)

    def __call__(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """[rows, features]. An unknown value is never rare."""
        passed = map(np.searchsorted, self.thresholds, _signed(rows, self.signs))
        return (np.stack([*passed], 1) * _STEP).astype(np.float32)


def _signed(rows: NDArray[np.float32], signs: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.fmax(rows * signs, np.finfo(np.float32).min).T
