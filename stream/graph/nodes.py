"""The numbering of the live accounts, carried from one window to the next."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eddywatch.stream.tensors import pick, stable_order, which


@dataclass(frozen=True)
class Nodes:
    """Accounts, and the edges between them by their numbers."""

    keys: Tensor
    rows: Tensor
    """Each one's row among the accounts' sums, or 0 where another worker has it."""

    ends: Tensor
    """[2, edges]."""

    def with_edges(self, edges: Tensor | slice) -> Self:
        """With only these edges, and still all the accounts."""
        return replace(self, ends=self.ends[:, edges])

    def merged(self, new: "Nodes") -> Self:
        """The edges of both, and each account that has one, numbered in the order of the keys.

        The keys of both are in order already, so this is a merge and not a sort.
        """
        keys, rows = torch.cat([self.keys, new.keys]), torch.cat([self.rows, new.rows])
        ends = torch.cat([self.ends, new.ends + len(self.keys)], 1).flatten()
        used = which(torch.zeros_like(keys, dtype=torch.bool).scatter_(0, ends, True))
        order = pick(used, stable_order(pick(keys, used)))
        distinct, node = pick(keys, order).unique_consecutive(return_inverse=True)
        rows = torch.empty_like(distinct).scatter_(0, node, pick(rows, order))
        number = torch.empty_like(keys).scatter_(0, order, node)
        return type(self)(distinct, rows, pick(number, ends).view(2, -1))
