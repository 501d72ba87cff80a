"""Instances of a pattern."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.stream.tensors import pick, which

NO_LEG = -1


@dataclass(frozen=True)
class Matches:
    """Instances of a pattern. Roots are live positions, and legs are `Snapshot.refs`."""

    roots: Tensor
    """The new transaction from which each instance was found."""

    legs: Tensor
    """[instances, most legs]: its transactions, the root among them, padded with `NO_LEG`."""

    evidence: Tensor
    """The log of how much likelier it is as laundering than as chance."""

    @classmethod
    def none(cls, device: torch.device) -> Self:
        roots = torch.zeros(0, dtype=torch.int64, device=device)
        return cls(roots, roots[:, None], roots.float())

    @classmethod
    def join(cls, parts: Sequence["Matches"]) -> Self:
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return cls(parts[0].roots, parts[0].legs, parts[0].evidence)
        width = max(part.legs.shape[1] for part in parts)
        legs = [pad(part.legs, (0, width - part.legs.shape[1]), value=NO_LEG) for part in parts]
        roots, evidence = [part.roots for part in parts], [part.evidence for part in parts]
        return cls(torch.cat(roots), torch.cat(legs), torch.cat(evidence))

    def __len__(self) -> int:
        return self.roots.shape[0]

    def __getitem__(self, rows: Tensor) -> Self:
        rows = which(rows) if rows.dtype == torch.bool else rows
        return type(self)(*(column.index_select(0, rows) for column in vars(self).values()))

    def best(self, each: int = 1, least: float = 0.0) -> Self:
        """For each root, the strongest `each` of its instances whose evidence passes `least`."""
        if not len(self):
            return self
        order = which(self.evidence > least)
        if len(order) > 1:
            order = pick(order, pick(self.evidence, order).argsort(descending=True, stable=True))
            roots, by_root = pick(self.roots, order).sort(stable=True)
            among_first = torch.ones_like(roots, dtype=torch.bool)
            among_first[each:] = roots[each:] != roots[:-each]
            order = pick(order, by_root[among_first])
        return self[order]

    def legs_of(self, root: int) -> list[int]:
        """For what `best` gave, which is in the order of the roots."""
        first, last = torch.searchsorted(self.roots, self.roots.new_tensor([root, root + 1]))
        return [leg for leg in self.legs[first:last].flatten().tolist() if leg != NO_LEG]
