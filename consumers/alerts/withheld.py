"""The transactions that had the evidence and did not alert, each with the cause."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.alerts.causes import CAUSES, Cause
from eddywatch.consumers.alerts.explaining import SCHEMA, alert_id_of
from eddywatch.models.explain.resemblance import NAMES_ITSELF
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True, eq=False)
class HeldBack(Sequence[dict[str, Any]]):
    """One window's withheld records. They stay columns until one is read, so a flood costs little.

    The `_transactions` are the whole window's, and each other column has the shape [records].
    """

    _transactions: Transactions
    _rows: NDArray[np.int64]
    _strength: NDArray[np.float64]
    _on_arrival: NDArray[np.bool_]
    _causes: NDArray[np.int8]
    _case_ids: Sequence[str | None]
    _patterns: Sequence[str]
    _one_in: Callable[[float], int]
    """For a strength of the window pass."""

    @classmethod
    def of(
        cls,
        candidates: WindowCandidates,
        causes: NDArray[np.int8],
        case_ids: Sequence[str | None],
    ) -> Self:
        """From a `Cause` or 0 for each row, and a case for each that has a cause."""
        rows = np.flatnonzero(causes)
        on_arrival = np.isin(causes[rows], [Cause.RESCORED, Cause.RULE_LIMIT])
        earlier = np.nan_to_num(candidates.arrival_strength[rows])
        strength = np.where(on_arrival, earlier, candidates.strength[rows])
        columns = strength, on_arrival, causes[rows], case_ids, candidates.strongest_patterns(rows)
        return cls(candidates.batch.transactions, rows, *columns, candidates.fusion.one_in)

    @classmethod
    def none(cls) -> Self:
        columns = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool), np.zeros(0, np.int8)
        return cls(Transactions.concat([]), *columns, [], [], int)

    def __len__(self) -> int:
        return len(self._causes)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._records)

    @overload
    def __getitem__(self, at: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, at: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, at: int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        return self._records[at]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._records == [*other]

    def __repr__(self) -> str:
        return repr(self._records)

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        numbers = self._strength, -np.expm1(-self._strength), self._on_arrival, self._causes
        columns = *(each.tolist() for each in numbers), self._case_ids, self._patterns
        return [
            {
                "schema": SCHEMA,
                "alert_id": alert_id_of(record),
                "transaction": record,
                "score": score,
                "one_in": None if on_arrival else self._one_in(strength),
                "stage": "arrival" if on_arrival else "window",
                "cause": CAUSES[cause - 1],
                "case_id": case_id,
                "typology": _TYPOLOGIES.get(pattern, pattern) or None,
            }
            for record, strength, score, on_arrival, cause, case_id, pattern in zip(
                self._transactions.take(self._rows).records(), *columns, strict=True
            )
        ]


_TYPOLOGIES = NAMES_ITSELF | {"pass_through": ""}
"""The other patterns have their typology's name. A pass-through is a step of many."""
