"""Labelled rows, sampled so that rare fraud is kept and memory is bounded."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

ROWS_KEPT = 400_000


@dataclass(frozen=True)
class LabelledRows:
    """A weighted sample of rows with their labels, on the CPU."""

    rows: Tensor
    labels: Tensor
    weights: Tensor
    """How many rows each stands for."""

    @classmethod
    def drawn(cls, rows: Tensor, labels: Tensor, limit: int) -> Self:
        chosen, weights = stratified(labels, limit)
        return cls(rows[chosen].cpu(), labels[chosen].cpu(), weights.cpu())

    @classmethod
    def join(cls, parts: "list[LabelledRows]") -> Self:
        columns = zip(*((part.rows, part.labels, part.weights) for part in parts), strict=True)
        return cls(*map(torch.cat, columns))

    def __getitem__(self, chosen: Tensor) -> Self:
        return type(self)(self.rows[chosen], self.labels[chosen], self.weights[chosen])

    def thinned(self, importance: Tensor, clean: int, random: torch.Generator) -> Self:
        """All the fraud, and up to about so many clean rows, which then stand for the others.

        A clean row's chance to stay is in proportion to its weight and its `importance` [rows].
        """
        is_clean = self.labels == 0
        shares = self.weights * importance * is_clean
        chances = (shares * (clean / shares.sum())).where(is_clean, 1).clamp(max=1)
        kept = torch.rand(len(chances), generator=random) < chances
        return type(self)(self.rows[kept], self.labels[kept], (self.weights / chances)[kept])

    def with_fraud_share(self, share: float) -> Self:
        """Reweighted, so that fraud has this share and the clean rows weigh 1 on average."""
        is_fraud, weights = self.labels == 1, self.weights.clone()
        count = max(int((~is_fraud).sum()), 1)
        for rows, total in (~is_fraud, count), (is_fraud, count * share / (1 - share)):
            weights[rows] *= total / weights[rows].sum()
        return type(self)(self.rows, self.labels, weights)


def stratified(labels: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """At most `limit` labelled positions, up to half of them fraud, and what each stands for."""
    chosen: list[Tensor] = []
    weights = []
    for label in 1, 0:
        found = (labels == label).nonzero().flatten()
        room = limit - len(chosen[0]) if chosen else limit // 2
        chosen.append(found[torch.randperm(len(found))[:room].to(found.device)])
        weights.append(torch.full_like(chosen[-1], len(found)) / len(chosen[-1]))
    return torch.cat(chosen), torch.cat(weights)
