"""Decoded transactions as columns, and the windows that they are grouped into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from eddywatch.stream.io.arrow import from_ipc, to_ipc
from eddywatch.stream.keys import payment_key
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


def keys_of(names: Sequence[str]) -> NDArray[np.int64]:
    """A stable 64-bit hash of each name. Array code uses these keys for ids and accounts."""
    hashes = map(xxh3_64_intdigest, map(str.encode, names))
    return np.fromiter(hashes, np.uint64, len(names)).view(np.int64)


@dataclass(frozen=True)
class Transactions:
    """A batch of valid transactions, held as the columns of an Arrow table.

    `len(transactions)` counts them, and `transactions["amount"]` is a column as a NumPy array.
    `Transactions.of` builds a batch from Python values.

    Attributes:
        table: One row for each transaction, with the columns of `SCHEMA`. `id`, `src` and `dst` are
            text, and `id_key`, `src_key` and `dst_key` are their 64-bit hashes. `Transactions.of`
            describes `ts_us`, `amount`, `label` and `label_ts_us`.

    Example:
        >>> from eddywatch.stream.transactions import Transactions
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], ts_us=0, amount=[9.5, 20])
        >>> len(paid), paid["amount"].tolist()
        (2, [9.5, 20.0])
        >>> paid.table["dst"].to_pylist()
        ['B', 'C']
    """

    table: pa.Table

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
            **{column: np.broadcast_to(values, len(id)) for column, values in numbers.items()},
            **{f"{column}_key": keys_of(values) for column, values in names.items()},
        }
        return cls(pa.table(columns, schema=SCHEMA))

    @classmethod
    def from_records(cls, records: Sequence[dict[str, Any]]) -> Self:
        """Builds transactions from dictionaries in the form that `records` returns."""
        id, src, dst, ts, amount = (
            [record[part] for record in records] for part in ("id", "src", "dst", "ts", "amount")
        )
        ts_us = np.array([each.removesuffix("Z") for each in ts], "datetime64[us]").view(np.int64)
        return cls.of(id, src, dst, ts_us, np.array(amount, np.float64))

    @classmethod
    def concat(cls, parts: Sequence["Transactions"]) -> Self:
        """The parts' transactions, one part after another. An empty list gives an empty batch."""
        return cls(pa.concat_tables([part.table for part in parts] or [SCHEMA.empty_table()]))

    @classmethod
    def from_bytes(cls, data: NDArray[np.uint8]) -> Self:
        return cls(from_ipc(data))

    def to_bytes(self) -> NDArray[np.uint8]:
        """The columns as an Arrow stream, for saving beside tensors."""
        return to_ipc(self.table)

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, column: str) -> NDArray[Any]:
        """The column of this name, as a NumPy array of the shape [transactions]."""
        return self.table[column].to_numpy()

    @property
    def payment_keys(self) -> NDArray[np.int64]:
        return payment_key(self["id_key"], self["src_key"], self["dst_key"])

    def take(self, rows: NDArray[Any]) -> Self:
        """The transactions at these positions, or where this mask is true."""
        return type(self)(self.table.take(np.flatnonzero(rows) if rows.dtype == bool else rows))

    def with_columns(self, **columns: Any) -> Self:
        """A copy in which these columns are replaced."""
        kept = {name: self.table[name] for name in SCHEMA.names}
        return type(self)(pa.table(kept | columns, schema=SCHEMA))

    def without_labels(self) -> Self:
        return self.with_columns(label=np.full(len(self), UNLABELLED, np.int8))

    def records(self) -> list[dict[str, Any]]:
        """The transactions as dictionaries, in the form that alerts show them.

        Returns:
            For each transaction its `id`, `src`, `dst`, `amount` (None if it has none) and `ts`
            (ISO 8601, in UTC). Labels are left out.

        Example:
            >>> from eddywatch.stream.transactions import Transactions
            >>> Transactions.of(["t1"], ["A"], ["B"], ts_us=1_772_366_400_000_000).records()
            [{'id': 't1', 'src': 'A', 'dst': 'B', 'amount': None, 'ts': '2026-03-01T12:00:00Z'}]
        """
        return [
            {
                "id": row["id"],
                "src": row["src"],
                "dst": row["dst"],
                "amount": None if np.isnan(row["amount"]) else row["amount"],
                "ts": format_instant(row["ts_us"]),
            }
            for row in self.table.select(["id", "src", "dst", "amount", "ts_us"]).to_pylist()
        ]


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
