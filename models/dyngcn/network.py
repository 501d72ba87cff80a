"""The network, computed only where a window's new transactions need it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from eddywatch.models.constants import indexes
from eddywatch.models.dyngcn.evolving import EvolvingWeights
from eddywatch.models.dyngcn.head import Head, LinearHead
from eddywatch.models.dyngcn.known_fraud import KnownFraud
from eddywatch.models.dyngcn.receptive_field import ReceptiveField
from eddywatch.models.dyngcn.tcn import STEPS, TCN
from eddywatch.models.profile_inputs import ProfileInputs
from eddywatch.models.scaling import FeatureScaler
from eddywatch.stream.features import (
    ACCOUNT_FEATURES,
    ALL_FEATURES,
    CONSTANT,
    EDGE_FEATURES,
    FeatureSet,
    columns,
)
from eddywatch.stream.graph.frames import Frames
from eddywatch.stream.transactions import EDGE_LIFETIME

_CHUNK_NODES = {"cpu": 4096, "cuda": 1 << 19}  # on a CPU, about what its caches hold


@dataclass(frozen=True)
class Architecture:
    """DynGCN's shape. The defaults are the product's, and `paper` gives the original's.

    >>> Architecture.paper().inputs
    ('one', 'sent_live', 'received_live')
    """

    width: int = 16
    """Of the GCN layers and the TCN. Wider ones learned no more, from labels or planted schemes."""

    inputs: tuple[str, ...] = ACCOUNT_FEATURES
    linear_head: bool = False
    """The paper's head on [z_u ; z_v], in place of an MLP that also sees the features."""

    anchored: bool = True
    dropout: float = 0.1
    gru: bool = True
    tcn: bool = True
    monotone: bool = False
    """Whether known fraud enters only through `KnownFraud`, as in a model that labels teach."""

    head_width: int = 64
    """Of the MLP's hidden layer."""

    @classmethod
    def paper(cls, width: int = 110) -> "Architecture":
        degrees = (CONSTANT, "sent_live", "received_live")
        return cls(width, degrees, linear_head=True, anchored=False, dropout=0.3)


class GruState(NamedTuple):
    """The states of DynGCN's two GRUs, which are all that it carries from window to window."""

    first: Tensor
    """One for each of the last ten windows."""

    second: Tensor

    def detach(self) -> "GruState":
        return GruState(self.first.detach(), self.second.detach())


