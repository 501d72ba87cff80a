"""Parts of snapshots for the static detectors to learn from."""

from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.models.dyngcn.batches import FANOUT
from eddywatch.models.ensemble.zscores import VIEW_COLUMNS, input_scale
from eddywatch.models.labelled_rows import stratified
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.static import DETECTORS, Detector, SubgraphBatch
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe, Track
from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.graph.snapshot import Snapshot

_WINDOWS = {False: 12, True: 48}  # without labels and with them
_TARGETS = 500


def account_labels(snapshot: Snapshot, labels: Tensor) -> Tensor:
    """For each touched account: 1 if half or more of its labelled transactions in this window,
    sent or received, are fraud, 0 if fewer are, and -1 if none has a label."""
    accounts = len(snapshot.touched)
    clean, fraud = (
        snapshot.new_ends[:, labels == label].flatten().bincount(minlength=accounts)
        for label in (0, 1)
    )
    return (fraud >= clean).long().masked_fill(clean + fraud == 0, -1)


class StaticSamples:
    """Collects unscaled samples during a pass over the history, then fits the detectors."""

    def __init__(self, recipe: Recipe, plan: Plan) -> None:
        kinds = [kind for name, kind in DETECTORS.items() if name in recipe.detectors]
        kinds = [kind for kind in kinds if plan.labelled or not kind.supervised]
        self._detectors = [kind.for_stream(VIEW_COLUMNS, recipe.seed) for kind in kinds]
        self._hops = max((detector.hops for detector in self._detectors), default=0)
        self._plan, self._chosen = plan, {key: plan.spread(n) for key, n in _WINDOWS.items()}
        self._parts: dict[bool, list[SubgraphBatch]] = {False: [], True: []}
        self._scaling = FeatureScaler(len(ACCOUNT_FEATURES)).to(recipe.device)

    def take(self, snapshot: Snapshot) -> None:
        if snapshot.index in self._chosen[False] or not self._parts[False]:
            targets = torch.randperm(len(snapshot.touched))[:_TARGETS].to(snapshot.keys.device)
            self._parts[False].append(self._part(snapshot, targets))
        if snapshot.index in self._chosen[True] and self._plan.labelled:
            labels = account_labels(snapshot, self._plan.labels_of(snapshot))
            targets, _ = stratified(labels, _TARGETS)
            self._parts[True].append(replace(self._part(snapshot, targets), y=labels[targets]))

    def fit(self, track: Track) -> tuple[FeatureScaler, tuple[Detector, ...]]:
        self._scaling.fit(torch.cat([part.own() for part in self._parts[False]]))
        labels = [part.y for part in self._parts[True] if part.y is not None]
        has_both_classes = bool(labels) and len(torch.cat(labels).unique()) == 2
        detectors = [each for each in self._detectors if has_both_classes or not each.supervised]
        for detector in track(detectors, "Fitting the static detectors", len(detectors)):
            scale = input_scale(self._scaling, supervised=detector.supervised)
            parts = self._parts[detector.supervised]
            detector.learn([replace(p, x=p.x @ scale, smoothed=p.smoothed @ scale) for p in parts])
        return self._scaling, tuple(detectors)

    def _part(self, snapshot: Snapshot, targets: Tensor) -> SubgraphBatch:
        part = snapshot.graph.around(snapshot.touched[targets], self._hops, FANOUT)
        columns = snapshot.features, snapshot.frames.newest, snapshot.keys
        return SubgraphBatch(part, *(column[part.nodes] for column in columns))
