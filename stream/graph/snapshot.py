"""The graph at the end of one window: all that a detector sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from eddywatch.stream.edges import SENDER, Edges
from eddywatch.stream.features import CONSTANT, EDGE_FEATURES, column
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.frames import Frames
from eddywatch.stream.transactions import Transactions

Visitor: TypeAlias = Callable[[Tensor], Sequence[Tensor]]
"""From live positions to any number of rows for each: first the index of the position that each
row is for, in order, and then any columns."""


@dataclass(frozen=True)
class Snapshot:
    """The live graph at the end of one window. It never changes.

    Its nodes are the accounts with a live edge, in the order of their keys. A *position* counts
    the live transactions, and a *row* counts the new ones, which are those to be scored.

    A snapshot may hold only some accounts, each with all of its transactions. Their other
    counterparties are numbered after them, and have only `keys` and `features`. Code gives the
    same result either way if it reaches past an account's own transactions only through `graph`
    and the methods below, and calls those whether or not it has any rows.
    """

    index: int
    window_us: int
    elapsed: int
    """Windows since the snapshot before: 0 where stragglers have joined the same window."""

    watched: int
    """The windows that the graph has seen, this one included. A gap counts for ten at most."""

    account_memory: int
    """An account that was silent for no longer than this is still known."""

    keys: Tensor
    """[nodes]: each account's."""

    graph: Graph
    features: Tensor
    """X [nodes, `ACCOUNT_FEATURES`], unscaled."""

    ages: Tensor
    """[graph.nodes]: the windows since each account was first seen."""

    frames: Frames
    live: Transactions
    """Every live transaction. Those that have just come are last and in time order."""

    edges: Edges
    """The same as tensors."""

    ends: Tensor
    """[2, live]: the sender's and the receiver's node."""

    first_new: int
    """The position of the first that has just come."""

    new: Tensor
    """The position of each row."""

    touched: Tensor
    """The nodes at either end of the transactions that have just come."""

    new_ends: Tensor
    """[2, new]: each row's ends, as places in `for_ends` of the touched accounts."""

    edge_features: Tensor
    """[new, `EDGE_FEATURES`], unscaled."""

    arrived: int
    """The number of new transactions in the whole graph."""

    duplicates: int
    payment_memory_shortfall: int
    """For want of capacity, the new payments will be forgotten this many windows too soon."""

    @property
    def transactions(self) -> Transactions:
        """The new transactions."""
        latest = Transactions(self.live.table.slice(self.first_new))
        if len(latest) == len(self.new):
            return latest
        return latest.take(self.new.cpu().numpy() - self.first_new)

    def feature(self, name: str) -> Tensor:
        """[nodes]: one column of X. Counts, amounts and ages are log(1 + x)."""
        return self.features[:, column(name)]

    def edge_feature(self, name: str) -> Tensor:
        """[new]: one column of `edge_features`."""
        return self.edge_features[:, column(name, EDGE_FEATURES)]

    def features_at_ends(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """X [2, rows, features] for the senders and the receivers of these rows."""
        return self.features[self.ends[:, self.new[rows]]]

    def neighbour_means(self, nodes: Tensor) -> Tensor:
        """[nodes, features]: the mean X over each account and its neighbours, weighted by Â."""
        smoothed = self.frames.newest[nodes]
        return smoothed / smoothed[:, column(CONSTANT), None]

    # Over the whole graph.

    def total(self, values: Tensor) -> Tensor:
        """From sums over this snapshot's accounts or rows, to the sums over the whole graph's."""
        return values

    def count(self, number: int) -> int:
        """`total`, for one number."""
        return number

    def maximum(self, values: Tensor) -> Tensor:
        """From maxima over this snapshot, to those over the whole graph."""
        return values

    def held(self, role: int, chosen: Tensor) -> Tensor:
        """Of a mask over the positions, those whose account in this role is in `graph.nodes`."""
        return chosen

    def once_each(self, values: Tensor) -> Tensor:
        """Of values [..., live], those that enter a `total` that counts each transaction once."""
        return values

    # From accounts to the transactions at them.

    def for_ends(self, values: Tensor) -> Tensor:
        """From values [touched, ...], to those that `new_ends` index."""
        return values

    def totals_at_ends(self, values: Tensor) -> Tensor:
        """For values [2, new], each end's sum of them over all its account's new transactions."""
        totals = values.new_zeros(len(self.touched))
        return totals.index_add_(0, self.new_ends.flatten(), values.flatten()).take(self.new_ends)

    # From a transaction to the others at its accounts.

    def refs(self, positions: Tensor, role: int = SENDER) -> Tensor:
        """References that lead to these transactions, at their account in this role, from
        anywhere in the whole graph. -1 stays -1."""
        return positions

    def resolve(self, refs: Tensor) -> tuple[Tensor, Tensor]:
        """The indexes of the references that lead into this snapshot, and their positions."""
        return torch.arange(len(refs), device=refs.device), refs

    def visit(self, refs: Tensor, visitor: Visitor) -> Sequence[Tensor]:
        """Goes to the account that each reference leads to, where all its transactions are held.

        Args:
            refs: [n], from `refs`. None may be -1.
            visitor: It runs on the worker that holds the account, and gets the transactions'
                positions there. So it must read only those and the snapshot, and give back
                references and keys, never positions or nodes.

        Returns:
            The visitor's columns. The first says which of `refs` each row is for.
        """
        return visitor(refs)

    def look_up(self, refs: Tensor, row_of: Callable[[Tensor], Tensor]) -> Tensor:
        """`visit`, where there is exactly one row for each."""
        return self.visit(refs, lambda at: (torch.arange(len(at)).to(at), row_of(at)))[1]

    def at_senders(self, positions: Tensor, *columns: Tensor) -> Sequence[Tensor]:
        """Takes rows about transactions that were found at either of their accounts. Gives all such
        rows whose sender is held, with their positions first."""
        return positions, *columns
