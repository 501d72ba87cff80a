"""Small graphs, and the dense matrices that the papers' formulas are written in."""

import torch
from torch_geometric.data import Data

VIEWS = [[0, 1], [2, 3], [4, 5]]


def random_graph(nodes=120, edges=150, seed=0):
    """Sparse enough that three hops leave most of it out. The last node has no edge."""
    random = torch.Generator().manual_seed(seed)
    y = (torch.arange(nodes) % 4 == 0).long()
    x = torch.randn(nodes, 6, generator=random) + y.unsqueeze(1)
    edge_index = torch.randint(nodes - 1, (2, edges), generator=random)
    third = torch.arange(nodes) % 3
    return Data(x, edge_index, y=y, train_mask=third == 0, val_mask=third == 1)


def adjacency(data):
    """A, with nothing on its diagonal."""
    a = torch.zeros(len(data.x), len(data.x))
    a[*data.edge_index] = 1
    return a.maximum(a.T).fill_diagonal_(0)


def looped(data):
    """A + I."""
    return adjacency(data).fill_diagonal_(1)


def normalised(data):
    """Â."""
    scale = looped(data).sum(1).rsqrt()
    return scale[:, None] * looped(data) * scale


def gcn(data, x, layers):
    for depth, layer in enumerate(layers):
        x = layer(normalised(data) @ (x.relu() if depth else x))
    return x
