"""One worker's snapshot, which reaches the others' through halo exchanges."""

from dataclasses import dataclass

import torch
from torch import Tensor

from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route
from eddywatch.stream.graph.snapshot import Snapshot


@dataclass(frozen=True)
class ShardedSnapshot(Snapshot):
    """A snapshot of the accounts that one worker owns.

    A transaction lies with the owners of both its accounts, and its sender's owner scores it.
    """

    comm: Communicator
    to_ends: Route
    """Lends the touched accounts' rows to the workers that score transactions to them."""

    def neighbour_means_at_ends(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.for_ends(self.neighbour_means(self.touched))[self.new_ends[:, rows]]

    def total(self, values: Tensor) -> Tensor:
        return self.comm.sum(values)

    def count(self, number: int) -> int:
        return self.comm.count(number)

    def joined(self, values: Tensor) -> Tensor:
        whole = values.new_zeros(*values.shape[:-1], self.arrived)
        return self.total(whole.index_copy_(-1, self.window_rows, values))

    def for_ends(self, values: Tensor) -> Tensor:
        return torch.cat([values, self.to_ends.there(values)])

    def totals_at_ends(self, values: Tensor) -> Tensor:
        route, touched = self.to_ends, len(self.touched)
        totals = values.new_zeros(touched + sum(route.received))
        totals.index_add_(0, self.new_ends.flatten(), values.flatten())
        own = totals[:touched].index_add(0, route.rows, route.back(totals[touched:]))
        return self.for_ends(own).take(self.new_ends)
