"""What training keeps of each snapshot: enough to learn from, in bounded memory."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from eddywatch.models.dyngcn.receptive_field import ReceptiveField
from eddywatch.models.labelled_rows import stratified
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import EDGE_LIFETIME

FANOUT = 8
"""In a sampled field, an account keeps this many neighbours, which stand for all of them."""


@dataclass(frozen=True)
class TrainingBatch:
    """One window's receptive field, or a sample of it, with the right answers."""

    index: int
    field: ReceptiveField
    labels: Tensor
    weights: Tensor
    """How many of the window's transactions each stands for: 0 where it has no label."""

    @classmethod
    def of(cls, snapshot: Snapshot, labels: Tensor, node_limit: int) -> Self:
        """`labels` has 0, 1 or -1 for each new transaction."""
        field, weights = ReceptiveField.of(snapshot), (labels >= 0).float()
        if len(field.frames) > node_limit:
            chosen, weights = stratified(labels, node_limit // FANOUT)
            field, labels = ReceptiveField.sampled(snapshot, chosen, FANOUT), labels[chosen]
        if (
            len(snapshot.keys) > EDGE_LIFETIME * len(field.frames)
            or len(snapshot.keys) > node_limit
        ):
            field = replace(field, frames=field.frames.trimmed())
        return cls(snapshot.index, field, labels.clamp(min=0).float(), weights)
