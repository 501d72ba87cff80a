"""The graph at the end of one window: all that a detector of the window pass sees."""

from dataclasses import dataclass

from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features import CONSTANT, EDGE_FEATURES, column
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.frames import Frames
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.transactions import Transactions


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

    keys: Tensor
    """[nodes]: each account's."""

    graph: Graph
    features: Tensor
    """X [nodes, `ACCOUNT_FEATURES`], unscaled."""

    frames: Frames
    edges: Edges
    """The live transactions. Those that have just come are last and in time order."""

    ends: Tensor
    """[2, live]: the sender's and the receiver's node."""

    new: Tensor
    """The position of each row."""

    window_rows: Tensor
    """Each row's place among all the window's transactions, of which a worker has only some."""

    touched: Tensor
    """The nodes at either end of the transactions that have just come."""

    new_ends: Tensor
    """[2, new]: each row's ends, as places in `for_ends` of the touched accounts."""

    edge_features: Tensor
    """[new, `EDGE_FEATURES`], unscaled."""

    profiles: dict[str, Tensor]
    """[new, features] for each attribute and entity, as in `Batch.profiles`."""

    arrived: int
    live: int
    """These two are the numbers of new transactions, and of live ones, in the whole graph."""

    batch: Batch | None
    """The new transactions as the store has them. It is for training: workers have none."""

    @property
    def transactions(self) -> Transactions:
        """The new transactions, of `batch`."""
        assert self.batch is not None
        return self.batch.transactions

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
        return smoothed / smoothed[..., column(CONSTANT), None]

    def neighbour_means_at_ends(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """[2, rows, features]: the same for the senders and the receivers of these rows."""
        return self.neighbour_means(self.ends[:, self.new[rows]])

    # Over the whole graph.

    def total(self, values: Tensor) -> Tensor:
        """From sums over this snapshot's accounts or rows, to the sums over the whole graph's."""
        return values

    def count(self, number: int) -> int:
        """`total`, for one number."""
        return number

    def joined(self, values: Tensor) -> Tensor:
        """From values [..., new], to those for all the window's transactions."""
        return values

    # From accounts to the transactions at them.

    def for_ends(self, values: Tensor) -> Tensor:
        """From values [touched, ...], to those that `new_ends` index."""
        return values

    def totals_at_ends(self, values: Tensor) -> Tensor:
        """For values [2, new], each end's sum of them over all its account's new transactions."""
        totals = values.new_zeros(len(self.touched))
        return totals.index_add_(0, self.new_ends.flatten(), values.flatten()).take(self.new_ends)
