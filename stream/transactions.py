"""Decoded transactions as columns, and the windows that they are grouped into."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self, TypeAlias, overload

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY, GROUPS
from eddywatch.stream.io.arrow import concat_tables, from_ipc, to_ipc
from eddywatch.stream.keys import involve, payment_key
from eddywatch.stream.times import format_instant

EDGE_LIFETIME = 10
"""The number of windows that an edge lives, counting the one it arrives in."""

UNLABELLED = -1
NO_TIME = np.iinfo(np.int64).min

SCHEMA = pa.schema(
    {
        "id": pa.large_string(),
        "src": pa.large_string(),
        "dst": pa.large_string(),
        "amount": pa.float64(),  # NaN where the record has none
        "ts_us": pa.int64(),
        "label": pa.int8(),  # 0, 1 or UNLABELLED
        "label_ts_us": pa.int64(),  # NO_TIME where the record has none
        "id_key": pa.int64(),
        "src_key": pa.int64(),
        "dst_key": pa.int64(),
    }
)
"""The columns that every batch has."""

OPTIONAL_COLUMNS = {
    "currency": pa.large_string(),
    "original_amount": pa.float64(),  # in that currency, where `amount` has been converted
    "base_currency": pa.large_string(),  # what it was converted to; "" if the rates do not say
    "scale": pa.float64(),  # the store's factor from `amount` to the scale of its statistics
    "status": pa.large_string(),
    "failed": pa.bool_(),  # whether it was an attempt that moved no money
}
"""Those that a batch has only if its records do. Each may hold nulls."""

_EMPTY = SCHEMA.empty_table()
_HIDDEN = frozenset({"label", "label_ts_us", "id_key", "src_key", "dst_key", "scale"})
_PROFILED = ATTRIBUTE, ENTITY, "failed"

_OF_ATTEMPT = 0x3C6EF372FE94F82B  # any bits would do

Texts: TypeAlias = Sequence[str | None]


def schema_of(columns: Iterable[str]) -> pa.Schema:
    """`SCHEMA`, and after it any optional columns, attributes and entities among these."""
    return _schema_of(frozenset(columns))


@lru_cache(64)
def _schema_of(columns: frozenset[str]) -> pa.Schema:
    others = sorted(columns - {*SCHEMA.names})
    for name in others:
        if name not in OPTIONAL_COLUMNS and not name.startswith((ATTRIBUTE, ENTITY)):
            raise KeyError(f"Transactions have no column {name!r}.")
    types = (OPTIONAL_COLUMNS.get(name, pa.large_string()) for name in others)
    return pa.schema([*SCHEMA, *zip(others, types, strict=True)])


def _table_of(columns: Mapping[str, Any]) -> pa.Table:
    schema = schema_of(columns)
    return pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)


def record_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of `Transactions.shown`, in the form that alerts show it."""
    original = row.get("original_amount")
    amount = row["amount"] if original is None else original
    record = {
        "id": row["id"],
        "src": row["src"],
        "dst": row["dst"],
        "amount": None if math.isnan(amount) else amount,
        "ts": format_instant(row["ts_us"]),
    }
    if len(row) == len(record):  # it has no optional column
        return record
    record |= {name: row[name] for name in ("currency", "status", "failed") if row.get(name)}
    for group, prefix in GROUPS.items():
        own = ((name, value) for name, value in row.items() if name.startswith(prefix))
        if values := {name.removeprefix(prefix): value for name, value in own if value is not None}:
            record[group] = values
    return record


def keys_of(names: Sequence[str] | pa.Array) -> NDArray[np.int64]:
    """A stable 64-bit hash of each name. Array code uses these keys for ids and accounts."""
    if isinstance(names, pa.Array):
        encoded = names.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    else:
        encoded = map(str.encode, names)
    return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(names)).view(np.int64)


