"""A graph convolution's weights, evolved by a GRU."""

import torch
from torch import Tensor, nn

from eddywatch.stream.graph.adjacency import Graph


class EvolvingWeights(nn.Module):
    """A layer's weights, W_t = GRU(Q_t, W_(t-1)) with Q = softmax_nodes(H P)ᵀ H.

    The GRU takes a step for each output column.
    Its state [outputs, inputs] is passed in and out, never kept. When `anchored`, it holds
    Wᵀ - W_0ᵀ and not Wᵀ: the weights then stay within 1 of W_0 however long a service runs, and
    W_0 learns from every window where otherwise it would learn from the first few.
    """

    def __init__(self, inputs: int, outputs: int, *, anchored: bool) -> None:
        super().__init__()
        self.anchored = anchored
        self.initial = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs)))
        self.attention = nn.Linear(inputs, outputs, bias=False)
        self.gru = nn.GRUCell(inputs, inputs)
        with torch.no_grad():
            self.gru.bias_ih[inputs : 2 * inputs] = 3  # the update gate starts nearly shut
            for parameter in self.gru.parameters():
                parameter[2 * inputs :] *= 0.1 if anchored else 1

    def start(self) -> Tensor:
        return torch.zeros_like(self.initial) if self.anchored else self.initial

    def forward(self, state: Tensor, graph: Graph, rows: Tensor) -> Tensor:
        """The next state, from the layer's input H [targets, inputs]."""
        summary = graph.attend(self.attention.weight @ rows.T, rows)
        return self.gru(summary, state)

    def weights(self, state: Tensor) -> Tensor:
        """W [..., inputs, outputs] from states [..., outputs, inputs]."""
        return (state + self.initial if self.anchored else state).mT
