"""The transactions that had the evidence for an alert, and raised none."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eddywatch.consumers.report.growing_table import GrowingTable
from eddywatch.consumers.report.money import Money, largest_first, moved
from eddywatch.stream.transactions import Transactions

_TEXTS = ("alert_id", "cause", "case_id", "typology")


class Cause(NamedTuple):
    """What one cause withheld."""

    name: str
    transactions: int
    money: Money
    """The payments' total, in which money that made several hops counts several times."""


@dataclass(frozen=True)
class Withheld:
    """Withheld records, as columns.

    Attributes:
        table: Each one's `alert_id`, `cause`, `case_id` and `typology`, and its transaction's
            `id`, `src`, `dst`, `ts_us`, `currency`, payment `key` and the amount that `moved`.
    """

    table: pa.Table

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def ts_us(self) -> NDArray[np.int64]:
        return self.table["ts_us"].to_numpy()

    @property
    def payment_keys(self) -> NDArray[np.int64]:
        return self.table["key"].to_numpy()

    def by_cause(self) -> list[Cause]:
        """The most frequent first."""
        groups = self.table.group_by(["cause", "currency"], use_threads=False)  # so, in order
        sums = groups.aggregate([("moved", "sum"), ([], "count_all")])
        counts, money = Counter[str](), dict[str, Money]()
        for row in sums.sort_by([("count_all", "descending")]).to_pylist():
            counts[row["cause"]] += row["count_all"]
            money.setdefault(row["cause"], {})[row["currency"]] = row["moved_sum"]
        return [Cause(name, count, money[name]) for name, count in counts.most_common()]

    def by_case(self) -> Counter[str]:
        counts = self.table["case_id"].drop_null().value_counts().to_pylist()
        return Counter({each["values"]: each["counts"] for each in counts})

    def largest(self, most: int) -> list[dict[str, Any]]:
        """The rows of the largest payments, with each currency ranked by itself."""
        ranked = self.table.sort_by([("moved", "descending"), ("ts_us", "ascending")])
        currencies = pc.fill_null(ranked["currency"], "")
        rows = [
            row
            for currency in currencies.value_counts().field("values")[:most]
            for row in ranked.filter(pc.equal(currencies, currency))[:most].to_pylist()
        ]
        order = largest_first([(row["moved"], row["currency"]) for row in rows])
        return [rows[position] for position in order[:most]]


class WithheldLog:
    """Collects withheld records, in about 170 bytes each."""

    def __init__(self) -> None:
        self._records = GrowingTable()
        self._records.add(_table([]))

    def add(self, records: Sequence[dict[str, Any]]) -> None:
        if records:
            self._records.add(_table(records))

    def never_alerted(self, alert_ids: Collection[str]) -> Withheld:
        """Each once, and without those that raised one of these alerts after all."""
        table = self._records.whole()
        table = table.take(np.unique(table["key"].to_numpy(), return_index=True)[1])
        alerted = pc.is_in(table["alert_id"], pa.array([*alert_ids], pa.string()))
        return Withheld(table.filter(pc.invert(alerted)))


def _table(records: Sequence[dict[str, Any]]) -> pa.Table:
    shown = [record["transaction"] for record in records]
    paid = Transactions.from_records(shown)
    columns = {name: pa.array([each.get(name) for each in records], pa.string()) for name in _TEXTS}
    columns |= {name: paid.table[name] for name in ("id", "src", "dst", "ts_us")}
    columns["currency"] = pa.array([each.get("currency") for each in shown], pa.string())
    return pa.table(columns | {"key": paid.payment_keys, "moved": moved(paid)})
