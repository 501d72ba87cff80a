"""Fitting DynGCN as it is served: window after window, carrying its evolving weights along."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import get_ema_multi_avg_fn

from eddywatch.models.adam import Adam
from eddywatch.models.dyngcn.batches import TrainingBatch
from eddywatch.models.dyngcn.head import Head
from eddywatch.models.dyngcn.network import DynGCN, GruState
from eddywatch.models.muon import Muon
from eddywatch.models.quality import average_precision
from eddywatch.models.threads import one_training_thread

if TYPE_CHECKING:
    from eddywatch.models.training.descent import Descent


@one_training_thread()
def descend(
    network: DynGCN,
    passes: Sequence[Sequence[TrainingBatch]],
    validation: Sequence[TrainingBatch],
    descent: "Descent",
    track: Callable[[range], Iterable[int]] = iter,
) -> DynGCN:
    """The network at its best epoch on the validation batches, or at its last without any.

    Each pass holds the same windows, and the epochs take the passes in turn.
    """
    optimiser = _Optimiser(network, passes[0], descent)
    best, best_quality, best_epoch = optimiser.averaged, -1.0, 0
    for epoch in track(range(descent.epochs)):
        gru_state = optimiser.epoch(passes[epoch % len(passes)])
        if not validation or epoch < int(descent.settling * descent.epochs):
            continue
        if (quality := _quality(optimiser.averaged, gru_state, validation)) > best_quality:
            best, best_quality, best_epoch = deepcopy(optimiser.averaged), quality, epoch
        elif epoch - best_epoch >= descent.patience:
            break
    return best.eval().requires_grad_(False)


class _Optimiser:
    """A network in training, with its optimisers and a moving average of its parameters."""

    def __init__(
        self, network: DynGCN, batches: Sequence[TrainingBatch], descent: "Descent"
    ) -> None:
        self._network, self._descent = network.train().requires_grad_(), descent
        self._parameters = [*network.parameters()]
        matrices = _matrices(network) if descent.muon_rate else []
        others = (each for each in self._parameters if each not in {*matrices})
        self._adam = Adam(others, descent.learning_rate, descent.weight_decay, max_norm=1)
        self._muon = Muon(matrices, descent.muon_rate, descent.weight_decay)
        steps = -(-len(batches) // descent.span)
        total = sum(float(batch.weights.sum()) for batch in batches)
        fraud = sum(float(batch.weights @ batch.labels) for batch in batches)
        self._fraud_weight = torch.tensor(((total - fraud + 1) / (fraud + 1)) ** descent.balance)
        self._step_weight = max(total, 1) / steps
        self.averaged = deepcopy(network).eval()
        self._averages = [*self.averaged.parameters()]
        self._decay, self._has_begun = 1 - 1 / max(descent.averaging * steps, 1), False

    def epoch(self, batches: Sequence[TrainingBatch]) -> GruState:
        """One epoch. Gives the GRUs' state at its end."""
        gru_state = self._network.start()
        for start in range(0, len(batches), self._descent.span):
            hide_labels = bool(torch.rand(()) < self._descent.label_dropout)
            losses = []
            for batch in batches[start : start + self._descent.span]:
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
        loss.backward()
        self._adam.step()
        self._muon.step()
        average = get_ema_multi_avg_fn(self._decay if self._has_begun else 0)
        average(self._averages, self._parameters, None)
        self._has_begun = True


def _matrices(network: DynGCN) -> list[Tensor]:
    """Those of the two graph layers, and of the head's hidden layer."""
    of_head = [network.head.first.weight] if isinstance(network.head, Head) else []
    return [network.first.initial, network.second.initial, *of_head]


@torch.no_grad()
def _quality(network: DynGCN, gru_state: GruState, batches: Sequence[TrainingBatch]) -> float:
    scores = []
    for batch in batches:
        logits, gru_state = network(batch.field, gru_state)
        scores.append(logits)
    labels = torch.cat([batch.labels for batch in batches])
    weights = torch.cat([batch.weights for batch in batches])
    return average_precision(labels, torch.cat(scores), weights)
