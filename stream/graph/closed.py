"""A cut from the store, as the tensors that the live graph takes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.edges import Edges, bounded
from eddywatch.stream.features import ON_ARRIVAL, columns
from eddywatch.stream.features.pairs import PAIR_PAST
from eddywatch.stream.money import scaled_amounts
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import ARRIVAL_FEATURES, as_rows
from eddywatch.stream.store.known_fraud import FraudChanges
from eddywatch.stream.store.open_windows import Cut

_FROM_STORE = columns(
    [*(f"transaction.{name}" for name in PAIR_PAST), *ON_ARRIVAL], ARRIVAL_FEATURES
)


@dataclass(frozen=True)
class ClosedWindow:
    """All that the live graph needs of a `Cut`. It has no text, and can go to another worker.

    Its transactions are in time order. Their columns share one tensor for each type, since every
    upload to a GPU is a wait.
    """

    index: int
    moves_on: bool
    changes: FraudChanges
    account_windows: int
    """These four are the cut's."""

    integers: Tensor
    """[6, edges]: `ends`, the ids, the times, `numbers` and `rows`."""

    flags: Tensor
    """[2, edges]: `failed` and `retried`, as in `edge.EDGE`."""

    tried: Tensor
    """The amounts, with those of failed attempts, which in `edges` are 0."""

    features: Tensor
    """[edges, `PAIR_PAST` + `ON_ARRIVAL`], as the store gave them."""

    profiles: dict[str, Tensor]
    """The batch's."""

    @classmethod
    def of(cls, cut: Cut) -> Self:
        batch, paid = cut.batch, cut.batch.transactions
        of_edges = paid["src_key"], paid["dst_key"], paid.attempt_keys, paid["ts_us"]
        return cls(
            cut.index,
            cut.moves_on,
            cut.changes,
            cut.account_windows,
            integers=torch.from_numpy(np.array([*of_edges, batch.numbers, np.arange(len(batch))])),
            flags=torch.from_numpy(np.array([paid.failed, _retried(batch)])),
            tried=bounded(scaled_amounts(paid)),
            features=torch.from_numpy(as_rows(batch.features).take(_FROM_STORE, 1)),
            profiles={column: torch.from_numpy(each) for column, each in batch.profiles.items()},
        )

    def __len__(self) -> int:
        return len(self.tried)

    def __getitem__(self, rows: Tensor) -> Self:
        """With only these edges."""
        return replace(
            self,
            integers=self.integers[:, rows],
            flags=self.flags[:, rows],
            tried=self.tried[rows],
            features=self.features[rows],
            profiles={column: each[rows] for column, each in self.profiles.items()},
        )

    def to(self, device: torch.device) -> Self:
        return replace(
            self,
            integers=self.integers.to(device),
            flags=self.flags.to(device),
            tried=self.tried.to(device),
            features=self.features.to(device),
            profiles={column: each.to(device) for column, each in self.profiles.items()},
        )

    @property
    def ends(self) -> Tensor:
        """[2, edges]: the keys of the sender and the receiver."""
        return self.integers[:2]

    @property
    def numbers(self) -> Tensor:
        """Each edge's number in the store's log. They rise in the order of arrival."""
        return self.integers[4]

    @property
    def rows(self) -> Tensor:
        """Each edge's row in the cut's batch."""
        return self.integers[5]

    def edges(self, arrival: int) -> Edges:
        """As the live graph holds them."""
        ids, ts_us, moved = *self.integers[2:4].unbind(), self.tried.masked_fill(self.flags[0], 0)
        step = (torch.full_like(ids, each) for each in (self.index, arrival))
        return Edges(ids, self.ends, ts_us, moved, *step)


def _retried(batch: Batch) -> NDArray[np.bool_]:
    """An edge that has left the log counts as no retry."""
    edges = batch.log.edges
    if not len(edges) or not edges[-1]["traffic"]["is_mixed"]:
        return np.zeros(len(batch), bool)
    return edges["retried"][batch.positions.clip(min=0)] & (batch.positions >= 0)
