"""Parts of snapshots for the static detectors to learn from."""

from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.models.dyngcn.batches import FANOUT
from eddywatch.models.labelled_rows import stratified
from eddywatch.models.static import SubgraphBatch
from eddywatch.models.training.plan import Plan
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


class SubgraphSamples:
    """Subgraphs around random accounts, unscaled, from windows spread over the history."""

    def __init__(self, plan: Plan, hops: int) -> None:
        self._plan, self._hops = plan, hops
        self._chosen = {key: plan.spread(count) for key, count in _WINDOWS.items()}
        self._labelled: list[SubgraphBatch] = []
        self.unlabelled: list[SubgraphBatch] = []

    @property
    def labelled(self) -> list[SubgraphBatch]:
        """Around accounts that have `account_labels`. Empty unless there are both classes."""
        labels = [part.y for part in self._labelled if part.y is not None]
        return self._labelled if labels and len(torch.cat(labels).unique()) == 2 else []

    def take(self, snapshot: Snapshot) -> None:
        if snapshot.index in self._chosen[False] or not self.unlabelled:
            targets = torch.randperm(len(snapshot.touched))[:_TARGETS].to(snapshot.keys.device)
            self.unlabelled.append(self._part(snapshot, targets))

    def take_labelled(self, snapshot: Snapshot, labels: Tensor) -> None:
        if snapshot.index in self._chosen[True]:
            labels = account_labels(snapshot, labels)
            targets, _ = stratified(labels, _TARGETS)
            self._labelled.append(replace(self._part(snapshot, targets), y=labels[targets]))

    def _part(self, snapshot: Snapshot, targets: Tensor) -> SubgraphBatch:
        part = snapshot.graph.around(snapshot.touched[targets], self._hops, FANOUT)
        return SubgraphBatch.of_snapshot(snapshot, part)
