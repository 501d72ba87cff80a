"""What the policy asks about a scored window. All workers answer together, for the leader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from eddywatch.consumers.settings import DETECTOR_NAMES
from eddywatch.models.ensemble import attribution
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.models.ensemble.fusion import SUPERVISED
from eddywatch.models.model import Model
from eddywatch.models.patterns import KINDS
from eddywatch.models.scorer import Scored
from eddywatch.stream.border import RECEIVER, SENDER
from eddywatch.stream.edges import Edges
from eddywatch.stream.features import EDGE_FEATURES, columns
from eddywatch.stream.graph.subgraph import Subgraph

_SIGNALS = (*(name for name in DETECTOR_NAMES if name != "patterns"), *KINDS)
_OF_EDGE = columns(("amount", "first_contact", "common_neighbours"), EDGE_FEATURES)
_ACCOUNT_WEIGHT = 0.25  # there are many such features, and each says little


@dataclass(frozen=True)
class Shortlist:
    """The new transactions that could alert, in time order and on the CPU."""

    edges: Edges
    names: Tensor
    strength: Tensor


@dataclass(frozen=True)
class ScoreDetails:
    """What the detectors made of one transaction."""

    name: int
    score: float
    detectors: dict[str, float]
    drivers: dict[str, float]
    causes: list[float]
    """See `attribution.attribute`."""

    patterns: dict[str, tuple[float, list[int]]]
    """For each kind that it is in, the evidence and the legs' names."""

    odds: dict[str, list[float]]
    edge_features: dict[str, float]


def strengths(scored: Scored) -> Tensor:
    """The `histogram` of all of them."""
    counts = histogram(scored.blended.strength.unsqueeze(0))
    return scored.found.snapshot.border.group.sum(counts).cpu()


def shortlist(scored: Scored, least_score: float, keys: Sequence[int]) -> Shortlist | None:
    """Those with this score or more, and those with these payment keys. None if there is none."""
    snapshot, listed = scored.found.snapshot, scored.blended.score >= least_score
    if keys:
        new = snapshot.edges[snapshot.new].payment_keys
        listed |= torch.isin(new, new.new_tensor(keys))
    part, positions = None, snapshot.new[listed]
    if len(positions):
        names, strength = snapshot.border.names(positions), scored.blended.strength[listed]
        part = snapshot.edges[positions].cpu(), names.cpu(), strength.cpu()
    if not (parts := [each for each in snapshot.border.group.gather(part) if each]):
        return None
    edges, all_names, all_strengths = zip(*parts, strict=True)
    order = (joined := Edges.concat(edges)).in_time_order()
    return Shortlist(joined[order], torch.cat(all_names)[order], torch.cat(all_strengths)[order])


def leads(
    scored: Scored, names: list[int], parties: list[int]
) -> tuple[list[ScoreDetails], Subgraph | None]:
    """For these transactions between these accounts. The leader also gets all that their reasons
    need."""
    snapshot = scored.found.snapshot
    group, (_, rows) = snapshot.border.group, _rows(scored, names)
    found = [lead for each in group.all(_leads(scored, rows)) for lead in each]
    legs = [leg for lead in found for _, pattern in lead.patterns.values() for leg in pattern]
    parts = group.gather(Subgraph.of(snapshot, [*names, *legs], parties))
    return found, Subgraph.join(parts) if parts else None


def contexts(scored: Scored, names: list[int]) -> Tensor:
    """For GraphUCB: [names, 2, features] on the CPU. x has the two accounts' features, the
    transaction's and the detectors' scores. y has their neighbours' mean features."""
    snapshot, signals = scored.found.snapshot, scored.found.signals
    border, (which, rows) = snapshot.border, _rows(scored, names)

    def around(role: int) -> Tensor:
        held = border.names(snapshot.new[rows], role)
        smoothed = border.look_up(held, lambda at: snapshot.frames.newest[snapshot.ends[role, at]])
        return smoothed / smoothed[:, :1]

    own, theirs = (
        scored.members.scaling(each).mean(0) * _ACCOUNT_WEIGHT
        for each in (
            snapshot.features_at_ends(rows),
            torch.stack([around(SENDER), around(RECEIVER)]),
        )
    )
    scores = [
        signals[name][rows].asinh() if name in signals else own[:, 0] * 0 for name in _SIGNALS
    ]
    of_edge = torch.cat([snapshot.edge_features[rows][:, _OF_EDGE], torch.stack(scores, 1)], 1) / 2
    found = torch.stack([torch.cat([own, of_edge], 1), torch.cat([theirs, of_edge * 0], 1)], 1)
    everyones = found.new_zeros(len(names), *found.shape[1:]).index_copy_(0, which, found)
    return border.group.sum(everyones).cpu()


def translated(contexts: Tensor, old: Model, new: Model) -> Tensor:
    """One model's `contexts` as another would have given them, as far as that can be known.

    Features are scaled anew. Between a model with labels and one without, the learned detectors'
    scores mean something else, and are blanked.
    """
    was, now = (each.on(torch.device("cpu"))[0].scaling for each in (old, new))
    accounts, rest = contexts.tensor_split([len(was.mean)], -1)
    features = (accounts / _ACCOUNT_WEIGHT / was.scale).where(was.scale > 0, 0) + was.mean
    is_kept = [old.supervised == new.supervised or name not in SUPERVISED for name in _SIGNALS]
    rest = rest * torch.tensor([True] * len(_OF_EDGE) + is_kept)
    return torch.cat([now(features) * _ACCOUNT_WEIGHT, rest], -1)


def _rows(scored: Scored, names: list[int]) -> tuple[Tensor, Tensor]:
    """Which of these are at home here, and their rows among the new transactions."""
    snapshot = scored.found.snapshot
    which, positions = snapshot.border.find(snapshot.keys.new_tensor(names))
    return which, torch.searchsorted(snapshot.new, positions)


def _leads(scored: Scored, rows: Tensor) -> list[ScoreDetails]:
    if not len(rows):
        return []

    def by_row(values: dict[str, Tensor]) -> list[dict[str, Any]]:
        taken = {name: each.movedim(-1, 0)[rows].tolist() for name, each in values.items()}
        return [{name: each[row] for name, each in taken.items()} for row in range(len(rows))]

    found, blended, snapshot = scored.found, scored.blended, scored.found.snapshot
    roots, evidence = snapshot.new[rows], by_row({k: found.signals[k] for k in found.patterns})
    patterns = [
        {kind: (value, found.patterns[kind].legs_of(root)) for kind, value in each.items() if value}
        for root, each in zip(roots.tolist(), evidence, strict=True)
    ]
    fields = (
        snapshot.border.names(roots).tolist(),
        blended.score[rows].tolist(),
        by_row(blended.detectors),
        by_row(blended.drivers),
        attribution.attribute(scored, rows).tolist(),
        patterns,
        by_row(found.odds),
        by_row(dict(zip(EDGE_FEATURES, snapshot.edge_features.T, strict=True))),
    )
    return list(map(ScoreDetails, *fields))
