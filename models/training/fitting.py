"""Training a whole model, through the same graph and the same detectors that serve it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddywatch.models.dyngcn import Architecture, DynGCN
from eddywatch.models.dyngcn.batches import TrainingBatch
from eddywatch.models.dyngcn.corruption import corrupted
from eddywatch.models.ensemble.drift import SETTLING_WINDOWS, Drift, sample
from eddywatch.models.ensemble.ensemble import Members, Panel, tree_rows
from eddywatch.models.ensemble.fusion import ScoreFusion
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.model import Model
from eddywatch.models.patterns import KINDS, evidence_of, find_patterns
from eddywatch.models.seeding import seeded
from eddywatch.models.training.descent import descend
from eddywatch.models.training.plan import Plan, without_duplicates
from eddywatch.models.training.recipe import Recipe, Track, Windows, untracked
from eddywatch.models.training.samples import StaticSamples
from eddywatch.models.training.stacking import stack
from eddywatch.models.trees import Trees
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import EDGE_LIFETIME, Window

# Memory and time follow the nodes in DynGCN's fields. A window costs about as much as 300 more.
_NODES_KEPT = {False: 100_000, True: 400_000}  # without labels and with them
_NODES_STUDIED = {False: 800_000, True: 5_000_000}
_WINDOW_NODES = 300
_COURSES, _FEWEST_EPOCHS = 3, 4
_CALIBRATION_WINDOWS = 100


def train(windows: Windows, recipe: Recipe, plan: Plan, track: Track = untracked) -> Model:
    """The same windows and recipe give the same model, on one machine's CPU."""
    with seeded(recipe.seed), torch.enable_grad():
        return _Training(windows, recipe, plan, track).run()


