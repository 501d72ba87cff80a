"""From an account's anomaly score to a z-score, and from that to its transactions' scores."""

from dataclasses import dataclass

import torch
from torch import Tensor

from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.tensors import asinh, pick

_PEER_GROUPS = 16  # by the number of neighbours, doubling
_PEER_DECAY, _OWN_DECAY = 0.7, 0.8
_OWN_MEMORY = 40


@dataclass(frozen=True)
class ZScores:
    """Each detector's z-score for each touched account."""

    keys: Tensor
    rows: Tensor
    """Theirs among the accounts' own baselines, or 0."""

    among_peers: Tensor
    """[detectors, touched]: against accounts with about as many neighbours."""

    at_ends: Tensor
    """[detectors, 2, new]: the same, less what is usual for the account itself."""

    peers: Tensor
    """The peer groups' moments, with this window in them."""


class ZScoreBaselines:
    """Moving moments of the anomaly scores: for each range of degrees, and for each account.

    A reconstruction error mostly measures size. Taken raw, it would put every shop on top.
    """

    def __init__(self, detectors: int, device: torch.device) -> None:
        self._peers = torch.zeros(3, detectors, _PEER_GROUPS, dtype=torch.float64, device=device)
        self._own = ExpiringTable(
            {"total": torch.zeros(detectors), "weight": torch.zeros(1)}, device
        )

    def compare(self, errors: Tensor, snapshot: Snapshot, part: Graph) -> ZScores:
        value = asinh(errors)
        group = (part.degrees() + 1).log2().long().clamp(max=_PEER_GROUPS - 1)
        powers = torch.stack([torch.ones_like(value), value, value * value])
        moments = torch.zeros_like(self._peers).scatter_add_(2, group.expand_as(powers), powers)
        peers = snapshot.total(moments).add_(self._peers, alpha=_PEER_DECAY)
        count, total, squares = peers
        mean = total / (count + 1e-9)
        scatter = (squares - total * mean).clamp(min=0)
        pooled = scatter.sum(1, keepdim=True) / (count.sum(1, keepdim=True) + 1e-9)
        deviation = ((scatter + 10 * pooled) / (count + 10) + 1e-8).sqrt()
        mean, deviation = (each.gather(1, group.expand_as(value)) for each in (mean, deviation))
        among_peers = value.sub_(mean).div_(deviation).float()

        keys = pick(snapshot.keys, snapshot.touched)
        rows = self._own.find(keys, snapshot.index)
        total, weight = (self._own[name].index_select(0, rows) for name in ("total", "weight"))
        past = total / (weight + 1)
        overall = among_peers - past.clamp_(min=0).T
        return ZScores(keys, rows, among_peers, at_ends(overall, snapshot), peers)

    def advance(self, zscores: ZScores, now: int) -> None:
        self._peers = zscores.peers
        rows = self._own.claim(zscores.keys, now, now + _OWN_MEMORY, zscores.rows)
        for name, added in ("total", zscores.among_peers.T), ("weight", 1):
            column = self._own[name]
            column.index_copy_(0, rows, column.index_select(0, rows).mul_(_OWN_DECAY).add_(added))

    def erase(self, keys: Tensor) -> None:
        self._own.erase(keys)

    def state(self) -> State:
        return {"peers": self._peers, "own": self._own.state()}

    def restore(self, state: State) -> None:
        self._peers = state["peers"].to(self._peers.device)
        self._own.restore(state["own"])


def at_ends(values: Tensor, snapshot: Snapshot) -> Tensor:
    """From values [n, touched], to those [n, 2, new] of each new transaction's two accounts."""
    ends = snapshot.new_ends
    taken = snapshot.for_ends(values.T).T.gather(1, ends.reshape(1, -1).expand(len(values), -1))
    return taken.view(len(values), *ends.shape)


def apportion(zscores: Tensor, snapshot: Snapshot) -> Tensor:
    """From z-scores [detectors, 2, new], to each transaction's part in that of its odder account.

    An account's z-score is split, as a squared error is, among its new transactions: each gets
    z √(w / Σw), where w = 1 + (how unusual the amount is)² + 2 (if a first contact). So one odd
    shop does not taint its customers.
    """
    unusual = [snapshot.edge_feature(f"amount_for_{party}") for party in ("sender", "receiver")]
    weight = torch.stack(unusual).square() + 1 + 2 * snapshot.edge_feature("first_contact")
    shares = (weight / snapshot.totals_at_ends(weight)).sqrt()
    return torch.maximum(*zscores.minimum(zscores * shares).unbind(1))
