"""Fitting DynGCN as it is served: window after window, carrying its evolving weights along."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from eddywatch.models.dyngcn import DynGCN, GruState
from eddywatch.models.dyngcn.batches import TrainingBatch
from eddywatch.models.quality import average_precision


@dataclass(frozen=True)
class Descent:
    """The defaults are the product's. `paper` gives the original's."""

    epochs: int = 30
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    span: int = 3
    """Windows to a step, and so how far back-propagation reaches through the GRU."""

    balance: float = 0.5
    """Fraud weighs (clean / fraud) to this power."""

    label_dropout: float = 0.15
    """The share of steps that see no known fraud, so that the model outlasts a gap in labels."""

    averaging: float = 2.0
    """The parameters that are kept are a moving average over about this many epochs."""

    settling: float = 0.6
    """The share of the epochs that validation may not choose: early on it is mostly luck."""

    patience: int = 8

    @classmethod
    def paper(cls) -> "Descent":
        return cls(100, 0.001, 0.0005, label_dropout=0, averaging=0, settling=0, patience=100)


def descend(
    network: DynGCN,
    courses: Sequence[Sequence[TrainingBatch]],
    validation: Sequence[TrainingBatch],
    descent: Descent,
    track: Callable[[range], Iterable[int]] = iter,
) -> DynGCN:
    """The network at its best epoch on the validation lessons, or at its last without any.

    Each course is one telling of the same windows, and the epochs take them in turn.
    """
    learner = _Learner(network, courses[0], descent)
    best, best_quality, best_epoch = learner.averaged, -1.0, 0
    for epoch in track(range(descent.epochs)):
        gru_state = learner.study(courses[epoch % len(courses)])
        if not validation or epoch < int(descent.settling * descent.epochs):
            continue
        if (quality := _quality(learner.averaged, gru_state, validation)) > best_quality:
            best, best_quality, best_epoch = deepcopy(learner.averaged), quality, epoch
        elif epoch - best_epoch >= descent.patience:
            break
    return best.eval().requires_grad_(False)


class _Learner:
    def __init__(self, network: DynGCN, course: Sequence[TrainingBatch], descent: Descent) -> None:
        self._network, self._descent = network.train().requires_grad_(), descent
        self._optimiser = torch.optim.Adam(
            network.parameters(),
            descent.learning_rate,
            weight_decay=descent.weight_decay,
            fused=True,
        )
        steps = -(-len(course) // descent.span)
        total = sum(float(batch.weights.sum()) for batch in course)
        fraud = sum(float(batch.weights @ batch.labels) for batch in course)
        self._fraud_weight = torch.tensor(((total - fraud + 1) / (fraud + 1)) ** descent.balance)
        self._step_weight = max(total, 1) / steps
        decay = 1 - 1 / max(descent.averaging * steps, 1)
        self._average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay))

    @property
    def averaged(self) -> DynGCN:
        return cast(DynGCN, self._average.module.eval())

    def study(self, course: Sequence[TrainingBatch]) -> GruState:
        """One epoch. Gives the evolution at its end."""
        gru_state = self._network.start()
        for start in range(0, len(course), self._descent.span):
            hide_labels = bool(torch.rand(()) < self._descent.label_dropout)
            losses = []
            for batch in course[start : start + self._descent.span]:
                logits, gru_state = self._network(batch.field, gru_state, hide_labels=hide_labels)
                losses.append(self._loss(logits, batch))
            self._step(torch.stack(losses).sum() / self._step_weight)
            gru_state = gru_state.detach()
        return gru_state

    def _loss(self, logits: Tensor, batch: TrainingBatch) -> Tensor:
        return binary_cross_entropy_with_logits(
            logits, batch.labels, batch.weights, reduction="sum", pos_weight=self._fraud_weight
        )

    def _step(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0, foreach=True)
        self._optimiser.step()
        self._average.update_parameters(self._network)


@torch.no_grad()
def _quality(network: DynGCN, gru_state: GruState, batches: Sequence[TrainingBatch]) -> float:
    scores = []
    for batch in batches:
        logits, gru_state = network(batch.field, gru_state)
        scores.append(logits)
    labels = torch.cat([batch.labels for batch in batches])
    weights = torch.cat([batch.weights for batch in batches])
    return average_precision(labels, torch.cat(scores), weights)
