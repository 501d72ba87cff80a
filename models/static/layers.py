"""Graph layers that compute only those rows of a subgraph which the next layer reads."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from eddywatch.models.static.batch import SubgraphBatch
from eddywatch.stream.graph.adjacency import Graph

ENTRIES_AT_ONCE = 1 << 14


def linears(*widths: int) -> nn.ModuleList:
    """A linear layer from each width to the next."""
    return nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))


def perceptron(*widths: int) -> nn.Sequential:
    """Linear layers with a leaky ReLU between each two."""
    layers = [each for layer in linears(*widths) for each in (layer, nn.LeakyReLU(0.2, True))]
    return nn.Sequential(*layers[:-1])


def convolve(part: SubgraphBatch, layers: Sequence[tuple[Tensor, Tensor]], hops: int = 0) -> Tensor:
    """A GCN, H ← Â ReLU(H) W + b with a (W, b) for each layer, for the nodes within `hops`.

    Its last layer is linear, and it reads `len(layers) - 1` hops farther out.
    """
    reach = hops + len(layers) - 1
    hidden = linear(part.smoothed[: part.graph.within(reach)], *layers[0])
    for depth, layer in enumerate(layers[1:], 1):
        hidden = linear(part.graph.propagate(hidden.relu_(), reach - depth), *layer)
    return hidden


def weights_of(layers: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Each linear layer's (W, b)."""
    return [(each.weight, each.bias) for each in layers.modules() if isinstance(each, nn.Linear)]


def neighbour_mean(graph: Graph, values: Tensor, hops: int = 0) -> Tensor:
    """The mean over the neighbours of each node within `hops`; a node with none gets its own.

    `values` are as `Graph.reach` gives them, here and in `each_entry`.
    """
    degrees = graph.degrees(hops)
    counted = torch.ones(int(graph.offsets[len(degrees)]), device=values.device)
    counted[graph.offsets[: len(degrees)]] = (degrees == 0).float()
    return graph.sum(values, hops, counted).div_(degrees.clamp(min=1).unsqueeze(1))


def whole_degrees(graph: Graph, hops: int = 0) -> Tensor:
    """Degrees in the whole graph, even where a part has only a sample of the neighbours."""
    own_weights = graph.weights.index_select(0, graph.offsets[: graph.within(hops)])
    return own_weights.reciprocal_().round_().sub_(1)


def each_entry(
    graph: Graph, values: Tensor, compare: Callable[[Tensor, Tensor], Tensor], hops: int = 0
) -> Tensor:
    """Compares the values at the two ends of each entry of A + I, in the rows within `hops`.

    It works in chunks that fit a CPU's cache, or in larger ones on a GPU and for gradients.
    """
    size = ENTRIES_AT_ONCE << 7 if values.is_cuda or values.requires_grad else ENTRIES_AT_ONCE
    rows, columns = graph.entries(hops)
    pieces = zip(rows.split(size), columns.split(size), strict=True)
    return torch.cat([compare(*(values.index_select(0, end) for end in ends)) for ends in pieces])


def row_sums(graph: Graph, entries: Tensor) -> Tensor:
    """Sums a value given for each entry of A + I over each target's row."""
    offsets = graph.offsets[: graph.within(0) + 1]
    return torch.segment_reduce(entries, "sum", offsets=offsets, unsafe=True)
