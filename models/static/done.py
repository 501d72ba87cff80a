"""DONE: Bandyopadhyay, Lokesh, Vivek and Murty, WSDM 2020."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.dense import squared_distances
from eddywatch.models.static.base import Detector, Samples, SubgraphBatch, Views, setting
from eddywatch.models.static.layers import Perceptron, each_entry, neighbour_sum, row_sums
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.keys import mix

TINY = 1e-9


@dataclass(eq=False, kw_only=True)
class Done(Detector):
    """DONE, two autoencoders: one for a node's structure row t, and one for its features x.

    From "Outlier Resistant Unsupervised Deep Architectures for Attributed Network Embedding"
    (Bandyopadhyay, Lokesh, Vivek and Murty, 2020). With the codes s and a, a node has three errors:

        structural = ‖t - t'‖² + the mean over neighbours j of ‖s - s_j‖²
        attribute = ‖x - x'‖² + the mean over neighbours j of ‖a - a_j‖²
        community = ‖s - a‖²

    The loss weights each by log(1 / o), where o is the node's share of that error, so that outliers
    count the least. The score is the mean of the three, each divided by its training mean.

    The paper's t has a column for each node. Here each node's key is hashed to a bucket and a sign.

    Args:
        width: The width of the autoencoders' hidden layers.
        code: The width of s and of a.
        buckets: The width of t.
        walk: The number of steps of the random walk that gives t.
        restart: The walk's chance of going back to the node before each step.
        seed, steps, learning_rate, weight_decay: As in `Detector`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import Done
        >>> _ = torch.manual_seed(0)
        >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
        >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
        >>> done = Done(width=8, steps=20).fit(data)
        >>> data.x[7] += 20
        >>> int(done.score(data).argmax())
        7
        >>> done.errors(done.read(data)).shape
        torch.Size([60, 3])
    """

    name = "done"

    width: int = setting(64, 1, 4096)
    code: int = setting(8, 1, 4096)
    buckets: int = setting(128, 1, 4096)
    walk: int = setting(2, 1, 8)
    restart: float = setting(0.5, 0.0, 1.0)

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, buckets=16, walk=1, steps=120, learning_rate=0.01, seed=seed)

    @property
    def hops(self) -> int:
        return self.walk + 1

    def forward(self, part: SubgraphBatch) -> Tensor:
        return self.errors(part).mean(1)

    def errors(self, part: SubgraphBatch) -> Tensor:
        """Splits the score into its three errors, to show why a node is anomalous.

        Args:
            part: A whole graph from `read`, or a subgraph.

        Returns:
            [targets, 3]. The structural, attribute and community errors, each divided by its
            training mean.
        """
        return self._raw_errors(part) / self.usual_errors

    def loss(self, part: SubgraphBatch) -> Tensor:
        errors = self._raw_errors(part)
        floored = errors.detach() + TINY
        outlierness = floored / floored.sum(0)
        return (-outlierness.log() * errors).mean()

    def structure_rows(self, part: SubgraphBatch) -> Tensor:
        """The rows t of the targets and their neighbours: a walk's hashed visits, times degree."""
        graph = part.graph
        keys = graph.reach(part.keys[: graph.within(self.hops)], self.walk)
        slots = (mix(keys, keys) >> 32) % (2 * self.buckets)
        visits, rows = self.signs.index_select(0, slots), []
        for hops in range(self.walk, 0, -1):
            sums, degrees = neighbour_sum(graph, visits, hops), graph.degrees(hops).clamp(min=1)
            share = (1 - self.restart) ** (self.walk - hops) * (self.restart if hops > 1 else 1)
            factors = share * part.whole_degrees / degrees[: graph.within(1)]
            rows.append(sums[: len(factors)] * factors.unsqueeze(1))
            if hops > 1:
                visits = graph.reach(sums / degrees.unsqueeze(1), hops - 1)
        return sum(rows[1:], rows[0])

    def _build(self) -> None:
        self.structure = Autoencoder(self.buckets, self.width, self.code)
        self.attributes = Autoencoder(self.features, self.width, self.code)
        one_hot = torch.eye(self.buckets)
        self.signs = nn.Buffer(torch.cat([one_hot, -one_hot]))
        self.usual_errors: Tensor = nn.Buffer(torch.ones(3))

    def _settle(self, samples: Samples) -> None:
        errors = torch.cat([self._raw_errors(part) for part in samples])
        self.usual_errors = errors.mean(0).clamp(min=TINY)

    def _raw_errors(self, part: SubgraphBatch) -> Tensor:
        graph, t = part.graph, self.structure_rows(part)
        s, a = self.structure.encode(t), self.attributes.encode(part.raw[: len(t)], part)
        structural = self.structure.errors(graph, s, t[: part.targets])
        attribute = self.attributes.errors(graph, a, part.own())
        community = squared_distances(s[: part.targets], a[: part.targets])
        return torch.stack([structural, attribute, community]).T


class Autoencoder(nn.Module):
    """An MLP autoencoder whose error also counts the distance to the neighbours' codes."""

    def __init__(self, inputs: int, width: int, code: int) -> None:
        super().__init__()
        self.encode = Perceptron(inputs, width, code)
        self.decode = Perceptron(code, width, inputs)

    def errors(self, graph: Graph, codes: Tensor, rows: Tensor) -> Tensor:
        """The targets' errors, from their rows, and from their codes and their neighbours'."""
        lost = squared_distances(rows, self.decode(codes[: len(rows)]))
        gaps = row_sums(graph, each_entry(graph, graph.reach(codes), squared_distances))
        return lost + gaps / graph.degrees().clamp(min=1)
