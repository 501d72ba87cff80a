"""Which features lay behind a transaction's score."""

from functools import cache

import torch
from torch import Tensor

from eddywatch.models.base_detector import Attribution
from eddywatch.models.constants import indexes
from eddywatch.models.ensemble.ensemble import Ensemble, EnsembleOutput
from eddywatch.stream.features import ALL_FEATURES, select, with_party
from eddywatch.stream.store.features import ARRIVAL_FEATURES
from eddywatch.stream.store.profiles.features import KINDS, names_of

_OF_WINDOWS = (
    *((party, name) for party in ("sender", "receiver") for name in ALL_FEATURES.measured),
    *ALL_FEATURES.edges_by_party,
)
_OF_PROFILES = ((kind, name) for kind in KINDS for name in names_of(kind))
CAUSES = (*dict.fromkeys([*_OF_WINDOWS, *map(with_party, ARRIVAL_FEATURES), *_OF_PROFILES]),)
"""The features of both passes, each with its party or its kind of field."""


@torch.no_grad()
def attribute(
    ensemble: Ensemble, output: EnsembleOutput, drivers: dict[str, Tensor], rows: Tensor
) -> Tensor:
    """[rows, `CAUSES`]: the parts of the window pass's detectors in the score, by feature.

    The part of a detector that names no features goes to none.
    """
    inputs = output.inputs
    total = inputs.snapshot.features.new_zeros(len(rows), len(CAUSES))
    outlying = _outlying(ensemble, output, rows) if output.zscores else None
    for each in ensemble.of_window:
        found = each.attribute(inputs, inputs.detection(each.name), rows)
        if found := found or (outlying if each.name in ensemble.of_anomalies else None):
            share_out(found, drivers[each.name][rows], total)
    return total


def share_out(found: Attribution, parts: Tensor, total: Tensor) -> None:
    """Adds one detector's parts [rows] in the score to `total` [rows, `CAUSES`]."""
    own, causes = (indexes(each, total) for each in _places(found.features))
    raised = found.values.to(total).index_select(1, own).clamp_(min=0)
    scale = parts.to(total).clamp(min=0) / raised.sum(1).clamp_(min=1e-12)
    total.index_add_(1, causes, raised.mul_(scale[:, None]))


def _outlying(ensemble: Ensemble, output: EnsembleOutput, rows: Tensor) -> Attribution:
    """For the account detectors: how far out the behaviour of the odder account lies."""
    assert output.zscores
    scaler, names = ensemble.scaler, ensemble.features.account_behaviour
    odder = output.zscores.at_ends[..., rows].mean(0).argmax(0)
    scaled = scaler(output.inputs.snapshot.features_at_ends(rows).transpose(0, 1))
    squares = select(scaled, names, scaler.names).square()
    squares[torch.arange(len(rows), device=rows.device), 1 - odder] = 0
    features = tuple((party, name) for party in ("sender", "receiver") for name in names)
    return Attribution(features, squares.flatten(1))


@cache
def _places(features: tuple[tuple[str, str], ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Which of these are among the `CAUSES`, and where."""
    own = [place for place, feature in enumerate(features) if feature in CAUSES]
    return (*own,), tuple(CAUSES.index(features[place]) for place in own)
