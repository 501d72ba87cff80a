"""DynGCN as it is usually written: all ten snapshots again, over every account, with PyG."""

from collections import deque

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import spmm, to_torch_csr_tensor, to_undirected

from eddywatch.models.dyngcn import DynGCN
from eddywatch.models.dyngcn.tcn import DILATIONS
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import EDGE_LIFETIME

_CHUNK = 1 << 20  # accounts at a time through the TCN, or the large size would not fit on a GPU


class PlainDynGCN:
    """Has the same weights and gives the same scores. Keeping its snapshots is not timed."""

    def __init__(self, network: DynGCN, keys: Tensor) -> None:
        """`keys` are all the accounts that there will ever be, in order."""
        self._network, self._keys = network, keys
        self._snapshots: deque[tuple[Tensor, Tensor]] = deque(maxlen=EDGE_LIFETIME)
        self._first = deque([network.first.start()], maxlen=EDGE_LIFETIME)

    def take(self, snapshot: Snapshot) -> None:
        nodes, count = torch.searchsorted(self._keys, snapshot.keys), len(self._keys)
        x = snapshot.features.new_zeros(count, snapshot.features.shape[1])
        scale = self._network.account_scaling.matrix(self._network.architecture.inputs)
        x[nodes] = snapshot.features @ scale
        edges = gcn_norm(to_undirected(nodes[snapshot.ends], num_nodes=count), None, count)
        self._snapshots.append((to_torch_csr_tensor(*edges, size=count), x))
        self._touched, self._ends = (
            nodes[snapshot.touched],
            nodes[snapshot.ends[:, snapshot.new]],
        )
        self._graph = snapshot.graph
        self._edge_features = self._network.edge_scaling(snapshot.edge_features)
        self._first.append(self._network.first(self._first[-1], snapshot.graph, x[self._touched]))

    def step(self, second: Tensor) -> Tensor:
        """The newest transactions' log-odds, given the second GRU's state before this window."""
        network, (adjacency, x) = self._network, self._snapshots[-1]
        smoothed = [spmm(each, features) for each, features in self._snapshots]
        weights = [network.first.weights(state) for state in self._first]
        temporal = torch.cat(
            [
                self._convolve(
                    [each[at : at + _CHUNK] @ w for each, w in zip(smoothed, weights, strict=True)]
                )
                for at in range(0, len(x), _CHUNK)
            ]
        )
        second = network.second(second, self._graph, temporal[self._touched])
        embedding = (spmm(adjacency, temporal) @ network.second.weights(second)).relu()
        accounts = embedding[self._touched], temporal[self._touched], x[self._touched]
        ends = torch.searchsorted(self._touched, self._ends)
        return network.head(network.head.hidden(accounts, ends, self._edge_features))

    def _convolve(self, steps: list[Tensor]) -> Tensor:
        tcn = self._network.tcn
        hidden = torch.stack(steps).relu_()[None].permute(0, 3, 1, 2)  # channels last: the quickest
        for dilation, kernel, bias in zip(DILATIONS, tcn.kernels, tcn.biases, strict=True):
            padded, kernel = (
                pad(hidden, (0, 0, dilation, 0)),
                kernel[:, :, None].permute(0, 3, 1, 2),
            )
            hidden = conv2d(padded, kernel, bias, dilation=(dilation, 1)).relu_().add_(hidden)
        return hidden[0, :, -1].T.clone()
