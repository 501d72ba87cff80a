"""ALARM: Peng, Luo, Li, Xue and Zheng, 2020."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from eddywatch.models.static.base import SubgraphBatch, Views, setting
from eddywatch.models.static.layers import convolve, linears, weights_of
from eddywatch.models.static.reconstruction import Reconstructor
from eddywatch.stream.errors import EddywatchError

DEFAULT_VIEWS = 3


@dataclass(eq=False, kw_only=True)
class Alarm(Reconstructor):
    """ALARM, an autoencoder with a GCN for each view, which is a group of features.

    From "A Deep Multi-View Framework for Anomaly Detection on Attributed Networks" (Peng, Luo, Li,
    Xue and Zheng, 2020). The decoders and the score are those of `Dominant`.

        Z = Σ_v w_v GCN_v(X_v)
        loss = (-Σ [gamma A log A' + (1 - A) log(1 - A')] + ‖X - X'‖²) / nodes

    Args:
        views: The feature columns of each view, such as [[0, 1], [2]]. By default the columns are
            cut into three runs of equal length.
        view_weights: The weights w, one for each view. By default they are learned, and sum to 1.
        gamma: The weight of an edge against a non-edge in the loss.
        width, layers, alpha, references: As in `Dominant`. Here alpha enters only the score.
        seed, steps, learning_rate, weight_decay: As in `Detector`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import Alarm
        >>> _ = torch.manual_seed(0)
        >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
        >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
        >>> alarm = Alarm(views=[[0, 1], [2, 3]], width=8, steps=20).fit(data)
        >>> data.x[7, 2:] += 20
        >>> int(alarm.score(data).argmax())
        7
        >>> int(alarm.view_errors(alarm.read(data))[7].argmax())  # the second view is the cause
        1
    """

    name = "alarm"

    steps: int = setting(50, 1, 1_000_000)
    width: int = setting(32, 1, 4096)
    layers: int = setting(2, 1, 8)
    alpha: float = setting(0.5, 0.0, 1.0)
    gamma: float = setting(1.0, 0.0, 1e6)
    views: Views | None = None
    view_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.views is not None:
            try:
                self.views = [[int(column) for column in view] for view in self.views]
            except (TypeError, ValueError) as error:
                raise EddywatchError(
                    f"views: expected lists of columns, such as [[0, 1], [2]], got {self.views}."
                ) from error
        if self.view_weights is not None:
            self.view_weights = [float(weight) for weight in self.view_weights]
            if not all(map(math.isfinite, self.view_weights)):
                raise EddywatchError(
                    f"view_weights: expected finite numbers, got {self.view_weights}."
                )

    @classmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        return cls(
            views=views, width=8, alpha=0.8, references=32, steps=120, learning_rate=0.01, seed=seed
        )

    def embed(self, part: SubgraphBatch) -> Tensor:
        learns = self.link_bias.requires_grad
        return convolve(part, self._layers() if learns else self.folded(Alarm._layers), hops=1)

    def loss(self, part: SubgraphBatch) -> Tensor:
        rows, features = self._rebuild(part)
        structure = rows.total(lambda logits: self.gamma * softplus(-logits), softplus)
        return (structure + features).mean()

    def view_errors(self, part: SubgraphBatch) -> Tensor:
        """Splits the feature error by view, to show which view makes a node anomalous.

        Args:
            part: A whole graph from `read`, or a subgraph.

        Returns:
            [targets, views]. The root mean square error of each view's standardised features.
        """
        squares = (part.own() - self._decoded(part, part.graph.reach(self.embed(part)))).square()
        return torch.stack([squares[:, view].mean(1) for view in self._views()], dim=1).sqrt()

    def _build(self) -> None:
        super()._build()
        views, widths = self._views(), [self.width] * self.layers
        self.columns = nn.Buffer(torch.tensor([column for view in views for column in view]))
        self.encoders = nn.ModuleList(linears(len(view), *widths) for view in views)
        self.fusion: Tensor
        if self.view_weights is None:
            self.fusion = nn.Parameter(torch.zeros(len(views)))
        elif len(self.view_weights) == len(views):
            self.fusion = nn.Buffer(torch.tensor(self.view_weights, dtype=torch.float32))
        else:
            raise EddywatchError(
                f"view_weights: expected one for each of {len(views)} views, "
                f"got {len(self.view_weights)}."
            )

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        """The views' GCNs as one with block-diagonal weights, to share each sum over edges."""
        by_depth = zip(*map(weights_of, self.encoders), strict=True)
        layers = [
            (torch.block_diag(*(w for w, _ in each)), torch.cat([b for _, b in each]))
            for each in by_depth
        ]
        layers[0] = self._spread(layers[0][0]), layers[0][1]
        shares = self.fusion.softmax(0) if self.view_weights is None else self.fusion
        weight, bias = (each.unflatten(0, (-1, self.width)) for each in layers[-1])
        layers[-1] = torch.tensordot(shares, weight, 1), shares @ bias
        return layers

    def _spread(self, weight: Tensor) -> Tensor:
        """Maps a weight on the views' concatenated columns to one on the original columns."""
        return weight.new_zeros(len(weight), self.features).index_add(1, self.columns, weight)

    def _views(self) -> Views:
        if self.views is None:
            runs = torch.arange(self.features).tensor_split(min(DEFAULT_VIEWS, self.features))
            return [run.tolist() for run in runs]
        known = set(range(self.features))
        if not self.views or not all(view and known.issuperset(view) for view in self.views):
            raise EddywatchError(
                f"views: expected lists, none empty, of columns from 0 to {self.features - 1}, "
                f"got {self.views}."
            )
        return self.views
