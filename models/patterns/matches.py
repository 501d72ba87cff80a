"""Instances of a pattern."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.stream.arrays import run_starts

NO_LEG = -1


@dataclass(frozen=True)
class Matches:
    """Transactions are named by their position among the live ones."""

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
        width = max(part.legs.shape[1] for part in parts)
        legs = [pad(part.legs, (0, width - part.legs.shape[1]), value=NO_LEG) for part in parts]
        roots, evidence = [part.roots for part in parts], [part.evidence for part in parts]
        return cls(torch.cat(roots), torch.cat(legs), torch.cat(evidence))

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, rows: Tensor) -> Self:
        rows = rows.nonzero().flatten() if rows.dtype == torch.bool else rows
        return type(self)(self.roots[rows], self.legs[rows], self.evidence[rows])

    def best(self, each: int = 1, least: float = 0.0) -> Self:
        """For each root, the strongest `each` of its instances whose evidence passes `least`."""
        order = (self.evidence > least).nonzero().flatten()
        if len(order) > each:
            order = order[self.evidence[order].argsort(descending=True, stable=True)]
            roots, by_root = self.roots[order].sort(stable=True)
            place = torch.arange(len(roots), device=roots.device)
            order = order[by_root[place - (place * run_starts(roots)).cummax(0).values < each]]
        return self[order]

    def legs_of(self, root: int) -> list[int]:
        legs = self.legs[self.roots == root].flatten()
        return legs[legs != NO_LEG].tolist()
