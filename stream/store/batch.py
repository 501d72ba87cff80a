"""Transactions that have entered the store, with all that the arrival pass reads of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.state import State
from eddywatch.stream.store.features import FEATURES, as_rows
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

    @cached_property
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
    def join(
        cls,
        parts: Sequence["Batch"],
        log: EdgeLog,
        horizon_us: int,
        order: NDArray[np.int64] | None = None,
    ) -> Self:
        """One part after another, or those rows in this `order`. What only some parts have is NaN
        for the others."""
        lengths, whole = [*map(len, parts)], Transactions.concat([p.transactions for p in parts])
        rows = slice(None) if order is None else order
        scores = _joined([part.scores for part in parts], lengths, rows)
        profiles = _joined([part.profiles for part in parts], lengths, rows)
        whole = Transactions(whole.table.combine_chunks()) if order is None else whole.take(order)
        numbers = np.concatenate([np.zeros(0, np.int64), *(part.numbers for part in parts)])[rows]
        features, places = np.empty(len(numbers), FEATURES), np.empty_like(numbers)
        places[rows], numeric = np.arange(len(numbers)), as_rows(features)
        for part, start in zip(parts, accumulate(lengths, initial=0), strict=False):
            numeric[places[start : start + len(part)]] = as_rows(part.features)  # in one copy
        return cls(whole, numbers, features, log, horizon_us, scores, profiles)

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


def _joined(
    parts: Sequence[Arrays], lengths: Sequence[int], order: NDArray[np.int64] | slice
) -> dict[str, NDArray[Any]]:
    like = {name: each for part in parts for name, each in part.items()}
    return {
        name: np.concatenate(
            [_or_nan(part, name, rows, each) for part, rows in zip(parts, lengths, strict=True)]
        )[order]
        for name, each in like.items()
    }


def _or_nan(arrays: Arrays, name: str, rows: int, like: NDArray[Any]) -> NDArray[Any]:
    return arrays[name] if name in arrays else np.full((rows, *like.shape[1:]), np.nan, like.dtype)
