"""Transactions that have entered the store, with all that the arrival pass reads of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.store.features import FEATURES
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.records import Records
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Batch:
    """Some transactions in the store, none of them a duplicate. A *row* counts them."""

    transactions: Transactions
    numbers: NDArray[np.int64]
    """Each one's edge in the log."""

    features: Records
    """Records of the type `features.FEATURES`, as they were when each arrived."""

    log: EdgeLog
    horizon_us: int
    scores: dict[str, NDArray[Any]] = field(default_factory=dict)
    """[rows, ...] by name: what the arrival pass made of them, kept for the window pass."""

    @property
    def positions(self) -> NDArray[np.int64]:
        """Where their edges stand in `log.edges`."""
        return self.numbers - self.log.first

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: NDArray[np.int64]) -> Self:
        scores = {name: each[rows] for name, each in self.scores.items()}
        columns = self.transactions.take(rows), self.numbers[rows], self.features.take(rows)
        return type(self)(*columns, self.log, self.horizon_us, scores)

    def with_scores(self, name: str, start: int, values: NDArray[Any]) -> Self:
        """A copy in which the rows from `start` on have these values among their `scores`."""
        column = _or_nan(self, name, values).copy()
        column[start : start + len(values)] = values
        return replace(self, scores=self.scores | {name: column})

    @classmethod
    def join(cls, parts: Sequence["Batch"], log: EdgeLog, horizon_us: int) -> Self:
        """One part after another. Scores that only some parts have are NaN for the others."""
        like = {name: each for part in parts for name, each in part.scores.items()}
        scores = {
            name: np.concatenate([_or_nan(part, name, each) for part in parts])
            for name, each in like.items()
        }
        table = Transactions.concat([part.transactions for part in parts]).table.combine_chunks()
        numbers = np.concatenate([np.zeros(0, np.int64), *(part.numbers for part in parts)])
        floats = [np.zeros(0, np.float32), *(part.features.view(np.float32) for part in parts)]
        features = np.concatenate(floats).view(FEATURES)  # records would be copied field by field
        return cls(Transactions(table), numbers, features, log, horizon_us, scores)

    def state(self) -> State:
        """Without the log."""
        return {
            "transactions": self.transactions.to_bytes(),
            "numbers": self.numbers,
            "features": self.features,
            "scores": self.scores,
        }

    @classmethod
    def restored(cls, state: State, horizon_us: int) -> Self:
        transactions = Transactions.from_bytes(state["transactions"])
        columns = transactions, state["numbers"], state["features"].astype(FEATURES)
        return cls(*columns, EdgeLog(), horizon_us, state["scores"])


def _or_nan(part: Batch, name: str, like: NDArray[Any]) -> NDArray[Any]:
    if name in part.scores:
        return part.scores[name]
    return np.full((len(part), *like.shape[1:]), np.nan, like.dtype)