@dataclass(frozen=True)
class Transactions:
    """A batch of valid transactions, held as the columns of an Arrow table.

    `len(transactions)` counts them, and `transactions["amount"]` is a column as a NumPy array.
    `transactions[10:20]` is a part of the batch, which shares its memory, and `"status" in
    transactions` says whether it has that column. `Transactions.of` builds one from Python values.

    Attributes:
        table: One row for each transaction, with the columns of `SCHEMA`. `id`, `src` and `dst` are
            text, and `id_key`, `src_key` and `dst_key` are their 64-bit hashes. `Transactions.of`
            describes `ts_us`, `amount`, `label` and `label_ts_us`. After these come any of the
            `OPTIONAL_COLUMNS`, and a column for each attribute and entity.

    Example:
        >>> from eddywatch.stream.transactions import Transactions
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0, amount=[9.5, 20])
        >>> len(paid), paid["amount"].tolist()
        (2, [9.5, 20.0])
        >>> paid.table["dst"].to_pylist()
        ['B', 'C']
    """

    table: pa.Table
    _views: dict[str, NDArray[Any]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of(
        cls,
        id: Sequence[str],
        src: Sequence[str],
        dst: Sequence[str],
        ts_us: ArrayLike,
        amount: ArrayLike = np.nan,
        label: ArrayLike = UNLABELLED,
        label_ts_us: ArrayLike = NO_TIME,
        *,
        currency: Texts | None = None,
        status: Texts | None = None,
        failed: ArrayLike | None = None,
        attributes: Mapping[str, Texts] | None = None,
        entities: Mapping[str, Texts] | None = None,
    ) -> Self:
        """Builds n transactions from their columns, without checking the values.

        Each numeric column has the shape [n], or is one number that all the transactions share.

        Args:
            id: The n transaction ids.
            src: The n senders.
            dst: The n receivers.
            ts_us: When each was made, in microseconds since 1970 in UTC.
            amount: The amounts, or NaN for none.
            label: 1 for fraud, 0 for clean, or -1 (`UNLABELLED`).
            label_ts_us: When each label became known, in microseconds, or `NO_TIME`.
            currency: Each amount's currency, such as "EUR".
            status: Each one's status, which alerts show and rules can read.
            failed: Whether each was an attempt that moved no money.
            attributes: By the field's name, text that describes each, such as a channel. Write a
                number as text too. None is a missing value.
            entities: Likewise, the names of things that accounts can share, such as a device.

        Example:
            >>> from eddywatch.stream.transactions import Transactions
            >>> paid = Transactions.of(id=["t1", "t2"], src=["A", "A"], dst=["B", "C"], ts_us=5)
            >>> paid["ts_us"].tolist(), paid["label"].tolist()
            ([5, 5], [-1, -1])
        """
        names = {"id": id, "src": src, "dst": dst}
        numbers = {"amount": amount, "ts_us": ts_us, "label": label, "label_ts_us": label_ts_us}
        columns = {
            **names,
            **{column: np.full(len(id), values) for column, values in numbers.items()},
            **{f"{column}_key": keys_of(values) for column, values in names.items()},
        }
        if failed is not None:
            columns["failed"] = np.full(len(id), failed, bool)
        texts = {"currency": currency, "status": status}
        texts |= {ATTRIBUTE + name: values for name, values in (attributes or {}).items()}
        texts |= {ENTITY + name: values for name, values in (entities or {}).items()}
        columns |= {name: values for name, values in texts.items() if values is not None}
        return cls(_table_of(columns))

    @classmethod
    def from_records(cls, records: Sequence[dict[str, Any]]) -> Self:
        """Builds transactions from dictionaries in the form that `records` returns."""
        id, src, dst, ts, amount = (
            [record[part] for record in records] for part in ("id", "src", "dst", "ts", "amount")
        )
        ts_us = np.array([each.removesuffix("Z") for each in ts], "datetime64[us]").view(np.int64)
        optional = [
            {name: record[name] for name in OPTIONAL_COLUMNS if name in record}
            | {
                prefix + name: value
                for group, prefix in GROUPS.items()
                for name, value in record.get(group, {}).items()
            }
            for record in records
        ]
        columns = {name: [row.get(name) for row in optional] for name in set().union(*optional)}
        return cls.of(id, src, dst, ts_us, np.array(amount, np.float64)).with_columns(**columns)

    @classmethod
    def concat(cls, parts: Sequence["Transactions"]) -> Self:
        """The parts' transactions, one part after another. An empty list gives an empty batch."""
        if len(parts) == 1 and isinstance(parts[0], cls):
            return parts[0]  # with what it has worked out already
        return cls(concat_tables([part.table for part in parts]) if parts else _EMPTY)

    @classmethod
    def from_bytes(cls, data: NDArray[np.uint8]) -> Self:
        return cls(from_ipc(data))

    def to_bytes(self) -> NDArray[np.uint8]:
        """The columns as an Arrow stream, for saving beside tensors."""
        return to_ipc(self.table)

    def __len__(self) -> int:
        return self.table.num_rows

    def __contains__(self, column: str) -> bool:
        return column in self._names

    @overload
    def __getitem__(self, wanted: str) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, wanted: slice) -> Self: ...
    def __getitem__(self, wanted: str | slice) -> NDArray[Any] | Self:
        """The column of this name, as a NumPy array of the shape [transactions], or these rows."""
        if isinstance(wanted, slice):
            is_whole = wanted.indices(len(self)) == (0, len(self), 1)
            return self if is_whole else type(self)(self.table[wanted])
        if (array := self._views.get(wanted)) is None:
            array = self.table.column(wanted).to_numpy()
            if not array.flags.writeable:  # it is Arrow's own memory, so it costs none to keep
                self._views[wanted] = array
        return array

    def __reduce__(self) -> tuple[type[Self], tuple[pa.Table]]:
        """Another process gets the table, and nothing that was worked out from it."""
        return type(self), (self.table,)

    @cached_property
    def _names(self) -> list[str]:
        return self.table.schema.names

    @property
    def attempt_keys(self) -> NDArray[np.int64]:
        """`id_key`, but another where it failed, since its retry may have the same id."""
        keys = self["id_key"]
        return keys ^ self.failed * _OF_ATTEMPT if "failed" in self else keys

    @cached_property
    def payment_keys(self) -> NDArray[np.int64]:
        """What tells each from any other but its own duplicate. All callers share the array."""
        return payment_key(self.attempt_keys, self["src_key"], self["dst_key"])

    @property
    def label_keys(self) -> NDArray[np.int64]:
        """What labels know each by. A failed attempt shares it with its retry."""
        if "failed" not in self:
            return self.payment_keys
        return payment_key(self["id_key"], self["src_key"], self["dst_key"])

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Whether each was an attempt that moved no money."""
        if "failed" not in self:
            return np.zeros(len(self), bool)
        failed = self.table.column("failed")
        return (failed.fill_null(False) if failed.null_count else failed).to_numpy()

    @cached_property
    def fields(self) -> list[str]:
        """Its columns that have a profile: those of attributes and entities, and `failed`."""
        return sorted(name for name in self._names if name.startswith(_PROFILED))

    @property
    def shown(self) -> pa.Table:
        """The columns that alerts show: all but the labels and the keys."""
        return self.table.select([name for name in self._names if name not in _HIDDEN])

    def take(self, rows: NDArray[Any]) -> Self:
        """The transactions at these positions, or where this mask is true."""
        return type(self)(self.table.take(np.flatnonzero(rows) if rows.dtype == bool else rows))

    def involve(self, accounts: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each has one of these keys as its sender or its receiver."""
        return involve((self["src_key"], self["dst_key"]), accounts)

    def with_columns(self, **columns: Any) -> Self:
        """A copy in which these columns are replaced or added."""
        columns = dict(zip(self._names, self.table.columns, strict=True)) | columns
        return type(self)(_table_of(columns))

    def without_labels(self) -> Self:
        return self.with_columns(label=np.full(len(self), UNLABELLED, np.int8))

    def records(self) -> list[dict[str, Any]]:
        """The transactions as dictionaries, in the form that alerts show them.

        Returns:
            For each transaction its `id`, `src`, `dst`, `amount` (None if it has none) and `ts`
            (ISO 8601, in UTC). Where it has them, also its `currency`, `status`, `failed`,
            `attributes` and `entities`. The amount is in that currency. Labels are left out.

        Example:
            >>> from eddywatch.stream.transactions import Transactions
            >>> Transactions.of(["t1"], ["A"], ["B"], ts_us=1_772_366_400_000_000).records()
            [{'id': 't1', 'src': 'A', 'dst': 'B', 'amount': None, 'ts': '2026-03-01T12:00:00Z'}]
        """
        return [*map(record_of, self.shown.to_pylist())]


@dataclass(frozen=True)
class Window:
    """A tumbling window's transactions, which the engine scores in one step.

    Args:
        index: The window's start divided by its length. It covers the times from `index *
            window_us` up to `(index + 1) * window_us`.
        transactions: Its transactions, in any order. They may include late ones, whose own window
            has closed.
        stragglers: If true, the engine scores these against its last snapshot, whose index this is,
            and does not advance the graph.
        sweep: For stragglers: those that were scored on arrival, and wait in windows up to this
            index, join them.

    Example:
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> noon_us = 1_772_366_400_000_000
        >>> window = Window(noon_us // DAY_US, Transactions.of(["t1"], ["A"], ["B"], noon_us))
        >>> window.index, len(window.transactions)
        (20513, 1)
    """

    index: int
    transactions: Transactions
    stragglers: bool = False
    sweep: int | None = None

    @property
    def last_swept(self) -> int | None:
        """`sweep`, which for stragglers is at least the index. None for any other window."""
        return max(self.sweep or self.index, self.index) if self.stragglers else None
