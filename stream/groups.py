"""Items grouped by key, on any device."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eddywatch.stream.tensors import LOW_BITS, ascending, pick, unstable_order


@dataclass(frozen=True)
class Groups:
    """Items sorted by key, in which those with the same key keep their order.

    Example:
        >>> groups = Groups.of(torch.tensor([70, 50, 70]))
        >>> groups.keys, groups.order, groups.group
        (tensor([50, 70]), tensor([1, 0, 2]), tensor([0, 1, 1]))
    """

    keys: Tensor
    """[groups], ascending."""

    order: Tensor
    """[items]: their positions, one group after another."""

    group: Tensor
    """[items]: the group of each of `order`."""

    @classmethod
    def of(cls, keys: Tensor) -> Self:
        """On a CPU, these two sorts take a quarter of the time of one stable sort."""
        order = unstable_order(keys)
        keys, group = pick(keys, order).unique_consecutive(return_inverse=True)
        return cls(keys, ascending(order.add_(group, alpha=1 << 32)).bitwise_and_(LOW_BITS), group)

    def __getitem__(self, groups: slice) -> Self:
        """A run of the groups, with their items."""
        start, stop, _ = groups.indices(len(self.keys))
        if stop - start == len(self.keys):
            return self
        items = slice(*(int(torch.searchsorted(self.group, each)) for each in (start, stop)))
        return type(self)(self.keys[groups], self.order[items], self.group[items] - start)

    def unsorted(self, values: Tensor) -> Tensor:
        """From a value for each of `order`, to the same by position. It needs all the groups."""
        return torch.empty_like(values).scatter_(0, self.order, values)
