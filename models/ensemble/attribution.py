"""Which features lay behind a transaction's score."""

import torch
from torch import Tensor

from eddywatch.models.dyngcn import DynGCN
from eddywatch.models.dyngcn.head import Head
from eddywatch.models.ensemble.ensemble import Findings, Members
from eddywatch.models.ensemble.zscores import attributed
from eddywatch.models.scorer import Scored
from eddywatch.models.static import Alarm
from eddywatch.stream.features import ACCOUNT_FEATURES, BEHAVIOUR, EDGE_FEATURES, VIEWS
from eddywatch.stream.tensors import locate

_OWN = len(ACCOUNT_FEATURES) - 1
CAUSES = (
    *((party, name) for party in ("sender", "receiver") for name in ACCOUNT_FEATURES[1:]),
    *(("transaction", name) for name in EDGE_FEATURES),
)


@torch.no_grad()
def attribute(scored: Scored, rows: Tensor) -> Tensor:
    """[rows, `CAUSES`]: each detector's part in the score, shared out among the features.

    DynGCN's goes by how far its head's log-odds fall when a feature is set to its mean, the trees'
    by Shapley value, and an unsupervised static detector's by how far the odder account's features
    lie out. FdGars's and CS-GNN's parts go to no feature.
    """
    members, found, drivers = scored.members, scored.found, scored.blended.drivers
    causes: dict[str, Tensor] = {}
    if members.dyngcn:
        causes["dyngcn"] = _occlusion(members.dyngcn, found, rows)
    if members.trees and found.table is not None:
        values = members.trees.contributions(found.table[rows])
        of_edge = values[:, 4 * _OWN : 4 * _OWN + len(EDGE_FEATURES)]
        causes["trees"] = torch.cat([values[:, : 2 * _OWN], of_edge], 1)
    if found.oddness:
        outlying = _outlying(members, found, rows)
        causes |= {each.name: outlying for each in members.static if not each.supervised}
    total = found.snapshot.features.new_zeros(len(rows), len(CAUSES))
    for name, cause in causes.items():
        shares = torch.nn.functional.normalize(cause.clamp(min=0), p=1)
        total += shares * drivers[name][rows, None].clamp(min=0)
    return total


@torch.no_grad()
def oddest_views(scored: Scored, keys: list[int]) -> dict[int, str]:
    """For each of these distinct accounts, the group of features that ALARM rebuilds worst.
    Empty if ALARM does not run."""
    members, snapshot = scored.members, scored.found.snapshot
    alarm = next((each for each in members.static if isinstance(each, Alarm)), None)
    if alarm is None:
        return {}
    own_keys = snapshot.keys[: len(snapshot.graph.nodes)]
    is_ours, nodes = locate(own_keys, own_keys.new_tensor(keys))
    around = snapshot.graph.around(nodes[is_ours], alarm.hops)
    errors = snapshot.features.new_zeros(len(keys), len(VIEWS))
    errors[is_ours] = alarm.view_errors(
        attributed(snapshot, around, members.scaling, supervised=False)
    )
    views, worst = list(VIEWS), snapshot.border.group.sum(errors).argmax(1).tolist()
    return {key: views[view] for key, view in zip(keys, worst, strict=True)}


def _occlusion(network: DynGCN, found: Findings, rows: Tensor) -> Tensor:
    snapshot = found.snapshot
    assert isinstance(network.head, Head)
    assert found.hidden is not None
    own = network.account_scaling(snapshot.features_at_ends(rows))
    features = torch.cat([*own, network.edge_scaling(snapshot.edge_features[rows])], 1)
    falls = network.head.occlusion(found.hidden[rows], features)
    return torch.cat([falls[:, 1 : _OWN + 1], falls[:, _OWN + 2 :]], 1)  # without `one`


def _outlying(members: Members, found: Findings, rows: Tensor) -> Tensor:
    snapshot, oddness = found.snapshot, found.oddness
    assert oddness
    ends = snapshot.new_ends[:, rows].T
    odder = oddness.overall.mean(0)[ends].argmax(1)
    features = members.scaling(snapshot.features_at_ends(rows).transpose(0, 1))[:, :, 1:].square()
    features[:, :, len(BEHAVIOUR) :] = 0
    features[torch.arange(len(rows), device=rows.device), 1 - odder] = 0
    return torch.nn.functional.pad(features.flatten(1), (0, len(EDGE_FEATURES)))
