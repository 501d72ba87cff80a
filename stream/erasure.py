"""Requests to erase an account, and what came of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions, Window, keys_of


@dataclass(frozen=True)
class ErasureResult:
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


class ErasureFilter:
    """Some accounts, each with a time. It covers the records that name one and are no later.

    Attributes:
        keys: The accounts', in order.
    """

    def __init__(self, accounts: Sequence[str], until_us: ArrayLike = -NEVER) -> None:
        self.keys, places = np.unique(keys_of(accounts), return_inverse=True)
        self._until_us = np.full(len(self.keys), NEVER)
        np.maximum.at(self._until_us, places, np.asarray(until_us, np.int64))

    @classmethod
    def of(cls, requests: Sequence[ErasureRequest]) -> Self:
        return cls([each.account for each in requests], [each.asked_us for each in requests])

    def covers(self, records: Transactions | LabelBatch) -> NDArray[np.bool_]:
        if not len(self.keys):
            return np.zeros(len(records), bool)
        if isinstance(records, LabelBatch):
            ends, ts_us = records.ends, records.known_us
        else:
            ends, ts_us = np.stack([records["src_key"], records["dst_key"]]), records["ts_us"]
        at = self.keys.searchsorted(ends).clip(max=len(self.keys) - 1)
        return ((self.keys[at] == ends) & (ts_us <= self._until_us[at])).any(0)

    def remove_from(self, paid: Transactions) -> Transactions:
        """Always a copy, since the saved bytes of a slice can include the text that follows it."""
        return paid.take(~self.covers(paid))

    def remove_from_window(self, window: Window) -> Window:
        return replace(window, transactions=self.remove_from(window.transactions))