class _Training:
    def __init__(self, windows: Windows, recipe: Recipe, plan: Plan, track: Track) -> None:
        self._windows, self._recipe, self._plan, self._track = windows, recipe, plan, track
        self._threshold = recipe.reporting_threshold if "patterns" in recipe.detectors else None
        self._node_limit = int(np.clip(_NODES_KEPT[plan.labelled] / len(plan.studied), 400, 6000))
        self._row_limit = ROWS_KEPT // len(plan.studied)
        self._lessons: list[TrainingBatch] = []
        self._examples: dict[bool, list[LabelledRows]] = {False: [], True: []}  # by "validates"
        self._latest = plan.studied[-_CALIBRATION_WINDOWS:][0]

    def run(self) -> Model:
        samples = StaticSamples(self._recipe, self._plan)
        for snapshot in self._pass("Building the graph", self._plan.studied[0]):
            samples.take(snapshot)
            if self._plan.labelled:
                self._take_labelled(snapshot)
        scaling, static = samples.fit(self._track)
        members = Members(scaling, self._dyngcn(), static, self._trees(), self._threshold)
        blend = self._blend(members)
        if self._plan.labelled:
            members = self._caught_up(members)
            deque(self._signals("Taking histograms", members, self._latest), maxlen=0)
        drift, recipe = Drift.since(members.signals, self._settled), self._recipe
        return Model.of(
            members, blend, drift, recipe.window_us, recipe.label_delay_us, recipe.memory
        )

    def _pass(
        self, task: str, start: int, windows: Iterable[Window] | None = None
    ) -> Iterator[Snapshot]:
        windows = self._track(windows or self._windows(), task, len(self._plan.indexes))
        snapshots = self._recipe.snapshots(windows, labelled=self._plan.labelled)
        return (snapshot for snapshot in snapshots if snapshot.index >= start)

    def _take_labelled(self, snapshot: Snapshot) -> None:
        labels = self._plan.labels_of(snapshot)
        if "dyngcn" in self._recipe.detectors:
            self._lessons.append(self._lesson(snapshot))
        if "trees" in self._recipe.detectors:
            signals = {}
            if self._threshold:
                evidence = evidence_of(find_patterns(snapshot, self._threshold), snapshot)
                signals = dict(zip(KINDS, evidence, strict=True))
            examples = LabelledRows.drawn(tree_rows(snapshot, signals), labels, self._row_limit)
            self._examples[snapshot.index >= self._plan.validation_from].append(examples)

    def _dyngcn(self) -> DynGCN | None:
        if "dyngcn" not in self._recipe.detectors:
            return None
        teaching = [each for each in self._lessons if each.index < self._plan.validation_from]
        courses = [teaching] if self._plan.labelled else self._corrupted_courses()
        nodes = sum(len(batch.field.frames) + _WINDOW_NODES for batch in courses[0])
        affordable = max(_NODES_STUDIED[self._plan.labelled] // nodes, _FEWEST_EPOCHS)
        usual = self._recipe.descent
        span = min(usual.span, len(courses[0]) // 20 + 1)  # few windows need a step for each
        descent = replace(usual, epochs=min(affordable, usual.epochs), span=span)
        network = DynGCN(Architecture()).to(self._recipe.device)
        network.fit_scaling([batch.field for batch in courses[0]])
        validation = self._lessons[len(teaching) :]
        return descend(network, courses, validation, descent, self._epochs("Training DynGCN"))

    def _epochs(self, task: str) -> Callable[[range], Iterable[int]]:
        return lambda epochs: self._track(epochs, task, len(epochs))

    def _lesson(self, snapshot: Snapshot) -> TrainingBatch:
        return TrainingBatch.of(snapshot, self._plan.labels_of(snapshot), self._node_limit)

    def _corrupted_courses(self) -> list[list[TrainingBatch]]:
        random, courses = np.random.default_rng(self._recipe.seed), []
        for _ in range(_COURSES):
            windows = corrupted(without_duplicates(self._windows()), random)
            snapshots = self._pass("Planting false transactions", self._plan.studied[0], windows)
            courses.append(list(map(self._lesson, snapshots)))
        return courses

    def _trees(self) -> Trees | None:
        if not self._examples[False]:
            return None
        teaching, validation = (LabelledRows.join(self._examples[key]) for key in (False, True))
        return Trees.fit(teaching, validation, self._recipe.seed)

    def _signals(
        self, task: str, members: Members, start: int
    ) -> Iterator[tuple[Snapshot, Tensor]]:
        """The members' raw signals from this window on. It leaves a sample of them for drift."""
        panel = Panel(members, self._recipe.device)
        self._settled: list[Tensor] = []
        for count, snapshot in enumerate(self._pass(task, start - 2 * EDGE_LIFETIME)):
            found = panel.examine(snapshot)
            panel.advance(found)
            if snapshot.index >= start:
                raw = torch.stack([found.signals[name] for name in members.signals])
                if count >= SETTLING_WINDOWS:
                    self._settled.append(sample(snapshot, raw))
                yield snapshot, raw

    def _blend(self, members: Members) -> ScoreFusion:
        """Calibrated on the latest windows. With labels those are the ones that validate."""
        plan, past, labelled = self._plan, [], []
        start = plan.validation_from if plan.labelled else self._latest
        limit = ROWS_KEPT // sum(index >= start for index in plan.indexes)
        for snapshot, raw in self._signals("Calibrating", members, start):
            past.append(raw[:, torch.randperm(raw.shape[1])[:limit]])
            if plan.labelled:
                labelled.append(LabelledRows.drawn(raw.T, plan.labels_of(snapshot), limit))
        logistic = stack(members.signals, LabelledRows.join(labelled)) if plan.labelled else None
        return ScoreFusion.calibrated(members.signals, torch.cat(past, 1), logistic)

    def _caught_up(self, members: Members) -> Members:
        """Once the blend is fixed, the latest windows, which validated, can teach too."""
        network, trees = members.dyngcn, members.trees
        if network:
            descent = replace(self._recipe.descent, epochs=_FEWEST_EPOCHS)
            network = descend(network, [self._lessons], [], descent, self._epochs("Catching up"))
        if trees:
            examples = LabelledRows.join(self._examples[False] + self._examples[True])
            trees = Trees.fit(examples, trees.rounds, self._recipe.seed)
        return replace(members, dyngcn=network, trees=trees)
