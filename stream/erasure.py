"""Requests to erase an account, and what came of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.transactions import Transactions, keys_of


@dataclass(frozen=True)
class Erasure:
    """What `Engine.erase` found.

    Attributes:
        known: Those of the accounts that it remembered.
        waiting: By the window's index, their transactions that had no result yet. None will.
    """

    known: list[str]
    waiting: dict[int, int]


class ErasureRequest(NamedTuple):
    """A message of the labels topic that asks for an account to be erased."""

    asked_us: int
    position: str
    account: str


def requests_in(batch: LabelBatch) -> list[ErasureRequest]:
    rows = batch.take(batch.is_erasure).table.select(["known_us", "position", "erase"])
    return [ErasureRequest(*row.values()) for row in rows.to_pylist()]


class ErasedAccounts:
    """A filter for a history: it leaves out each account's records from before its erasure."""

    def __init__(self, requests: Iterable[ErasureRequest]) -> None:
        latest_us = {each.account: each.asked_us for each in sorted(requests)}
        order = (keys := keys_of([*latest_us])).argsort()
        self._keys, self._until_us = keys[order], np.array([*latest_us.values()], np.int64)[order]

    def cover(self, ends: NDArray[np.int64], ts_us: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For records with these accounts' keys [2, n] and these times."""
        if not len(self._keys):
            return np.zeros(len(ts_us), bool)
        at = self._keys.searchsorted(ends).clip(max=len(self._keys) - 1)
        return ((self._keys[at] == ends) & (ts_us <= self._until_us[at])).any(0)

    def remove_from(self, paid: Transactions) -> Transactions:
        return paid.take(~self.cover(np.stack([paid["src_key"], paid["dst_key"]]), paid["ts_us"]))
