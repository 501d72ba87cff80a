"""Raw values to transactions. Topics and every kind of file pass through here."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.fields import Fields, flag
from eddywatch.stream.reading.amounts import Amounts
from eddywatch.stream.reading.instants import Instants
from eddywatch.stream.reading.names import Names, is_blank
from eddywatch.stream.reading.rejects import Unusable, unexpected
from eddywatch.stream.transactions import NO_TIME, UNLABELLED, Transactions

_SCALARS = (str, int, float)
_WITH_DECIMALS = re.compile(r"([01])[.,]0+")
_LABELS = {"": UNLABELLED}
_LABELS |= dict.fromkeys(["0", "false", "f", "no", "n"], 0)
_LABELS |= dict.fromkeys(["1", "true", "t", "yes", "y"], 1)


@dataclass
class Raw:
    """A batch of inputs as a source found them. Each input is in one of the last three."""

    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    """For each part that the source has, one value for each of `found`."""

    found: list[int] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    unusable: dict[int, Unusable] = field(default_factory=dict)

    operations: dict[int, str] = field(default_factory=dict)
    """Debezium's `op`, for each input that has one."""


class Rules:
    def __init__(self, fields: Fields) -> None:
        amounts, instants = Amounts(fields), Instants(fields)
        self.conventions = (instants.convention, amounts.convention)
        self._fields = fields
        self._names = {
            "src": Names("bad_account", fields.src_namespace),
            "dst": Names("bad_account", fields.dst_namespace),
            "id": Names("bad_id"),
        }
        self._rules: dict[str, Callable[[Any], Any]] = {
            "src": self._names["src"].read,
            "dst": self._names["dst"].read,
            "ts": instants.read,
            "amount": amounts.read,
            "id": self._names["id"].read_optional,
            "label": read_label,
            "label_ts": instants.read_optional,
        }

    def apply(
        self, raw: Raw, default_id: Callable[[int], str]
    ) -> tuple[Transactions, NDArray[np.int64], dict[int, Unusable]]:
        """The transactions, the inputs that they came from, and what is wrong with the others."""
        failed: dict[int, Unusable] = {}
        columns = {
            part: self._column(part, raw.columns[part], failed)
            for part in self._rules
            if part in raw.columns
        }
        unusable = raw.unusable | {raw.found[row]: problem for row, problem in failed.items()}
        kept = raw.found
        if failed:
            rows = [row for row in range(len(kept)) if row not in failed]
            kept = [kept[row] for row in rows]
            columns = {part: [column[row] for row in rows] for part, column in columns.items()}
        ids = columns.get("id") or [None] * len(kept)
        transactions = Transactions.of(
            id=[id or default_id(index) for id, index in zip(ids, kept, strict=True)],
            src=columns["src"],
            dst=columns["dst"],
            ts_us=np.array(columns["ts"], np.int64),
            amount=np.array(columns.get("amount", math.nan), np.float64),
            label=np.array(columns.get("label", UNLABELLED), np.int8),
            label_ts_us=np.array(columns.get("label_ts", NO_TIME), np.int64),
        )
        return transactions, np.array(kept, np.int64), dict(sorted(unusable.items()))

    def _column(self, part: str, values: Sequence[Any], failed: dict[int, Unusable]) -> list[Any]:
        """The values after their rule. A row's first failure goes into `failed`."""
        if part in self._names and self._names[part].leaves_as_is(values):
            return list(values)
        rule = self._rules[part]
        column: list[Any] = []
        for value in values:
            try:
                column.append(rule(value))
            except Unusable as problem:
                message = f"{self._title(part)}: {problem.message}"
                failed.setdefault(len(column), Unusable(problem.code, message))
                column.append(None)
        return column

    def _title(self, part: str) -> str:
        mapping = getattr(self._fields, part)
        return part if mapping == part else f"{mapping} ({flag(part)})"


def read_label(value: object) -> int:
    if isinstance(value, _SCALARS):
        text = str(value).strip().lower()
        if text in _LABELS:
            return _LABELS[text]
        if number := _WITH_DECIMALS.fullmatch(text):
            return int(number[1])
    if isinstance(value, Decimal) and value in (0, 1):
        return int(value)
    if is_blank(value) or value != value:
        return UNLABELLED
    raise unexpected("bad_label", "0, 1 or nothing", value, "to ignore labels, set --label none")
