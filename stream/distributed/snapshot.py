"""One worker's reach into the others' snapshots."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.stream.border import SENDER, Answer, Border
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.exchange import Route
from eddywatch.stream.tensors import which


class ShardBorder(Border):
    group: Communicator

    def __init__(self, ours: Tensor, names: Tensor, dropped: int, to_ends: Route) -> None:
        """`ours` and `names` are [role, live]. A name counts the transactions that its worker has
        `dropped` too, so that it lasts. `to_ends` lends rows of the touched accounts."""
        self.group, self._ours, self._to_ends = to_ends.group, ours, to_ends
        self._names, self._dropped = pad(names, (0, 1), value=-1), dropped
        self._at_home = which(ours[SENDER])

    def own(self, role: int, chosen: Tensor) -> Tensor:
        return chosen & self._ours[role]

    def at_home(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self._at_home)

    def at_ends(self, values: Tensor) -> Tensor:
        return torch.cat([values, self._to_ends.there(values)])

    def totals_at_ends(self, values: Tensor) -> Tensor:
        touched = len(values) - sum(self._to_ends.received)
        elsewhere = self._to_ends.back(values[touched:])
        return self.at_ends(values[:touched].index_add(0, self._to_ends.rows, elsewhere))

    def names(self, positions: Tensor, role: int = SENDER) -> Tensor:
        return self._names[role][positions]

    def find(self, names: Tensor) -> tuple[Tensor, Tensor]:
        here = which(names % self.group.size == self.group.rank)
        return here, self._positions(names[here])

    def follow(self, names: Tensor, answer: Answer) -> Sequence[Tensor]:
        route = Route.to(self.group, names % self.group.size)
        return route.answered(*answer(self._positions(route.there(names))))

    def send_home(self, positions: Tensor, *columns: Tensor) -> Sequence[Tensor]:
        names = self.names(positions)
        names, *came = Route.to(self.group, names % self.group.size).there_all(names, *columns)
        return self._positions(names), *came

    def _positions(self, names: Tensor) -> Tensor:
        return names // self.group.size - self._dropped
