"""Graph layers that compute only those rows of a subgraph which the next layer reads."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, linear

from eddywatch.models.dense import dense
from eddywatch.models.static.batch import SubgraphBatch
from eddywatch.stream.graph.adjacency import Graph

ENTRIES_AT_ONCE = 1 << 14


def linears(*widths: int) -> nn.ModuleList:
    """A linear layer from each width to the next."""
    return nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))


class Perceptron(nn.Module):
    """Two linear layers with a leaky ReLU between them."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self._layers = nn.Linear(inputs, width), nn.Linear(width, outputs)
        for name, layer in zip("02", self._layers, strict=True):  # as saved models name them
            self.add_module(name, layer)

    def forward(self, rows: Tensor, raw_of: SubgraphBatch | None = None) -> Tensor:
        """With `raw_of`, the rows are that batch's raw features."""
        first, second = self._layers
        hidden = dense(rows, raw_of.for_raw(first.weight) if raw_of else first.weight, first.bias)
        return dense(leaky_relu_(hidden, 0.2), second.weight, second.bias)


def convolve(part: SubgraphBatch, layers: Sequence[tuple[Tensor, Tensor]], hops: int = 0) -> Tensor:
    """A GCN, H ← Â ReLU(H) W + b with a (W, b) for each layer, for the nodes within `hops`.

    Its last layer is linear, and it reads `len(layers) - 1` hops farther out.
    """
    reach, (weight, bias) = hops + len(layers) - 1, layers[0]
    hidden = linear(part.raw_smoothed[: part.graph.within(reach)], part.for_raw(weight), bias)
    for depth, layer in enumerate(layers[1:], 1):
        hidden = dense(part.graph.propagate(hidden.relu_(), reach - depth), *layer)
    return hidden


def weights_of(layers: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """The (W, b) of each of some `linears`."""
    return [(each.weight, each.bias) for each in layers.children() if isinstance(each, nn.Linear)]


def neighbour_sum(graph: Graph, values: Tensor, hops: int = 0) -> Tensor:
    """The sum over the neighbours of each node within `hops`; a node with none gets its own.

    `values` are as `Graph.reach` gives them, here and in `each_entry`.
    """
    degrees = graph.degrees(hops)
    counted = values.new_ones(graph.entry_count(hops))
    counted.scatter_(0, graph.offsets[: len(degrees)], (degrees == 0).to(values.dtype))
    return graph.sum(values, hops, counted)


def neighbour_mean(graph: Graph, values: Tensor) -> Tensor:
    """The same as a mean, for the targets."""
    return neighbour_sum(graph, values).div_(graph.degrees().clamp(min=1).unsqueeze(1))


def each_entry(
    graph: Graph, values: Tensor, compare: Callable[[Tensor, Tensor], Tensor], hops: int = 0
) -> Tensor:
    """Compares the values at the two ends of each entry of A + I, in the rows within `hops`.

    It works in chunks that fit a CPU's cache, or in larger ones on a GPU and for gradients.
    """
    size = ENTRIES_AT_ONCE << 7 if values.is_cuda or values.requires_grad else ENTRIES_AT_ONCE
    rows, columns = graph.entries(hops)
    pieces = [
        compare(*(values.index_select(0, end[start : start + size]) for end in (rows, columns)))
        for start in range(0, max(len(rows), 1), size)
    ]
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]


def row_sums(graph: Graph, entries: Tensor, hops: int = 0) -> Tensor:
    """Sums a value given for each entry of A + I over each row within `hops`."""
    return entries.new_zeros(graph.within(hops)).scatter_add_(0, graph.entries(hops)[0], entries)
