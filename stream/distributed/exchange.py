"""Rows on their way between workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.tensors import pick, repeats, stable_order, which
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Route:
    """The plan of an all-to-all exchange: which of our rows go to which worker, and how many come
    from each. Any number of columns can then take it, there and back, with no index beside them."""

    comm: Communicator
    rows: Tensor
    """Those for worker 0, then those for worker 1, and so on."""

    sent: list[int]
    received: list[int]

    @classmethod
    def to(cls, comm: Communicator, workers: Tensor, *, mutual: bool = False) -> Self:
        """Row i goes to `workers[i]`, or nowhere if that is -1. Rows keep their order.

        If it is `mutual`, as many come from each worker as go to it.
        """
        staying, *sent = (workers + 1).bincount(minlength=comm.size + 1).tolist()
        rows = stable_order(workers.short())[staying:]
        return cls(comm, rows, sent, sent if mutual else comm.counts(sent))

    def there_all(self, *columns: Tensor) -> list[Tensor]:
        chosen = [each.index_select(0, self.rows) for each in columns]
        return _swap_all(self.comm, chosen, self.sent, self.received)

    def there(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        return self.comm.all_to_all(
            values.index_select(0, self.rows), self.sent, self.received, out
        )

    def back(self, values: Tensor) -> Tensor:
        """From a value for each row that came, to one for each of `rows`."""
        return self.comm.all_to_all(values, self.received, self.sent)

    def only(self, wanted: Tensor) -> "Route":
        """The route of some of the rows, by a mask over those that come."""
        asked = self.back(wanted)
        counts = _counts(asked, self.sent), _counts(wanted, self.received)
        return Route(self.comm, pick(self.rows, which(asked)), *counts)

    def answered(self, question: Tensor, *columns: Tensor) -> Sequence[Tensor]:
        """Takes back any number of rows for each that came. `question` says for which, in order.

        Gives them in the order of the rows that we sent, after the number of that row.
        """
        origin, place = _split(question, question.new_tensor(self.received))
        sent = origin.bincount(minlength=self.comm.size).tolist()
        received = self.comm.counts(sent)
        place, *answers = _swap_all(self.comm, [place, *columns], sent, received)
        runs = place.new_tensor(self.sent)
        place += (runs.cumsum(0) - runs)[repeats(place.new_tensor(received))]
        row, order = self.rows[place].sort(stable=True)
        return row, *(each.index_select(0, order) for each in answers)


def deal(comm: Communicator, transactions: Transactions, *workers: Tensor) -> Transactions:
    """Sends each transaction to the workers named for it. Gives those that came, in any order."""
    bound = torch.stack(workers).cpu().numpy()
    piles = [transactions.take((bound == rank).any(0)) for rank in range(comm.size)]
    own, nothing = piles[comm.rank], np.zeros(0, np.uint8)
    packed = [nothing if pile is own or not len(pile) else pile.to_bytes() for pile in piles]
    received = comm.counts(sent := [len(each) for each in packed])
    came = comm.all_to_all(torch.from_numpy(np.concatenate(packed)), sent, received).split(received)
    return Transactions.concat([own, *(Transactions.from_bytes(x.numpy()) for x in came if len(x))])


def _swap_all(
    comm: Communicator, columns: Sequence[Tensor], sent: list[int], received: list[int]
) -> list[Tensor]:
    """Columns of any types in one message, since a short one costs as much as any."""
    raw = [each.unsqueeze(-1).flatten(1).contiguous().view(torch.uint8) for each in columns]
    came = comm.all_to_all(torch.cat(raw, 1), sent, received).split(
        [each.shape[1] for each in raw], 1
    )
    arrived = [each.new_empty(sum(received), *each.shape[1:]) for each in columns]
    for column, data in zip(arrived, came, strict=True):
        column.unsqueeze(-1).flatten(1).view(torch.uint8).copy_(data)
    return arrived


def _split(positions: Tensor, runs: Tensor) -> tuple[Tensor, Tensor]:
    """Which of these runs, laid end to end, each position is in, and where in it."""
    ends = runs.cumsum(0)
    run = torch.searchsorted(ends, positions, right=True)
    return run, positions - (ends - runs)[run]


def _counts(mask: Tensor, runs: list[int]) -> list[int]:
    return torch.stack([each.count_nonzero() for each in mask.split(runs)]).tolist()
