"""Transactions that have entered the store, with all that the arrival pass reads of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.store.features import FEATURES
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.profiles.features import Profiles
from eddywatch.stream.store.records import Records
from eddywatch.stream.transactions import Transactions

Arrays: TypeAlias = Mapping[str, NDArray[Any]]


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

    profiles: Profiles = field(default_factory=dict)
    """The features of each of the transactions' `fields`. See `profiles.features`."""

    @property
    def positions(self) -> NDArray[np.int64]:
        """Where their edges stand in `log.edges`."""
        return self.numbers - self.log.first

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: NDArray[np.int64]) -> Self:
        scores = {name: each[rows] for name, each in self.scores.items()}
        profiles = {name: each.take(rows, 0) for name, each in self.profiles.items()}
        columns = self.transactions.take(rows), self.numbers[rows], self.features.take(rows)
        return type(self)(*columns, self.log, self.horizon_us, scores, profiles)

    def with_scores(self, name: str, start: int, values: NDArray[Any]) -> Self:
        """A copy in which the rows from `start` on have these values among their `scores`."""
        column = _or_nan(self.scores, name, len(self), values).copy()
        column[start : start + len(values)] = values
        return replace(self, scores=self.scores | {name: column})

    @classmethod
    def join(cls, parts: Sequence["Batch"], log: EdgeLog, horizon_us: int) -> Self:
        """One part after another. What only some parts have is NaN for the others."""
        lengths = [*map(len, parts)]
        scores = _joined([part.scores for part in parts], lengths)
        profiles = _joined([part.profiles for part in parts], lengths)
        table = Transactions.concat([part.transactions for part in parts]).table.combine_chunks()
        numbers = np.concatenate([np.zeros(0, np.int64), *(part.numbers for part in parts)])
        floats = [np.zeros(0, np.float32), *(part.features.view(np.float32) for part in parts)]
        features = np.concatenate(floats).view(FEATURES)  # records would be copied field by field
        return cls(Transactions(table), numbers, features, log, horizon_us, scores, profiles)

    def state(self) -> State:
        """Without the log."""
        return {
            "transactions": self.transactions.to_bytes(),
            "numbers": self.numbers,
            "features": self.features,
            "scores": self.scores,
            "profiles": self.profiles,
        }

    @classmethod
    def restored(cls, state: State, horizon_us: int) -> Self:
        transactions = Transactions.from_bytes(state["transactions"])
        columns = transactions, state["numbers"], state["features"].astype(FEATURES)
        return cls(*columns, EdgeLog(), horizon_us, state["scores"], state["profiles"])


def _joined(parts: Sequence[Arrays], lengths: Sequence[int]) -> dict[str, NDArray[Any]]:
    like = {name: each for part in parts for name, each in part.items()}
    return {
        name: np.concatenate(
            [_or_nan(part, name, rows, each) for part, rows in zip(parts, lengths, strict=True)]
        )
        for name, each in like.items()
    }


def _or_nan(arrays: Arrays, name: str, rows: int, like: NDArray[Any]) -> NDArray[Any]:
    return arrays[name] if name in arrays else np.full((rows, *like.shape[1:]), np.nan, like.dtype)
