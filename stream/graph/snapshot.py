"""The graph at the end of one window: all that a model sees."""

from dataclasses import dataclass

from torch import Tensor

from eddywatch.stream.border import Border
from eddywatch.stream.edges import Edges
from eddywatch.stream.features import ACCOUNT_FEATURES, EDGE_FEATURES
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.frames import Frames
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Snapshot:
    """Nodes are the accounts with a live edge, in the order of their keys. It never changes.

    One of several workers sees its own accounts and their transactions. Their counterparties
    elsewhere are numbered after them, and have only `keys` and `features`.
    """

    index: int
    window_us: int
    elapsed: int
    """Windows since the snapshot before: 0 where stragglers have joined the same window."""

    watched: int
    """The windows that the graph has seen, this one included. A gap counts for ten at most."""

    account_memory: int
    """An account that was silent for no longer than this is still known."""

    border: Border
    keys: Tensor
    graph: Graph
    features: Tensor
    """X [nodes, `ACCOUNT_FEATURES`], unscaled."""

    ages: Tensor
    """[own nodes]: the windows since each account was first seen."""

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
    """The positions of those to be scored: all from `first_new` on that are at home here."""

    touched: Tensor
    """The nodes at either end of the transactions that have just come."""

    new_ends: Tensor
    """[2, new]: each new transaction's ends, as positions in `border.at_ends(touched)`."""

    edge_features: Tensor
    """[new, `EDGE_FEATURES`], unscaled."""

    arrived: int
    """The new transactions of all workers."""

    duplicates: int
    payment_memory_shortfall: int
    """For want of capacity, the new payments will be forgotten this many windows too soon."""

    def feature(self, name: str) -> Tensor:
        """One column of X."""
        return self.features[:, ACCOUNT_FEATURES.index(name)]

    def features_at_ends(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """X [2, rows, features] for the senders and the receivers of these new transactions."""
        return self.features[self.ends[:, self.new[rows]]]

    def edge_feature(self, name: str) -> Tensor:
        return self.edge_features[:, EDGE_FEATURES.index(name)]

    @property
    def transactions(self) -> Transactions:
        """The new transactions."""
        latest = Transactions(self.live.table.slice(self.first_new))
        if len(latest) == len(self.new):
            return latest
        return latest.take(self.new.cpu().numpy() - self.first_new)
