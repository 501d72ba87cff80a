"""A scored window, and what the alert policy can ask about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from eddywatch.models.detector import AccountDetector
from eddywatch.models.ensemble.attribution import attribute
from eddywatch.models.ensemble.contexts import bandit_contexts
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.models.ensemble.ensemble import Ensemble, EnsembleOutput
from eddywatch.models.ensemble.fusion import FusedScores, ScoreFusion
from eddywatch.models.model import Model
from eddywatch.stream.edges import Edges
from eddywatch.stream.features import EDGE_FEATURES
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.graph.subgraph import Subgraph
from eddywatch.stream.tensors import locate


@dataclass(frozen=True)
class Shortlist:
    """The new transactions that could alert, in time order and on the CPU."""

    edges: Edges
    refs: Tensor
    strength: Tensor

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        edges = Edges.concat([each.edges for each in parts])
        refs, strength = [each.refs for each in parts], [each.strength for each in parts]
        order = edges.in_time_order()
        return cls(edges[order], torch.cat(refs)[order], torch.cat(strength)[order])


@dataclass(frozen=True)
class ScoreDetails:
    """One transaction's scores, with what lay behind them. The dictionaries are by detector."""

    ref: int
    score: float
    detectors: dict[str, float]
    drivers: dict[str, float]
    """These three are as in `FusedScores`."""

    signals: dict[str, float]
    odds: dict[str, list[float]]
    """These two are as in `EnsembleOutput`."""

    legs: dict[str, list[int]]
    """The references of the transactions that each one's reason tells of."""

    causes: list[float]
    """For each of `attribution.CAUSES`."""

    edge_features: dict[str, float]
    """By feature."""


@dataclass(frozen=True)
class ScoredWindow:
    """A snapshot with one model's scores. Transactions are asked for by their `Snapshot.refs`."""

    model: Model
    ensemble: Ensemble
    fusion: ScoreFusion
    output: EnsembleOutput
    fused: FusedScores

    @property
    def snapshot(self) -> Snapshot:
        return self.output.inputs.snapshot

    @cached_property
    def strengths(self) -> Tensor:
        """The `histogram` of all the window's strengths."""
        return self.snapshot.total(histogram(self.fused.strength.unsqueeze(0))).cpu()

    def shortlist(self, least_score: float, payment_keys: list[int]) -> Shortlist | None:
        """Those with this score or more, and those with these keys. None if there is none."""
        snapshot, listed = self.snapshot, self.fused.score >= least_score
        if payment_keys:
            new = snapshot.edges[snapshot.new].payment_keys
            listed |= torch.isin(new, new.new_tensor(payment_keys))
        if not len(positions := snapshot.new[listed]):
            return None
        refs, strength = snapshot.refs(positions), self.fused.strength[listed]
        return Shortlist(snapshot.edges[positions].cpu(), refs.cpu(), strength.cpu())

    @torch.inference_mode()
    def details(self, refs: list[int]) -> list[ScoreDetails]:
        """In any order."""
        snapshot, inputs, fused = self.snapshot, self.output.inputs, self.fused
        if not len(rows := self._rows(refs)[1]):
            return []
        legs = {
            name: each.supporting_legs(inputs, inputs.detection(name), rows)
            for name, each in self.ensemble.detectors.items()
        }
        fields = (
            snapshot.refs(snapshot.new[rows]).tolist(),
            fused.score[rows].tolist(),
            _by_row(fused.detectors, rows),
            _by_row(fused.drivers, rows),
            _by_row(self.output.signals, rows),
            _by_row(self.output.odds, rows),
            [dict(zip(legs, each, strict=True)) for each in zip(*legs.values(), strict=True)],
            attribute(self.ensemble, self.output, fused.drivers, rows).tolist(),
            _by_row(dict(zip(EDGE_FEATURES, snapshot.edge_features.T, strict=True)), rows),
        )
        return list(map(ScoreDetails, *fields))

    def subgraph(self, refs: list[int], accounts: list[int]) -> Subgraph:
        """These transactions, and all those of the accounts with these keys."""
        return Subgraph.of(self.snapshot, refs, accounts)

    @torch.inference_mode()
    def contexts(self, refs: list[int], signals: list[str]) -> Tensor:
        """`bandit_contexts` for these transactions, on the CPU."""
        which, rows = self._rows(refs)
        found = bandit_contexts(self.output, rows, signals)
        in_order = found.new_zeros(len(refs), *found.shape[1:]).index_copy_(0, which, found)
        return self.snapshot.total(in_order).cpu()

    @torch.inference_mode()
    def oddest_views(self, accounts: list[int]) -> dict[int, str]:
        """For each of these distinct keys, the group of features in which the account is oddest.
        Empty if no detector can tell."""
        snapshot, views = self.snapshot, [*self.ensemble.features.views]
        keys = snapshot.keys[: len(snapshot.graph.nodes)]
        is_held, nodes = locate(keys, keys.new_tensor(accounts))
        for each in self.ensemble.detectors.values():
            if not isinstance(each, AccountDetector):
                continue
            if (found := each.view_errors(self.output.inputs, nodes[is_held])) is not None:
                errors = found.new_zeros(len(accounts), len(views))
                errors[is_held] = found
                worst = snapshot.total(errors).argmax(1).tolist()
                return {key: views[view] for key, view in zip(accounts, worst, strict=True)}
        return {}

    def _rows(self, refs: list[int]) -> tuple[Tensor, Tensor]:
        """Which of these the snapshot holds, and their rows."""
        snapshot = self.snapshot
        which, positions = snapshot.resolve(snapshot.keys.new_tensor(refs))
        return which, torch.searchsorted(snapshot.new, positions)


def _by_row(values: dict[str, Tensor], rows: Tensor) -> list[dict[str, Any]]:
    taken = {name: each.movedim(-1, 0)[rows].tolist() for name, each in values.items()}
    return [{name: each[row] for name, each in taken.items()} for row in range(len(rows))]
