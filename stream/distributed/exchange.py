"""Rows on their way between workers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.tensors import pick, stable_order, which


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


def _counts(mask: Tensor, runs: list[int]) -> list[int]:
    return torch.stack([each.count_nonzero() for each in mask.split(runs)]).tolist()
