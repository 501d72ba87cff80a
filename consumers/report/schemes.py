"""Fraud schemes, inferred from labels, and how many of them the alerts caught.

A labelled history says which payments were fraud, but not which belong together. Two fraud payments
are taken for one scheme if they share an account, at most `MOST_GAP_US` apart, and that account had
at most `MOST_BETWEEN` other transactions between them. So a busy shop does not tie together all
the stolen cards that were used there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eddywatch.consumers.report.growing_table import GrowingTable
from eddywatch.consumers.report.money import Money, moved
from eddywatch.stream.money import units_in
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions

Ints = NDArray[np.int64]

MOST_GAP_US, MOST_BETWEEN = 10 * DAY_US, 10
"""With these, about as many simulated schemes are split as are joined to another."""

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class SchemeFigures:
    """What came of the labelled schemes. One is caught if any of its payments alerted."""

    schemes: int
    only_withheld: int
    """Those that were missed, though a payment of theirs was withheld."""

    money_caught: Money
    money_missed: Money
    delays_us: Ints
    """For each that was caught, from its first payment to its first alert. In ascending order."""

    @property
    def caught(self) -> int:
        return len(self.delays_us)

    def delay_us(self, share: float) -> int:
        """The time within which this share of the caught schemes had alerted."""
        return int(np.quantile(self.delays_us, share, method="inverted_cdf"))


class LabelledSchemes:
    """Collects a stream's fraud payments, in about 80 bytes each, and groups them into schemes."""

    def __init__(self) -> None:
        self._fraud = GrowingTable()
        self._accounts = np.zeros(0, np.int64)  # the sorted keys of those that have had fraud
        self._others = np.zeros(0, np.int64)  # and a running count of their other transactions

    def add(self, rows: Transactions) -> None:
        """Takes the next transactions, in time order."""
        is_fraud = rows["label"] == 1
        if not (len(self._accounts) or is_fraud.any()):
            return
        ends = np.stack([rows["src_key"], rows["dst_key"]], axis=1)
        others = self._count_others(ends.ravel(), is_fraud.repeat(2)).reshape(-1, 2)[is_fraud]
        if len(fraud := rows.take(is_fraud)):
            columns = {name: fraud[name] for name in ("src_key", "dst_key", "ts_us")}
            columns |= {"src_others": others[:, 0], "dst_others": others[:, 1]}
            units, places = units_in(fraud)
            columns |= {"key": fraud.payment_keys, "currency": pa.array(units).take(places)}
            self._fraud.add(pa.table(columns | {"moved": moved(fraud)}))

    def membership(self) -> Ints:
        """The number of each fraud payment's scheme, in the order added. There must be one."""
        return _schemes(self._fraud.whole())

    def figures(self, raised_us: Mapping[int, int], withheld: Ints) -> SchemeFigures | None:
        """None without fraud. `raised_us` has the time of each alert by its payment's key, and
        `withheld` has the keys of the withheld payments."""
        if not self._fraud:
            return None
        fraud, scheme = self._fraud.whole(), self.membership()
        keys = fraud["key"].to_numpy()
        began_us, alerted_us = np.full((2, scheme.max() + 1), _NEVER)
        np.minimum.at(began_us, scheme, fraud["ts_us"].to_numpy())
        has_alert = np.isin(keys, np.fromiter(raised_us, np.int64))
        times_us = np.array([raised_us[key] for key in keys[has_alert].tolist()], np.int64)
        np.minimum.at(alerted_us, scheme[has_alert], times_us)
        is_caught = alerted_us < _NEVER
        caught = is_caught[scheme]
        return SchemeFigures(
            schemes=len(is_caught),
            only_withheld=len(np.unique(scheme[np.isin(keys, withheld) & ~caught])),
            money_caught=_money(fraud.filter(caught), scheme[caught]),
            money_missed=_money(fraud.filter(~caught), scheme[~caught]),
            delays_us=np.sort((alerted_us - began_us)[is_caught]),
        )

    def _count_others(self, accounts: Ints, is_fraud: NDArray[np.bool_]) -> Ints:
        """For each of these ends that is fraud, its account's running count at that point."""
        new = np.setdiff1d(accounts[is_fraud], self._accounts)
        at = self._accounts.searchsorted(new)
        self._accounts = np.insert(self._accounts, at, new)
        self._others = np.insert(self._others, at, 0)
        slots = self._accounts.searchsorted(accounts).clip(max=len(self._accounts) - 1)
        known = np.flatnonzero(self._accounts[slots] == accounts)
        known = known[slots[known].argsort(kind="stable")]
        slots, is_other = slots[known], ~is_fraud[known]
        counts = np.zeros(len(accounts), np.int64)
        counts[known] = self._others[slots] + _running_sums(is_other.astype(np.int64), slots)
        np.add.at(self._others, slots, is_other)
        return counts


def _ends(fraud: pa.Table, column: str) -> Ints:
    """Two values for each payment: its sender's, and then its receiver's."""
    return np.stack([fraud[f"{end}_{column}"].to_numpy() for end in ("src", "dst")], 1).ravel()


def _schemes(fraud: pa.Table) -> Ints:
    """The number of each payment's scheme: its connected component."""
    accounts, ts_us = _ends(fraud, "key"), fraud["ts_us"].to_numpy().repeat(2)
    order = np.lexsort([ts_us, accounts])
    is_linked = (np.diff(accounts[order]) == 0) & (np.diff(ts_us[order]) <= MOST_GAP_US)
    is_linked &= np.diff(_ends(fraud, "others")[order]) <= MOST_BETWEEN
    pairs = order[:-1][is_linked] // 2, order[1:][is_linked] // 2
    links = coo_array((np.ones(is_linked.sum()), pairs), shape=(len(fraud), len(fraud)))
    return connected_components(links, directed=False)[1]


def _money(fraud: pa.Table, scheme: Ints) -> Money:
    """The money that entered these schemes, so that a ring of three hops of 1,000 is 1,000.

    An account brings in the most by which its payments in a scheme ever exceed its receipts.
    """
    if not len(fraud):
        return {}
    currencies = fraud["currency"].combine_chunks().dictionary_encode()
    currency = currencies.indices.to_numpy().repeat(2)
    holders = np.stack([scheme.repeat(2), currency, _ends(fraud, "key")], axis=1)
    holder = np.unique(holders, axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort([fraud["ts_us"].to_numpy().repeat(2), holder])
    paid_out = np.outer(fraud["moved"].to_numpy(), [1, -1]).ravel()[order]
    starts = np.flatnonzero(np.diff(holder[order], prepend=-1))
    brought = np.maximum.reduceat(_running_sums(paid_out, holder[order]), starts).clip(min=0)
    sums = np.bincount(currency[order][starts], brought).tolist()
    names = [name or None for name in currencies.dictionary.to_pylist()]
    return {names[each]: sums[each] for each in np.argsort(-np.bincount(currency)) if sums[each]}


def _running_sums(values: NDArray[Any], groups: Ints) -> NDArray[Any]:
    """A cumulative sum that starts again with each group. `groups` is sorted."""
    sums = values.cumsum()
    return sums - (sums - values)[groups.searchsorted(groups)]
