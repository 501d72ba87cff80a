"""One worker's snapshot, which reaches the others' through halo exchanges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route
from eddywatch.stream.edges import SENDER
from eddywatch.stream.graph.snapshot import Snapshot, Visitor
from eddywatch.stream.tensors import which


@dataclass(frozen=True)
class ShardedSnapshot(Snapshot):
    """A snapshot of the accounts that one worker owns.

    A transaction lies with the owners of both its accounts, and its sender's owner scores it.
    A reference is (transactions that the worker had taken in before it) * workers + rank, so it
    says which worker to ask, and outlasts the window.
    """

    comm: Communicator
    is_owned: Tensor
    """[role, live]."""

    references: Tensor
    """[role, live + 1]. The last column is -1, for the position -1."""

    dropped: int
    """The transactions that this worker had before its oldest live one."""

    to_ends: Route
    """Lends the touched accounts' rows to the workers that score transactions to them."""

    def total(self, values: Tensor) -> Tensor:
        return self.comm.sum(values)

    def count(self, number: int) -> int:
        return self.comm.count(number)

    def maximum(self, values: Tensor) -> Tensor:
        return self.comm.maximum(values)

    def held(self, role: int, chosen: Tensor) -> Tensor:
        return chosen & self.is_owned[role]

    def once_each(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self._sent_here)

    def for_ends(self, values: Tensor) -> Tensor:
        return torch.cat([values, self.to_ends.there(values)])

    def totals_at_ends(self, values: Tensor) -> Tensor:
        route, touched = self.to_ends, len(self.touched)
        totals = values.new_zeros(touched + sum(route.received))
        totals.index_add_(0, self.new_ends.flatten(), values.flatten())
        own = totals[:touched].index_add(0, route.rows, route.back(totals[touched:]))
        return self.for_ends(own).take(self.new_ends)

    def refs(self, positions: Tensor, role: int = SENDER) -> Tensor:
        return self.references[role][positions]

    def resolve(self, refs: Tensor) -> tuple[Tensor, Tensor]:
        here = which(refs % self.comm.size == self.comm.rank)
        return here, self._positions(refs[here])

    def visit(self, refs: Tensor, visitor: Visitor) -> Sequence[Tensor]:
        route = Route.to(self.comm, refs % self.comm.size)
        return route.answered(*visitor(self._positions(route.there(refs))))

    def at_senders(self, positions: Tensor, *columns: Tensor) -> Sequence[Tensor]:
        refs = self.refs(positions)
        refs, *came = Route.to(self.comm, refs % self.comm.size).there_all(refs, *columns)
        return self._positions(refs), *came

    @cached_property
    def _sent_here(self) -> Tensor:
        return which(self.is_owned[SENDER])

    def _positions(self, refs: Tensor) -> Tensor:
        return refs // self.comm.size - self.dropped
