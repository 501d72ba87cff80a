"""The static detectors in the stream: from an account's error to a transaction's score."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.static import Detector, SubgraphBatch
from eddywatch.stream.features import ACCOUNT_FEATURES, BEHAVIOUR, VIEWS, columns
from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.tensors import pick

VIEW_COLUMNS = [columns(view, BEHAVIOUR) for view in VIEWS.values()]

_PEER_GROUPS = 16  # by the number of neighbours, doubling
_PEER_DECAY, _OWN_DECAY = 0.7, 0.8
_OWN_MEMORY = 40


def input_scale(scaling: FeatureScaler, *, supervised: bool) -> Tensor:
    """The matrix that picks and scales a detector's features. Only supervised ones see fraud."""
    return scaling.matrix()[:, 1 : len(ACCOUNT_FEATURES) if supervised else len(BEHAVIOUR) + 1]


def attributed(
    snapshot: Snapshot, part: Graph, scaling: FeatureScaler, *, supervised: bool
) -> SubgraphBatch:
    """A part of the snapshot as detectors read it."""
    scale = input_scale(scaling, supervised=supervised)
    x, smoothed = (
        values.index_select(0, part.nodes) @ scale
        for values in (snapshot.features, snapshot.frames.newest)
    )
    return SubgraphBatch(part, x, smoothed, snapshot.keys.index_select(0, part.nodes))


@dataclass(frozen=True)
class ZScores:
    """How odd each detector finds each touched account [detectors, accounts], in deviations."""

    keys: Tensor
    among_peers: Tensor
    overall: Tensor
    """Against its peers and its own past, for all the accounts that `new_ends` index."""

    peers: Tensor
    """The peer groups' moments, with this window in them."""


class Baselines:
    """What errors are usual for accounts with so many neighbours, and for each account.

    A reconstruction error mostly measures size. Taken raw, it would put every shop on top.
    """

    def __init__(self, detectors: int, device: torch.device) -> None:
        self._peers = torch.zeros(3, detectors, _PEER_GROUPS, dtype=torch.float64, device=device)
        self._own = ExpiringTable(
            {"total": torch.zeros(detectors), "weight": torch.zeros(1)}, device
        )

    def compare(self, errors: Tensor, snapshot: Snapshot, part: Graph) -> ZScores:
        value = errors.double().asinh()
        group = (part.degrees() + 1).log2().long().clamp(max=_PEER_GROUPS - 1)
        powers = torch.stack([torch.ones_like(value), value, value * value])
        moments = torch.zeros_like(self._peers).scatter_add_(2, group.expand_as(powers), powers)
        peers = snapshot.border.group.sum(moments).add_(self._peers, alpha=_PEER_DECAY)
        count, total, squares = peers
        mean = total / (count + 1e-9)
        scatter = (squares - total * mean).clamp(min=0)
        pooled = scatter.sum(1, keepdim=True) / (count.sum(1, keepdim=True) + 1e-9)
        deviation = ((scatter + 10 * pooled) / (count + 10) + 1e-8).sqrt()
        mean, deviation = mean.index_select(1, group), deviation.index_select(1, group)
        among_peers = ((value - mean) / deviation).float()

        keys = pick(snapshot.keys, snapshot.touched)
        rows = self._own.find(keys, snapshot.index)
        total, weight = (self._own[name].index_select(0, rows) for name in ("total", "weight"))
        past = total / (weight + 1)
        overall = snapshot.border.at_ends(among_peers.T - past.clamp(min=0)).T
        return ZScores(keys, among_peers, overall, peers)

    def advance(self, oddness: ZScores, now: int) -> None:
        self._peers = oddness.peers
        rows = self._own.claim(oddness.keys, now, now + _OWN_MEMORY)
        for name, added in ("total", oddness.among_peers.T), ("weight", 1):
            column = self._own[name]
            column.index_copy_(0, rows, column.index_select(0, rows).mul_(_OWN_DECAY).add_(added))

    def state(self) -> State:
        return {"peers": self._peers, "own": self._own.state()}

    def restore(self, state: State) -> None:
        self._peers = state["peers"].to(self._peers.device)
        self._own.restore(state["own"])


def errors_of(detectors: Sequence[Detector], part: SubgraphBatch) -> Tensor:
    """[detectors, targets]."""
    return torch.stack([detector(part) for detector in detectors])


def apportion(oddness: Tensor, snapshot: Snapshot) -> Tensor:
    """Each transaction's part [detectors, new] in the oddness of the odder of its accounts.

    An account's oddness is split, as a squared error is, among its new transactions, with more
    for first contacts and unusual amounts. So one odd shop does not taint its customers.
    """
    ends, unusual = snapshot.new_ends, ("amount_for_sender", "amount_for_receiver")
    weight = torch.stack([snapshot.edge_feature(name) for name in unusual]).square()
    weight = weight + 1 + 2 * snapshot.edge_feature("first_contact")
    totals = weight.new_zeros(oddness.shape[1]).index_add_(0, ends.flatten(), weight.flatten())
    totals, of_ends = snapshot.border.totals_at_ends(totals), oddness[:, ends]
    return torch.where(of_ends > 0, of_ends * (weight / pick(totals, ends)).sqrt(), of_ends).amax(1)
