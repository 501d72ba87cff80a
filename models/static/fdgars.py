"""FdGars: Wang, Wen, Wu, Huang and Xiong, WWW 2019."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from eddywatch.models.static.base import SubgraphBatch, Views, setting
from eddywatch.models.static.layers import convolve, linears, weights_of
from eddywatch.models.static.supervised import Classifier, labels_of


@dataclass(eq=False, kw_only=True)
class FdGars(Classifier):
    """A two-layer GCN on behaviour features: softmax(Â ReLU(Â X W_0) W_1)."""

    name = "fdgars"

    steps: int = setting(200, 1, 1_000_000)
    learning_rate: float = setting(0.01, 0.0, 1.0)
    weight_decay: float = setting(0.0005, 0.0, 1.0)
    width: int = setting(64, 1, 4096)

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(width=16, balanced=True, seed=seed)

    @property
    def hops(self) -> int:
        return 1

    def logits(self, part: SubgraphBatch) -> Tensor:
        return convolve(part, weights_of(self.gcn))

    def loss(self, part: SubgraphBatch) -> Tensor:
        return self._cross_entropy(self.logits(part), labels_of(part))

    def _build(self) -> None:
        self.gcn = linears(self.features, self.width, 2)
