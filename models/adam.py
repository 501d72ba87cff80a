"""The graph networks' optimiser."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim.adam import adam


class Adam:
    """Adam with an L2 penalty and clipped gradients, through torch's functional interface.

    `torch.optim.Adam` takes the same steps, but first imports torch's compiler. That takes three
    seconds, which is longer than a cold start's training.

    Args:
        parameters: The tensors to learn.
        learning_rate: The size of a step.
        weight_decay: The L2 penalty.
        max_norm: A longer gradient is scaled down to this length.

    Example:
        >>> x = torch.zeros((), requires_grad=True)
        >>> (x - 3).square().backward()
        >>> Adam([x], learning_rate=0.5, weight_decay=0, max_norm=1).step()
        >>> round(x.item(), 3)
        0.5
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        weight_decay: float,
        max_norm: float,
    ) -> None:
        self._learning_rate, self._weight_decay = learning_rate, weight_decay
        self._max_norm = max_norm
        self._slots = [
            (each, torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(()).float())
            for each in parameters
        ]

    @torch.no_grad()
    def step(self) -> None:
        """One step for each parameter that has a gradient, which it then clears."""
        used = (slot for slot in self._slots if slot[0].grad is not None)
        parameters, means, squares, steps = map(list, zip(*used, strict=True))
        clip_grad_norm_(parameters, self._max_norm, foreach=True)
        adam(
            parameters,
            [each.grad for each in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for each in parameters:
            each.grad = None
