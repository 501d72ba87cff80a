"""CS-GNN: Hu et al., IEEE Transactions on Computational Social Systems, 2023."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from eddywatch.models.static.base import Samples, SubgraphBatch, Views, setting
from eddywatch.models.static.checks import UNKNOWN
from eddywatch.models.static.layers import linears, row_sums
from eddywatch.models.static.sampling import NeighbourSampler
from eddywatch.models.static.supervised import Classifier, Predictions, labels_of

LEAST_COST = 1e-3


@dataclass(eq=False, kw_only=True)
class CSGNN(Classifier):
    """GraphSAGE over each node's most similar neighbours, with learned costs for a rare class.

    The loss is the cross-entropy of softmax(z + log C[y]), plus that of the similarity's own
    guess. The costs C stay out of the scores: choosing their row takes the true label.
    """

    name = "csgnn"

    learning_rate: float = setting(0.01, 0.0, 1.0)
    weight_decay: float = setting(0.001, 0.0, 1.0)
    width: int = setting(256, 1, 4096)
    layers: int = setting(3, 1, 8)
    similarity_weight: float = setting(2.0, 0.0, 1e3)
    beta: float = setting(1000.0, 0.0, 1e6)
    cost_rate: float = setting(0.001, 0.0, 0.5)
    """The step of the costs' descent, taken once a pass."""

    sampling: bool = True
    """If not, every neighbour is kept."""

    cost_sensitive: bool = True
    """If not, the loss is a plain cross-entropy."""

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, layers=1, steps=160, seed=seed)

    @property
    def hops(self) -> int:
        return self.layers

    def logits(self, part: SubgraphBatch) -> Tensor:
        graph, hidden = self.sampler(part, self.hops - 1), part.own(self.hops)
        for depth, (own, theirs) in enumerate(zip(self.own, self.theirs, strict=True), 1):
            mean = graph.propagate(hidden, self.hops - depth)
            hidden = (own(hidden[: len(mean)]) + theirs(mean)).relu_()
        return self.head(hidden)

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
        """Over the edges of the nodes that have a training label."""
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
