"""How a snapshot reaches the accounts and transactions that other workers hold."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from eddywatch.stream.group import ALONE, Group

SENDER, RECEIVER = 0, 1

Answer: TypeAlias = Callable[[Tensor], Sequence[Tensor]]
"""From live positions to rows: first the position that each row is for, by its index and in
order, then any columns."""


class Border:
    """For a worker alone, who has none. `sharded.ShardBorder` is for the others.

    A transaction lies with the owners of both its accounts, and is at home with its sender's. Its
    name says which worker to ask for it, and where it lies there. Alone, it is its position.
    """

    group: Group = ALONE

    def own(self, role: int, chosen: Tensor) -> Tensor:
        """Of a mask over the live transactions, those whose account in this role is ours."""
        return chosen

    def at_home(self, values: Tensor) -> Tensor:
        """Of values [..., live], those that no other worker would count too."""
        return values

    def at_ends(self, values: Tensor) -> Tensor:
        """Rows for the touched accounts, then rows for the others that `new_ends` index."""
        return values

    def totals_at_ends(self, values: Tensor) -> Tensor:
        """Such rows, each summed over all the workers that have it."""
        return values

    def names(self, positions: Tensor, role: int = SENDER) -> Tensor:
        """What the owner of the account in this role calls these transactions. -1 stays -1."""
        return positions

    def find(self, names: Tensor) -> tuple[Tensor, Tensor]:
        """Which of these names lead to this worker, by their index, and to what positions."""
        return torch.arange(len(names), device=names.device), names

    def look_up(self, names: Tensor, row_of: Callable[[Tensor], Tensor]) -> Tensor:
        """`follow`, where there is one row for each."""
        return self.follow(names, lambda at: (torch.arange(len(at)).to(at), row_of(at)))[1]

    def follow(self, names: Tensor, answer: Answer) -> Sequence[Tensor]:
        """`answer` for these transactions, worked out wherever their names lead."""
        return answer(names)

    def send_home(self, positions: Tensor, *columns: Tensor) -> Sequence[Tensor]:
        """Rows about these transactions go to their homes. Gives the rows that came to ours."""
        return positions, *columns