class DynGCN(nn.Module):
    """DynGCN: an evolving GCN layer, a TCN, a second such layer, and an edge classifier.

        H_t = ReLU(Â_t X_t W_t);  T = TCN(H_(t-9) .. H_t);  Z = ReLU(Â_t T V_t)

    W and V change every window, so no embedding can be cached. Â X can, and the graph keeps it.
    From it, T is computed within one hop of the new transactions and Z at their ends, which gives
    exactly what recomputing ten whole snapshots would. The paper is Li, Liu and Zou, 2021.

    Args:
        architecture: Its width, and which of the account features it reads.
        features: Those that it scales. Its head reads all the edge features among them.
        profiles: Those that its head reads too.
    """

    def __init__(
        self,
        architecture: Architecture,
        features: FeatureSet = ALL_FEATURES,
        profiles: ProfileInputs | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self._features = architecture, features
        width, units, inputs = architecture.width, architecture.head_width, len(architecture.inputs)
        self.account_scaling = FeatureScaler(features.accounts)
        self.edge_scaling = FeatureScaler(features.edges, EDGE_FEATURES)
        self.profiles = profiles or ProfileInputs()
        dense = tuple(map(str, range(len(self.profiles.dense_causes))))
        self.profile_scaling = FeatureScaler(dense, dense) if dense else None
        self.first = EvolvingWeights(inputs, width, anchored=architecture.anchored)
        self.tcn = TCN(width) if architecture.tcn else None
        self.second = EvolvingWeights(width, width, anchored=architecture.anchored)
        self.head = (
            LinearHead(width)
            if architecture.linear_head
            else Head(width, units, inputs, len(features.edges) + len(dense), architecture.dropout)
        )
        self.known_fraud = KnownFraud(units, features) if architecture.monotone else None

    def fit_scaling(self, fields: Sequence[ReceptiveField]) -> None:
        self.account_scaling.fit(torch.cat([field.features for field in fields]))
        self.edge_scaling.fit(torch.cat([field.edge_features for field in fields]))
        if self.profile_scaling:
            rows = [self._dense(each.profiles, each.edge_features) for each in fields]
            self.profile_scaling.fit(torch.cat(rows))

    def of_transactions(self, edge_features: Tensor, profiles: dict[str, Tensor]) -> Tensor:
        """All that the head reads of the transactions themselves, scaled."""
        scaled = self.edge_scaling(edge_features)
        if not self.profile_scaling:
            return scaled
        return torch.cat([scaled, self.profile_scaling(self._dense(profiles, scaled))], 1)

    def start(self) -> GruState:
        return GruState(self.first.start().expand(EDGE_LIFETIME, -1, -1), self.second.start())

    def forward(
        self, field: ReceptiveField, gru_state: GruState, *, hide_labels: bool = False
    ) -> tuple[Tensor, GruState]:
        """Each transaction's log-odds, and the GRUs' state to pass in with the next window."""
        hidden, gru_state = self.embed(field, gru_state, hide_labels=hide_labels)
        return self.log_odds(hidden, None if hide_labels else self.fraud_in(field)), gru_state

    def fraud_in(self, field: ReceptiveField) -> Tensor | None:
        """What `known_fraud` reads, if it has that."""
        return None if self.known_fraud is None else self.known_fraud.read(field)

    def log_odds(self, hidden: Tensor, fraud: Tensor | None) -> Tensor:
        """The last step, from what `embed` and `fraud_in` gave."""
        if self.known_fraud is None or fraud is None:
            return self.head(hidden)
        return self.head(hidden) + self.known_fraud(hidden, fraud).sum(1)

    def embed(
        self, field: ReceptiveField, gru_state: GruState, *, hide_labels: bool = False
    ) -> tuple[Tensor, GruState]:
        """All but the head's last step."""
        scale, edge_features = self._inputs(field, hide_labels or self.architecture.monotone)
        own = field.features[:, : len(scale)] @ scale
        graph, evolves = field.graph, self.architecture.gru and field.elapsed and field.has_targets
        first, second = gru_state
        if field.elapsed:
            newest = self.first(first[-1], graph, own) if evolves else first[-1]
            held = first[-1:].expand(min(field.elapsed, EDGE_LIFETIME) - 1, -1, -1)
            first = torch.cat([first, held, newest[None]])[-EDGE_LIFETIME:]
        temporal = self._temporal(field.frames, _products(scale, self.first.weights(first)))
        if evolves:
            second = self.second(second, graph, temporal[: len(own)])
        spread = graph.propagate(dropout(temporal, self.architecture.dropout, self.training))
        embedding = (spread @ self.second.weights(second)).relu_()
        accounts = [field.for_ends(each) for each in (embedding, temporal[: len(own)], own)]
        return self.head.hidden(accounts, field.ends, edge_features), GruState(first, second)

    def _inputs(self, field: ReceptiveField, hide_labels: bool) -> tuple[Tensor, Tensor]:
        """The matrix that picks and scales account features, and the scaled edge features."""
        hidden = self._features.account_fraud if hide_labels else ()
        edge_features = field.edge_features
        if hide_labels:
            of_fraud = indexes((*columns(self._features.edge_fraud, EDGE_FEATURES),), edge_features)
            edge_features = edge_features.index_fill(1, of_fraud, 0)
        scale = self.account_scaling.short_matrix(self.architecture.inputs, hidden)
        return scale, self.of_transactions(edge_features, field.profiles)

    def _dense(self, profiles: dict[str, Tensor], like: Tensor) -> Tensor:
        return self.profiles.dense(self.profiles.rows(profiles, len(like), like.device))

    def _temporal(self, frames: Frames, weights: Tensor) -> Tensor:
        """T for every node of the field, from W [10, features, width]."""
        features = weights.shape[1]
        if self.tcn is None:
            return (frames.gather([-1], features)[0] @ weights[-1]).relu()
        size = _CHUNK_NODES[weights.device.type]
        weights = weights.index_select(0, indexes(STEPS, weights))
        convolves = weights.is_cpu and not torch.is_grad_enabled()
        parts = []
        for start in range(0, max(len(frames), 1), size):
            smoothed = frames[start : start + size].gather(STEPS, features)
            hidden = _products(smoothed, weights).relu_()
            parts.append(self.tcn(hidden, convolve=convolves and hidden.shape[1] == size))
        return torch.cat(parts)


def _products(left: Tensor, right: Tensor) -> Tensor:
    """left [steps, n, k] or [n, k], times right [steps, k, m].

    Where n, k or m is 1, the batched product or its gradient is a batch of outer products. On CUDA
    torch sends those to Triton, which needs a C compiler, so they are taken one step at a time.
    """
    if 1 not in (*left.shape[-2:], right.shape[-1]):
        return left @ right
    return torch.stack([*map(torch.mm, left.expand(len(right), -1, -1), right)])
