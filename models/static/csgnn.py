"""CS-GNN: Hu et al., IEEE Transactions on Computational Social Systems, 2023."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.dense import dense
from eddywatch.models.static.base import Samples, SubgraphBatch, Views, setting
from eddywatch.models.static.checks import UNKNOWN
from eddywatch.models.static.layers import linears, row_sums, weights_of
from eddywatch.models.static.sampling import NeighbourSampler
from eddywatch.models.static.supervised import Classifier, Predictions, labels_of

LEAST_COST = 1e-3


@dataclass(eq=False, kw_only=True)
class CSGNN(Classifier):
    """CS-GNN: GraphSAGE over each node's most similar neighbours, with learned class costs.

    From "Cost-Sensitive GNN-Based Imbalanced Learning for Mobile Social Network Fraud Detection"
    (Hu et al., 2023). With the logits z, the costs C [2, 2], and h = tanh(W x), by which
    `NeighbourSampler` measures similarity:

        loss = cross_entropy(z + log C[y], y) + similarity_weight cross_entropy(h, y)
        score = z_anomalous - z_normal

    The costs are not applied to the scores, since choosing their row takes the true label.

    Args:
        width: The width of each layer.
        layers: The number of GraphSAGE layers.
        similarity_weight: The weight of the loss on h.
        beta: The scale of the target that the costs move towards. See `cost_target`.
        cost_rate: The costs' learning rate. They take one step in each epoch.
        sampling: If false, every neighbour is kept.
        cost_sensitive: If false, all the costs are 1.
        balanced: Whether the two classes weigh the same in the loss, however rare one is.
        seed, steps, learning_rate, weight_decay: As in `Detector`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import CSGNN
        >>> _ = torch.manual_seed(0)
        >>> nodes = torch.arange(60)
        >>> y = (nodes < 10).long()  # the first ten nodes of a ring are fraud
        >>> x = torch.randn(60, 4) + 6 * y[:, None]
        >>> data = Data(x=x, edge_index=torch.stack([nodes, nodes.roll(1)]), y=y)
        >>> scores = CSGNN(width=16, layers=1, steps=40).fit(data).score(data)
        >>> sorted(scores.topk(10).indices.tolist())
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    """

    name = "csgnn"

    learning_rate: float = setting(0.01, 0.0, 1.0)
    weight_decay: float = setting(0.001, 0.0, 1.0)
    width: int = setting(256, 1, 4096)
    layers: int = setting(3, 1, 8)
    similarity_weight: float = setting(2.0, 0.0, 1e3)
    beta: float = setting(1000.0, 0.0, 1e6)
    cost_rate: float = setting(0.001, 0.0, 0.5)
    sampling: bool = True
    cost_sensitive: bool = True

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, layers=1, steps=160, seed=seed)

    @property
    def hops(self) -> int:
        return self.layers

    def logits(self, part: SubgraphBatch) -> Tensor:
        graph, hidden, weights = part.graph, part.raw, self.sampler(part, self.hops - 1)
        layers = zip(weights_of(self.own), weights_of(self.theirs), strict=True)
        for depth, ((own, own_bias), (theirs, their_bias)) in enumerate(layers, 1):
            if depth == 1:
                own, theirs = part.for_raw(own), part.for_raw(theirs)
            hops = self.hops - depth
            kept = weights[: graph.entry_count(hops)]
            mean = graph.propagate(hidden[: graph.within(hops + 1)], hops, kept)
            hidden = dense(hidden[: len(mean)], own, own_bias + their_bias)
            hidden = hidden.addmm_(mean, theirs.T).relu_()
        return dense(hidden, self.head.weight, self.head.bias)

    def loss(self, part: SubgraphBatch) -> Tensor:
        y, guess = labels_of(part), self.sampler.transform(part.own()).tanh()
        with_costs = self.logits(part) + self.costs.log()[y.clamp(min=0)]
        similarity = self.similarity_weight * self._cross_entropy(guess, y)
        return self._cross_entropy(with_costs, y) + similarity

    def _build(self) -> None:
        widths = self.features, *[self.width] * self.layers
        self.own, self.theirs = linears(*widths), linears(*widths)
        self.head = nn.Linear(self.width, 2)
        self.sampler = NeighbourSampler(self.features, share=0.5 if self.sampling else 1.0)
        self.costs: Tensor = nn.Buffer(torch.ones(2, 2))

    def _prepare(self, samples: Samples) -> None:
        super()._prepare(samples)
        if self.cost_sensitive:
            self.costs = (self._class_sizes / self._class_sizes.unsqueeze(1)).log1p()

    def _review(self, samples: Samples) -> None:
        predictions = self._predict(samples)
        if self._validates:
            self._keep_if_best(predictions)
        if self.cost_sensitive:
            target = self.beta * cost_target(predictions, self._class_sizes)
            self.costs.lerp_(target, 2 * self.cost_rate).clamp_(min=LEAST_COST)
        if self.sampling and not self.sampler.settled:
            self.sampler.reinforce(self._mean_similarity(samples))

    def _mean_similarity(self, samples: Samples) -> float:
        """The mean similarity over the edges of the nodes that have a training label."""
        distance = edges = 0.0
        for part in samples:
            trains = labels_of(part) != UNKNOWN
            distance += float(row_sums(part.graph, self.sampler.distances(part))[trains].sum())
            edges += float(part.graph.degrees()[trains].sum())
        return 1 - distance / max(edges, 1)


def cost_target(predictions: Predictions, class_sizes: Tensor) -> Tensor:
    """H ⊙ S ⊙ R: the larger class's share, the scatter of the logits, and the confusion."""
    logits, y = predictions
    shares = class_sizes / class_sizes.sum()
    classes = [logits[y == label] for label in (0, 1)]
    variances = torch.stack([each.var(0, correction=0).sum() for each in classes])
    gap = (classes[0].mean(0) - classes[1].mean(0)).norm().clamp(min=1e-3)
    scatter = variances.unsqueeze(1) / gap.repeat(2, 2).fill_diagonal_(1)
    confusion = (2 * y + logits.argmax(1)).bincount(minlength=4).view(2, 2) / len(y)
    return shares.maximum(shares.unsqueeze(1)) * scatter * confusion
