"""A training run, as the detectors see it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.training.lessons import Course, Lessons
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe, Track, Windows
from eddywatch.models.training.subgraphs import SubgraphSamples
from eddywatch.stream.graph.snapshot import Snapshot


class TrainingRun:
    """The history that a model is trained on, and what is known of it.

    Attributes:
        recipe: What was asked for: the seed and the device, among others.
        plan: Which windows train the window pass and which validate, and `labels_of` a snapshot.
        track: Shows progress through some items. Long work must call it, or it looks hung.
        lessons: The history with schemes planted in it.
        subgraphs: Sampled parts of the snapshots. They are complete by the time of `fit`.
        scaler: The scaler of account features, which is fitted by then too.
    """

    def __init__(
        self,
        windows: Windows,
        recipe: Recipe,
        plan: Plan,
        lessons: Lessons,
        track: Track,
        hops: int,
    ) -> None:
        self._windows, self.recipe, self.plan, self.track = windows, recipe, plan.of_latest, track
        self._knows_fraud, self.lessons = plan.labelled, lessons
        self.subgraphs = SubgraphSamples(self.plan, hops)
        self.scaler = FeatureScaler(recipe.features.accounts).to(recipe.device)

    def snapshots(self, task: str, start: int | None = None) -> Iterator[Snapshot]:
        """One more pass through a new graph.

        Args:
            task: What the progress display calls it.
            start: Earlier windows only fill the graph. Default: the first of `plan.studied`.
        """
        start = self.plan.studied[0] if start is None else start
        windows = self.track(self._windows(), task, len(self.plan.indexes))
        return self.recipe.snapshots(windows, labelled=self._knows_fraud, start=start)

    def planted(
        self, task: str, course: Course, start: int | None = None
    ) -> Iterator[Iterator[Snapshot]]:
        """The same for each round of the `lessons`, whose labels move no feature."""
        start = self.plan.studied[0] if start is None else start
        rounds = self.lessons.in_windows(course)
        for windows in self.track(rounds, task, len(rounds)):
            yield self.recipe.snapshots(windows, labelled=False, start=start)

    def labels_of(self, snapshot: Snapshot) -> Tensor:
        """[new]: 1 for fraud, 0 for clean, and -1 for what is not to be learned. Without labels,
        it is for the snapshots that are `planted`."""
        if self.plan.labelled:
            return self.plan.labels_of(snapshot)
        return torch.tensor(
            snapshot.transactions["label"], dtype=torch.int64, device=snapshot.keys.device
        )
