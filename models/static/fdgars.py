"""FdGars: Wang, Wen, Wu, Huang and Xiong, WWW 2019."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from eddywatch.models.static.base import SubgraphBatch, Views, setting
from eddywatch.models.static.layers import convolve, linears, weights_of
from eddywatch.models.static.supervised import Classifier, labels_of


@dataclass(eq=False, kw_only=True)
class FdGars(Classifier):
    """FdGars, a two-layer GCN that learns from labelled nodes.

    From "FdGars: Fraudster Detection via Graph Convolutional Networks in Online App Review System"
    (Wang, Wen, Wu, Huang and Xiong, 2019). The score is the log-odds of being anomalous under

        p = softmax(Â ReLU(Â X W_0) W_1)

    Args:
        width: The width of the hidden layer.
        balanced: Whether the two classes weigh the same in the loss, however rare one is.
        seed, steps, learning_rate, weight_decay: As in `Detector`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import FdGars
        >>> _ = torch.manual_seed(0)
        >>> nodes = torch.arange(60)
        >>> y = (nodes < 10).long()  # the first ten nodes of a ring are fraud
        >>> x = torch.randn(60, 4) + 6 * y[:, None]
        >>> data = Data(x=x, edge_index=torch.stack([nodes, nodes.roll(1)]), y=y)
        >>> scores = FdGars(width=8, steps=40).fit(data).score(data)
        >>> bool(scores[5] > 0 > scores[30])
        True
    """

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
