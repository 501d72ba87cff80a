"""A cut from the store, as the tensors that the live graph takes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from eddywatch.stream.edges import Edges, bounded
from eddywatch.stream.features import ON_ARRIVAL
from eddywatch.stream.features.pairs import PAIR_PAST
from eddywatch.stream.money import scaled_amounts
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import as_rows
from eddywatch.stream.store.known_fraud import FraudChanges
from eddywatch.stream.store.open_windows import Cut


@dataclass(frozen=True)
class ClosedWindow:
    """All that the live graph needs of a `Cut`. It has no text, and can go to another worker."""

    index: int
    moves_on: bool
    changes: FraudChanges
    account_windows: int
    """These four are the cut's."""

    edges: Edges
    """In time order."""

    rows: Tensor
    """Each edge's row in the cut's batch."""

    numbers: Tensor
    pair_past: Tensor
    """These two are as `pair_features` takes them."""

    on_arrival: Tensor
    """[edges, `ON_ARRIVAL`]."""

    tried: Tensor
    """The amounts, with those of failed attempts, which in `edges` are 0."""

    failed: Tensor
    retried: Tensor
    """These two are as in `edge.EDGE`."""

    profiles: dict[str, Tensor]
    """The batch's."""

    @classmethod
    def of(cls, cut: Cut) -> Self:
        batch = cut.batch
        edges = Edges.of(batch.transactions, torch.device("cpu"))
        past = np.stack([batch.features[name] for name in PAIR_PAST])
        on_arrival = np.arcsinh(np.nan_to_num(as_rows(batch.features, ON_ARRIVAL)))
        arrays = np.arange(len(batch)), batch.numbers, past, on_arrival
        rows, numbers, pair_past, features = map(torch.from_numpy, arrays)
        profiles = {column: torch.from_numpy(each) for column, each in batch.profiles.items()}
        of_cut = cut.index, cut.moves_on, cut.changes, cut.account_windows
        return cls(*of_cut, edges, rows, numbers, pair_past, features, *_attempts(batch), profiles)

    def part(self, rows: Tensor | slice, device: torch.device) -> Self:
        """With only these edges, on this device."""
        return replace(
            self,
            edges=self.edges[rows].to(device),
            rows=self.rows[rows].to(device),
            numbers=self.numbers[rows].to(device),
            pair_past=self.pair_past[:, rows].to(device),
            on_arrival=self.on_arrival[rows].to(device),
            profiles={column: each[rows].to(device) for column, each in self.profiles.items()},
            tried=self.tried[rows].to(device),
            failed=self.failed[rows].to(device),
            retried=self.retried[rows].to(device),
        )


def _attempts(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """`tried`, `failed` and `retried`. An edge that has left the log counts as no retry."""
    paid, edges, retried = batch.transactions, batch.log.edges, np.zeros(len(batch), bool)
    if len(edges) and edges[-1]["traffic"]["is_mixed"]:
        retried = edges["retried"][batch.positions.clip(min=0)] & (batch.positions >= 0)
    return bounded(scaled_amounts(paid)), torch.tensor(paid.failed), torch.from_numpy(retried)
