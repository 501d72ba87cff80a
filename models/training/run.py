"""A training run, as the detectors see it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from eddywatch.models.detector import DetectorInput
from eddywatch.models.ensemble.ecdf import StreamingECDF, histogram
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.training.lessons import Course, Lessons
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe, Track, Windows
from eddywatch.models.training.subgraphs import SubgraphSamples
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import UNLABELLED

_SUSPECT_SHARE = 0.015  # more than most streams' fraud, and too few to hide what is normal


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
        self._suspicion = StreamingECDF.of(torch.zeros(1, 0))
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
        rounds = self.lessons.in_windows(course, start)
        for windows in self.track(rounds, task, len(rounds)):
            yield self.recipe.snapshots(windows, labelled=False, start=start)

    def survey(self, inputs: DetectorInput) -> None:
        """Takes note of a window as it really was."""
        self.subgraphs.take(inputs.snapshot)
        if self.plan.labelled:
            self.subgraphs.take_labelled(inputs.snapshot, self.labels_of(inputs))
        elif self.lessons.finder in inputs.arrived:
            counts = histogram(inputs.arrived[self.lessons.finder][None]).cpu()
            self._suspicion = self._suspicion.learned(counts)

    def labels_of(self, inputs: DetectorInput) -> Tensor:
        """[new]: 1 for fraud, 0 for clean, and -1 for what is not to be learned.

        Without labels, it is for the snapshots that are `planted`. The real transactions that were
        most suspect on arrival may well be fraud, so they are not learned as clean.
        """
        if self.plan.labelled:
            return self.plan.labels_of(inputs.snapshot)
        labels = planted_labels(inputs.snapshot)
        if (arrived := inputs.arrived.get(self.lessons.finder)) is not None:
            is_suspect = self._suspicion.share_from(arrived[None].cpu())[0] < _SUSPECT_SHARE
            labels[(labels == 0) & is_suspect.to(labels.device)] = UNLABELLED
        return labels


def planted_labels(snapshot: Snapshot) -> Tensor:
    """[new]: as `Lessons` gives them."""
    labels = snapshot.transactions["label"]
    return torch.tensor(labels, dtype=torch.int64, device=snapshot.keys.device)
