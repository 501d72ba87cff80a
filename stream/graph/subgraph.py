"""The part of a snapshot that some alerts tell of, gathered in one place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from eddywatch.stream.edges import SENDER, Edges
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.tensors import contains, which
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Subgraph:
    """Some accounts and transactions of a snapshot, on the CPU and in the live graph's order."""

    index: int
    window_us: int
    watched: int
    account_memory: int
    """These four are the snapshot's."""

    lacks_amounts: bool
    """Whether any live transaction has none."""

    live: Transactions
    edges: Edges
    refs: Tensor
    features: dict[int, list[float]]
    """X by key, for the accounts of the transactions that were asked for."""

    ages: dict[int, int]
    """Windows since each was first seen, by key, for the accounts that were asked for."""

    @classmethod
    def of(cls, snapshot: Snapshot, refs: Sequence[int], accounts: Sequence[int]) -> Self:
        """The transactions with these references, and all those of these accounts."""
        keys = snapshot.keys
        _, named = snapshot.resolve(keys.new_tensor(refs))
        is_named = contains(keys.new_tensor(sorted(accounts)), keys)
        is_wanted, own = is_named.take(snapshot.ends).any(0), which(is_named[: len(snapshot.ages)])
        chosen = which(snapshot.held(SENDER, is_wanted.index_fill_(0, named, True)))
        nodes = snapshot.ends[:, named].flatten()
        return cls(
            snapshot.index,
            snapshot.window_us,
            snapshot.watched,
            snapshot.account_memory,
            bool(snapshot.edges.amount.isnan().any()),
            snapshot.live.take(chosen.cpu().numpy()),
            snapshot.edges[chosen].cpu(),
            snapshot.refs(chosen).cpu(),
            dict(zip(keys[nodes].tolist(), snapshot.features[nodes].tolist(), strict=True)),
            dict(zip(keys[own].tolist(), snapshot.ages[own].tolist(), strict=True)),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        edges = Edges.concat([part.edges for part in parts])
        order = edges.in_live_order()
        return replace(
            parts[0],
            lacks_amounts=any(part.lacks_amounts for part in parts),
            live=Transactions.concat([part.live for part in parts]).take(order.numpy()),
            edges=edges[order],
            refs=torch.cat([part.refs for part in parts])[order],
            features={key: row for part in parts for key, row in part.features.items()},
            ages={key: age for part in parts for key, age in part.ages.items()},
        )

    def positions(self, refs: Sequence[int]) -> list[int]:
        ordered, order = self._by_ref
        return order[torch.searchsorted(ordered, torch.tensor(refs))].tolist()

    def legs(self, key: int, role: int) -> Tensor:
        """The positions of an account's transactions as sender or as receiver, in order."""
        ordered, order = (each[role] for each in self._by_account)
        first, last = (ordered.numpy().searchsorted(key, side) for side in ("left", "right"))
        return order[first:last]

    @cached_property
    def memo(self) -> dict[object, Any]:
        """See `evidence.remembered`."""
        return {}

    @cached_property
    def _by_ref(self) -> tuple[Tensor, Tensor]:
        return self.refs.sort()

    @cached_property
    def _by_account(self) -> tuple[Tensor, Tensor]:
        return self.edges.ends.sort(stable=True)
