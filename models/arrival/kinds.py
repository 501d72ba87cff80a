"""Which kind of planted payment a transaction resembles: the typology, and its accounts' roles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from eddywatch.models.threads import one_training_thread
from eddywatch.stream.state import State
from eddywatch.stream.typologies.roles import Chances, PaymentKind

# These were chosen on simulated towns. Training takes under a second on one core.
_HIDDEN, _STEPS, _BATCH = 64, 600, 256
_LEARNING_RATE, _WEIGHT_DECAY, _MEMORY_STEPS = 0.01, 0.3, 100
_DROPPED = 0.15  # of the inputs, so that it does not lean on one that other fraud may lack
_CLIP = 4.0  # standard deviations


@dataclass(frozen=True)
class KindClassifier:
    """A perceptron with one hidden layer, which the planted payments teach.

    It only words alerts, and has no say in any score.
    """

    kinds: list[PaymentKind]
    scaling: NDArray[np.float32]
    """[2, columns]: the mean and the standard deviation of each, after `_compressed`."""

    layers: list[NDArray[np.float32]]
    """The weights and the biases of one layer, and then of the other."""

    @classmethod
    def fit(cls, rows: NDArray[np.float32], kinds: Sequence[PaymentKind], seed: int) -> Self:
        """From rows [payments, columns], and each one's kind. Each typology weighs the same."""
        known, inputs = sorted({*kinds}), _compressed(rows)
        scaling = np.stack([inputs.mean(0), inputs.std(0) + np.float32(1e-3)])
        targets = torch.tensor([*map({kind: at for at, kind in enumerate(known)}.get, kinds)])
        sizes = Counter(kind.typology for kind in kinds)
        weights = torch.tensor([1 / sizes[kind.typology] for kind in kinds])
        layers = _trained(torch.from_numpy(_scaled(inputs, scaling)), targets, weights, seed)
        return cls(known, scaling, [each.detach().numpy() for each in layers])

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(
            [PaymentKind(*each) for each in state["kinds"]], state["scaling"], state["layers"]
        )

    def state(self) -> State:
        return vars(self) | {"kinds": [[*each] for each in self.kinds]}

    def __call__(self, row: NDArray[np.float32]) -> Chances:
        """It takes one row, since a product of matrices rounds differently with their size."""
        first, first_bias, second, second_bias = self.layers
        hidden = np.maximum(_scaled(_compressed(row), self.scaling) @ first + first_bias, 0)
        logits = hidden @ second + second_bias
        odds = np.exp(logits - logits.max())
        return dict(zip(self.kinds, (odds / odds.sum()).tolist(), strict=True))


def _compressed(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.arcsinh(np.where(np.isfinite(rows), rows, np.float32(0)))


def _scaled(inputs: NDArray[np.float32], scaling: NDArray[np.float32]) -> NDArray[np.float32]:
    return ((inputs - scaling[0]) / scaling[1]).clip(-_CLIP, _CLIP)


@one_training_thread()
@torch.enable_grad()
def _trained(inputs: Tensor, targets: Tensor, weights: Tensor, seed: int) -> list[Tensor]:
    """By RMSprop with weight decay, written out for the reason that `Adam` gives.

    It draws from a generator of its own, and so leaves the detectors' draws as they were.
    """
    random = torch.Generator().manual_seed(seed)
    width, classes = inputs.shape[1], int(targets.max()) + 1
    layers = [
        torch.randn(width, _HIDDEN, generator=random) / width**0.5,
        torch.zeros(_HIDDEN),
        torch.zeros(_HIDDEN, classes),
        torch.zeros(classes),
    ]
    first, first_bias, second, second_bias = (each.requires_grad_() for each in layers)
    squares = [*map(torch.zeros_like, layers)]
    batches = torch.multinomial(weights, _STEPS * _BATCH, replacement=True, generator=random)
    for step, rows in enumerate(batches.split(_BATCH)):
        kept = (torch.rand(_BATCH, width, generator=random) > _DROPPED) / (1 - _DROPPED)
        hidden = ((inputs[rows] * kept) @ first + first_bias).relu()
        loss = cross_entropy(hidden @ second + second_bias, targets[rows])
        rate, slopes = _LEARNING_RATE * (1 - step / _STEPS), torch.autograd.grad(loss, layers)
        for layer, slope, square in zip(layers, slopes, squares, strict=True):
            square.lerp_(slope.square(), 1 / min(step + 1, _MEMORY_STEPS))
            layer.data -= rate * (slope / (square.sqrt() + 1e-8) + _WEIGHT_DECAY * layer.data)
    return layers
