"""The graph at the end of one window: all that a model sees."""

from dataclasses import dataclass

from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features import ACCOUNT_FEATURES, EDGE_FEATURES
from eddywatch.stream.frames import Frames
from eddywatch.stream.graph import Graph
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Snapshot:
    """Nodes are the accounts with a live edge, in the order of their keys. It never changes."""

    index: int
    window_us: int
    elapsed: int
    """Windows since the snapshot before: 0 where stragglers have joined the same window."""

    watched: int
    """The windows that the graph has seen, this one included. A gap counts for ten at most."""

    account_memory: int
    """An account that was silent for no longer than this is still known."""

    keys: Tensor
    graph: Graph
    features: Tensor
    """X [nodes, `ACCOUNT_FEATURES`], unscaled."""

    frames: Frames

    live: Transactions
    """Every live transaction. The new ones, which are to be scored, come last and in time order."""

    edges: Edges
    """The same as tensors."""

    ends: Tensor
    """[2, live]: the sender's and the receiver's node."""

    touched: Tensor
    """The nodes that the new transactions have at either end."""

    new_ends: Tensor
    """[2, new]: each new transaction's ends, as positions in `touched`."""

    edge_features: Tensor
    """[new, `EDGE_FEATURES`], unscaled."""

    duplicates: int

    @property
    def first_new(self) -> int:
        """The position of the first new transaction among the live ones."""
        return len(self.edges) - len(self.edge_features)

    def feature(self, name: str) -> Tensor:
        """One column of X."""
        return self.features[:, ACCOUNT_FEATURES.index(name)]

    def edge_feature(self, name: str) -> Tensor:
        return self.edge_features[:, EDGE_FEATURES.index(name)]

    @property
    def transactions(self) -> Transactions:
        """The new transactions."""
        return Transactions(self.live.table.slice(self.first_new))
