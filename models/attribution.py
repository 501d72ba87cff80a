"""Which features lay behind a transaction's score."""

import torch
from torch import Tensor

from eddywatch.models.dyngcn import DynGCN
from eddywatch.models.panel import Members
from eddywatch.models.scorer import Scored
from eddywatch.stream.features import ACCOUNT_FEATURES, BEHAVIOUR, EDGE_FEATURES

_OWN = len(ACCOUNT_FEATURES) - 1
CAUSES = (
    *((party, name) for party in ("sender", "receiver") for name in ACCOUNT_FEATURES[1:]),
    *(("transaction", name) for name in EDGE_FEATURES),
)


@torch.no_grad()
def attribute(members: Members, scored: Scored, rows: Tensor) -> Tensor:
    """[rows, `CAUSES`]: each detector's part in the score, shared out among the features.

    DynGCN's goes by how far its head's log-odds fall when a feature is set to its mean, the trees'
    by Shapley value, and a static detector's by how far the odder account's features lie out.
    """
    found, drivers = scored.found, scored.blended.drivers
    causes: dict[str, Tensor] = {}
    if members.dyngcn and found.head_inputs is not None:
        causes["dyngcn"] = _occlusion(members.dyngcn, found.head_inputs[rows])
    if members.trees and found.table is not None:
        values = members.trees.contributions(found.table[rows])
        of_edge = values[:, 4 * _OWN : 4 * _OWN + len(EDGE_FEATURES)]
        causes["trees"] = torch.cat([values[:, : 2 * _OWN], of_edge], 1)
    if found.oddness:
        outlying = _outlying(members, scored, rows)
        causes |= {each.name: outlying for each in members.static if not each.supervised}
    total = found.snapshot.features.new_zeros(len(rows), len(CAUSES))
    for name, cause in causes.items():
        shares = torch.nn.functional.normalize(cause.clamp(min=0), p=1)
        total += shares * drivers[name][rows, None].clamp(min=0)
    return total


def _occlusion(network: DynGCN, inputs: Tensor) -> Tensor:
    if network.architecture.linear_head or network.architecture.inputs != ACCOUNT_FEATURES:
        return inputs.new_zeros(len(inputs), len(CAUSES))
    side = (inputs.shape[1] - len(EDGE_FEATURES)) // 2
    places = [*range(side - _OWN, side), *range(2 * side - _OWN, inputs.shape[1])]
    kept = 1 - torch.eye(inputs.shape[1], device=inputs.device)[places]
    return network.head(inputs) - network.head(inputs[:, None] * kept).squeeze(2)


def _outlying(members: Members, scored: Scored, rows: Tensor) -> Tensor:
    snapshot, oddness = scored.found.snapshot, scored.found.oddness
    assert oddness
    ends = snapshot.new_ends[:, rows].T
    odder = oddness.overall.mean(0)[ends].argmax(1)
    features = members.scaling(snapshot.features[snapshot.touched[ends]])[:, :, 1:].square()
    features[:, :, len(BEHAVIOUR) :] = 0
    features[torch.arange(len(rows), device=rows.device), 1 - odder] = 0
    return torch.nn.functional.pad(features.flatten(1), (0, len(EDGE_FEATURES)))
