"""An alert's context for GraphUCB: its accounts' features, its own, and the detectors' signals."""

from collections.abc import Sequence

import torch
from torch import Tensor

from eddywatch.models.ensemble.ensemble import Ensemble, EnsembleOutput
from eddywatch.stream.features import EDGE_FEATURES, select

_OF_EDGE = ("amount", "first_contact", "common_neighbours")
_ACCOUNT_WEIGHT = 0.25  # there are many such features, and each says little


def bandit_contexts(output: EnsembleOutput, rows: Tensor, signals: Sequence[str]) -> Tensor:
    """[rows, 2, columns]: GraphUCB's x, and its y, which has the neighbours' mean features.

    The columns are the model's account features, `_OF_EDGE`, and these signals, which are 0 where
    the model has no such detector.
    """
    snapshot, scaler = output.inputs.snapshot, output.inputs.scaler
    at_ends = snapshot.features_at_ends(rows), snapshot.neighbour_means_at_ends(rows)
    own, theirs = (scaler(each).mean(0) * _ACCOUNT_WEIGHT for each in at_ends)
    scores = [
        output.signals[name][rows].asinh() if name in output.signals else own.new_zeros(len(rows))
        for name in signals
    ]
    of_edge = select(snapshot.edge_features[rows], _OF_EDGE, EDGE_FEATURES)
    rest = torch.cat([of_edge, torch.stack(scores, 1)], 1) / 2
    return torch.stack([torch.cat([own, rest], 1), torch.cat([theirs, rest * 0], 1)], 1)


def translated(
    contexts: Tensor, signals: Sequence[str], old: Ensemble, new: Ensemble, *, same_kind: bool
) -> tuple[Tensor, list[str]]:
    """One model's contexts as another would have given them, as far as that can be known, and
    their signals, which now include the new model's.

    Features are scaled anew. Unless both models have labels or neither has, log-odds mean
    something else, and are blanked.
    """
    accounts, of_edge, scores = contexts.split(
        [len(old.scaler.names), len(_OF_EDGE), len(signals)], -1
    )
    accounts = new.scaler(old.scaler.inverse(accounts / _ACCOUNT_WEIGHT)) * _ACCOUNT_WEIGHT
    are_odds = {name for name, each in old.detectors.items() if each.kind == "log_odds"}
    scores = scores * torch.tensor([same_kind or name not in are_odds for name in signals])
    added = [name for name in new.detectors if name not in signals]
    blank = scores.new_zeros(*scores.shape[:-1], len(added))
    return torch.cat([accounts, of_edge, scores, blank], -1), [*signals, *added]
