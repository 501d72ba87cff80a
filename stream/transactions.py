"""Decoded transactions as columns, and the windows that they are grouped into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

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
    """Stable 64-bit hashes, which stand for ids and accounts wherever there is arithmetic."""
    hashes = map(xxh3_64_intdigest, map(str.encode, names))
    return np.fromiter(hashes, np.uint64, len(names)).view(np.int64)


@dataclass(frozen=True)
class Transactions:
    """Any number of valid transactions, in the columns of `SCHEMA`."""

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
        """Transactions from their columns. A single number stands for a whole column of it."""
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
        """The reverse of `records`, as for the transactions in alerts."""
        id, src, dst, ts, amount = (
            [record[part] for record in records] for part in ("id", "src", "dst", "ts", "amount")
        )
        ts_us = np.array([each.removesuffix("Z") for each in ts], "datetime64[us]").view(np.int64)
        return cls.of(id, src, dst, ts_us, np.array(amount, np.float64))

    @classmethod
    def concat(cls, parts: Sequence["Transactions"]) -> Self:
        """All the parts in a row. No parts give no transactions."""
        return cls(pa.concat_tables([part.table for part in parts] or [SCHEMA.empty_table()]))

    @classmethod
    def from_bytes(cls, data: NDArray[np.uint8]) -> Self:
        return cls(pa.ipc.open_stream(pa.py_buffer(data)).read_all())

    def to_bytes(self) -> NDArray[np.uint8]:
        """The columns as an Arrow stream, for saving beside tensors."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, SCHEMA) as writer:
            writer.write_table(self.table)
        return np.frombuffer(sink.getvalue(), np.uint8).copy()

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.table[column].to_numpy()

    @property
    def payment_keys(self) -> NDArray[np.int64]:
        return payment_key(self["id_key"], self["src_key"], self["dst_key"])

    def take(self, rows: NDArray[Any]) -> Self:
        """The transactions at these positions, or where this mask is true."""
        return type(self)(self.table.take(np.flatnonzero(rows) if rows.dtype == bool else rows))

    def with_columns(self, **columns: Any) -> Self:
        """With these columns in place of its own."""
        kept = {name: self.table[name] for name in SCHEMA.names}
        return type(self)(pa.table(kept | columns, schema=SCHEMA))

    def without_labels(self) -> Self:
        return self.with_columns(label=np.full(len(self), UNLABELLED, np.int8))

    def records(self) -> list[dict[str, Any]]:
        """Each transaction as it is written in JSON."""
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
    """What the engine is given at each step. The order of the transactions does not matter."""

    index: int
    """The window covers `index * window_us` up to the next, and holds late records too."""

    transactions: Transactions

    stragglers: bool = False
    """Score these against the last snapshot, whose index this is, without moving the graph."""
