"""Transactions as tensors: the edges of the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.keys import mix, payment_key
from eddywatch.stream.money import money_moved
from eddywatch.stream.state import State
from eddywatch.stream.tensors import run_starts
from eddywatch.stream.transactions import Transactions

SENDER, RECEIVER = 0, 1
"""The two roles, in the order of `Edges.ends`."""

LARGEST_AMOUNT = 1e30
"""Larger amounts count as this, so that no sum of them overflows."""


def bounded(amounts: NDArray[np.float64]) -> Tensor:
    """A copy, with none beyond `LARGEST_AMOUNT`."""
    return torch.from_numpy(amounts.clip(-LARGEST_AMOUNT, LARGEST_AMOUNT))


@dataclass(frozen=True)
class Edges:
    """Transactions as columns of tensors, with one item for each in the last dimension."""

    ids: Tensor
    """Their `Transactions.attempt_keys`."""

    ends: Tensor
    """[2, E]: the keys of the sender and the receiver."""

    ts_us: Tensor
    amount: Tensor
    """The money that each moved, on the stream's scale. NaN where it is not known."""

    window: Tensor
    arrival: Tensor
    """The same for those that came in one step, and higher for each step."""

    @classmethod
    def of(cls, transactions: Transactions, device: torch.device) -> Self:
        """Their `window` and `arrival` are 0, until the live graph takes them."""
        others = (transactions[name] for name in ("src_key", "dst_key", "ts_us"))
        keys = np.stack([transactions.attempt_keys, *others])
        ids, _, _, ts_us = columns = torch.from_numpy(keys).to(device)
        amount = bounded(money_moved(transactions)).to(device)
        return cls(ids, columns[1:3], ts_us, amount, *[torch.zeros_like(ids)] * 2)

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        return cls(**{name: column.to(device) for name, column in state.items()})

    @classmethod
    def concat(cls, parts: Sequence["Edges"]) -> Self:
        columns = zip(*(part._columns for part in parts), strict=True)
        return cls(*(torch.cat(each, -1) for each in columns))

    def state(self) -> State:
        return dict(zip(self.__dataclass_fields__, self._columns, strict=True))

    @property
    def _columns(self) -> tuple[Tensor, ...]:
        return self.ids, self.ends, self.ts_us, self.amount, self.window, self.arrival

    def __len__(self) -> int:
        return self.ids.shape[0]

    def __getitem__(self, items: Tensor | slice | list[int]) -> Self:
        return type(self)(*(column[..., items] for column in self._columns))

    @cached_property
    def size(self) -> Tensor:
        """The amount without its sign, and zero where there is none."""
        return self.amount.abs().nan_to_num()

    @property
    def payment_keys(self) -> Tensor:
        return payment_key(self.ids, *self.ends)

    def in_time_order(self) -> Tensor:
        """Ties go by content, so it does not depend on the order in which records came."""
        ts_us, order = self.ts_us.sort()
        if not (ts_us[1:] == ts_us[:-1]).any():
            return order
        content = mix(mix(*self.ends), self.amount.nan_to_num(-torch.inf).view(torch.int64))
        tied = ~(first := run_starts(ts_us)) | ~first.roll(-1)
        among = order[tied]
        for column in self.ids, content, self.ts_us:
            among = among[column[among].argsort(stable=True)]
        return order.masked_scatter_(tied, among)

    def in_live_order(self) -> Tensor:
        """The order in which the live graph holds them."""
        order = self.in_time_order()
        return order[self.arrival[order].argsort(stable=True)]
