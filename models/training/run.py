"""A training run, as the detectors see it."""

from collections.abc import Iterable, Iterator

from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.training.plan import Plan, without_duplicates
from eddywatch.models.training.recipe import Recipe, Track, Windows
from eddywatch.models.training.subgraphs import SubgraphSamples
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import Window


class TrainingRun:
    """The history that a model is trained on, and what is known of it.

    Attributes:
        recipe: What was asked for: the seed and the device, among others.
        plan: Which windows train the window pass and which validate, and `labels_of` a snapshot.
        track: Shows progress through some items. Long work must call it, or it looks hung.
        subgraphs: Sampled parts of the snapshots. They are complete by the time of `fit`.
        scaler: The scaler of account features, which is fitted by then too.
    """

    def __init__(
        self, windows: Windows, recipe: Recipe, plan: Plan, track: Track, hops: int
    ) -> None:
        self._windows, self.recipe, self.plan, self.track = windows, recipe, plan.of_latest, track
        self._knows_fraud = plan.labelled
        self.subgraphs = SubgraphSamples(self.plan, hops)
        self.scaler = FeatureScaler(recipe.features.accounts).to(recipe.device)

    def snapshots(
        self, task: str, start: int | None = None, windows: Iterable[Window] | None = None
    ) -> Iterator[Snapshot]:
        """One more pass through a new graph.

        Args:
            task: What the progress display calls it.
            start: Earlier windows only fill the graph. Default: the first of `plan.studied`.
            windows: To pass in place of the history's own. Their labels move no feature.
        """
        start = self.plan.studied[0] if start is None else start
        labelled = self._knows_fraud and windows is None
        windows = self.track(windows or self._windows(), task, len(self.plan.indexes))
        return self.recipe.snapshots(windows, labelled=labelled, start=start)

    def windows_without_duplicates(self) -> Iterator[Window]:
        return without_duplicates(self._windows())
