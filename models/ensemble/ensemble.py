"""All of a model's detectors, run over one snapshot after another."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor

from eddywatch.models.dyngcn import DynGCN, GruState, ReceptiveField
from eddywatch.models.ensemble.zscores import Baselines, ZScores, apportion, attributed, errors_of
from eddywatch.models.patterns import KINDS, Matches, evidence_of, find_patterns
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.static import Detector
from eddywatch.models.trees import Trees, tabulate
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State

Timer: TypeAlias = Callable[[str], AbstractContextManager[object]]


def untimed(stage: str) -> AbstractContextManager[object]:
    return nullcontext()


@dataclass(frozen=True)
class Members:
    """The detectors, as they were trained."""

    scaling: FeatureScaler
    dyngcn: DynGCN | None
    static: tuple[Detector, ...]
    trees: Trees | None
    reporting_threshold: float | None
    """For structuring. None where patterns are not searched for."""

    @property
    def signals(self) -> tuple[str, ...]:
        """The names of what they give for each transaction: one each, but one for each pattern."""
        return (
            *(["dyngcn"] if self.dyngcn else []),
            *(detector.name for detector in self.static),
            *(["trees"] if self.trees else []),
            *(KINDS if self.reporting_threshold else ()),
        )

    def only(self, detectors: Collection[str]) -> "Members":
        return Members(
            self.scaling,
            self.dyngcn if "dyngcn" in detectors else None,
            tuple(each for each in self.static if each.name in detectors),
            self.trees if "trees" in detectors else None,
            self.reporting_threshold if "patterns" in detectors else None,
        )


@dataclass
class Findings:
    """What the detectors made of one snapshot."""

    snapshot: Snapshot
    affected: Graph
    signals: dict[str, Tensor] = field(default_factory=dict)
    """Raw scores for each new transaction, by the names in `Members.signals`."""

    patterns: dict[str, Matches] = field(default_factory=dict)
    oddness: ZScores | None = None
    odds: dict[str, Tensor] = field(default_factory=dict)
    """[2, new]: each supervised static detector's log-odds for the sender and the receiver."""

    gru_state: GruState | None = None
    hidden: Tensor | None = None
    table: Tensor | None = None


class Panel:
    """The members, with what they carry between windows. Only `advance` changes that."""

    def __init__(self, members: Members, device: torch.device, timer: Timer = untimed) -> None:
        self.members, self._device, self._timer = members, device, timer
        self._unsupervised = [each for each in members.static if not each.supervised]
        self._supervised = [each for each in members.static if each.supervised]
        self._hops = max([1, *(detector.hops for detector in members.static)])
        self._evolution = members.dyngcn.start() if members.dyngcn else None
        self._baselines = Baselines(len(self._unsupervised), device)

    @torch.no_grad()
    def examine(self, snapshot: Snapshot) -> Findings:
        with self._timer("subgraph"):
            found = Findings(snapshot, snapshot.graph.around(snapshot.touched, self._hops))
        with self._timer("dyngcn"):
            self._run_dyngcn(found)
        with self._timer("static"):
            self._run_static(found)
        with self._timer("patterns"):
            self._run_patterns(found)
        with self._timer("trees"):
            self._run_trees(found)
        return found

    def advance(self, found: Findings) -> None:
        self._evolution = found.gru_state
        if found.oddness:
            self._baselines.advance(found.oddness, found.snapshot.index)

    def state(self) -> State:
        gru_state = list(self._evolution or ())
        return {"evolution": gru_state, "baselines": self._baselines.state()}

    def restore(self, state: State) -> None:
        if state["evolution"]:
            self._evolution = GruState(*(each.to(self._device) for each in state["evolution"]))
        self._baselines.restore(state["baselines"])

    def _run_dyngcn(self, found: Findings) -> None:
        if (network := self.members.dyngcn) and self._evolution:
            field = ReceptiveField.of(found.snapshot, found.affected)
            found.hidden, found.gru_state = network.embed(field, self._evolution)
            found.signals["dyngcn"] = network.head(found.hidden)

    def _run_static(self, found: Findings) -> None:
        snapshot, affected, scaling = found.snapshot, found.affected, self.members.scaling
        if detectors := self._unsupervised:
            part = attributed(snapshot, affected, scaling, supervised=False)
            found.oddness = self._baselines.compare(errors_of(detectors, part), snapshot, affected)
            scores = apportion(found.oddness.overall, snapshot)
            found.signals |= zip((each.name for each in detectors), scores, strict=True)
        if detectors := self._supervised:
            odds = errors_of(detectors, attributed(snapshot, affected, scaling, supervised=True))
            odds = snapshot.border.at_ends(odds.T).T[:, snapshot.new_ends]
            found.odds = dict(zip((each.name for each in detectors), odds, strict=True))
            found.signals |= {name: of_ends.mean(0) for name, of_ends in found.odds.items()}

    def _run_patterns(self, found: Findings) -> None:
        if threshold := self.members.reporting_threshold:
            found.patterns = find_patterns(found.snapshot, threshold)
            found.signals |= zip(KINDS, evidence_of(found.patterns, found.snapshot), strict=True)

    def _run_trees(self, found: Findings) -> None:
        if trees := self.members.trees:
            found.table = tree_rows(found.snapshot, found.signals)
            found.signals["trees"] = trees(found.table)


def tree_rows(snapshot: Snapshot, signals: dict[str, Tensor]) -> Tensor:
    """What the trees read: the features, then the patterns' evidence, which needs no training."""
    evidence = [signals[kind][:, None] for kind in KINDS if kind in signals]
    return torch.cat([tabulate(snapshot), *evidence], 1)
