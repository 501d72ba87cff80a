"""The edge classifier."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, rms_norm


class Head(nn.Module):
    """An MLP on each end's two embeddings and own features, and on the transaction's features."""

    def __init__(
        self, width: int, units: int, features: int, edge_features: int, dropout: float
    ) -> None:
        super().__init__()
        self.dropout, self._parts = dropout, [width, width, features] * 2 + [edge_features]
        self.first = nn.Linear(sum(self._parts), units)
        self.second = nn.Linear(units, 1)

    def hidden(self, accounts: Sequence[Tensor], ends: Tensor, edges: Tensor) -> Tensor:
        """The first layer's sums, from Z, T and X at the accounts that `ends` index."""
        *embeddings, own = accounts
        # A hub's embeddings are large whatever it is doing, so they are damped.
        rows = torch.cat([*(rms_norm(each, each.shape[1:], eps=1) for each in embeddings), own], 1)
        both = rows.index_select(0, ends.T.flatten()).view(len(edges), 2 * rows.shape[1])
        of_ends, of_edge = self.first.weight.T.split([both.shape[1], edges.shape[1]])
        return torch.addmm(self.first.bias, edges, of_edge).addmm_(both, of_ends)

    def forward(self, hidden: Tensor) -> Tensor:
        """Log-odds."""
        return self.second(dropout(hidden.relu(), self.dropout, self.training)).squeeze(-1)

    def occlusion(self, hidden: Tensor, features: Tensor) -> Tensor:
        """How far the log-odds fall when each feature in turn is set to zero, which is its mean.

        `features` are the sender's, the receiver's and the transaction's, side by side.
        """
        _, _, of_sender, _, _, of_receiver, of_edge = self.first.weight.T.split(self._parts)
        weight = torch.cat([of_sender, of_receiver, of_edge])
        without = torch.addcmul(hidden[:, None], features[:, :, None], weight, value=-1).relu_()
        return self(hidden)[:, None] - self.second(without).squeeze(-1)


class LinearHead(nn.Linear):
    """The paper's head: one linear layer on [z_u ; z_v]."""

    def __init__(self, width: int) -> None:
        super().__init__(2 * width, 1)

    def hidden(self, accounts: Sequence[Tensor], ends: Tensor, edges: Tensor) -> Tensor:
        return torch.cat([accounts[0].index_select(0, end) for end in ends], 1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).squeeze(-1)
