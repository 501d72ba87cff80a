"""An optimiser for matrices, which needs several times fewer steps than Adam."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS, _A, _B, _C = 5, 3.4445, -4.775, 2.0315  # as in `torch.optim.Muon`
_ADAMS_SIZE = 0.2  # the root mean square of a step of Adam's, over its learning rate


class Muon:
    """Muon: Nesterov's momentum, with each step's singular values all moved close to 1.

    A layer's inputs are strongly correlated here, as an account's sums over several spans are. So
    a few directions fill its gradient, and Adam is slow to learn all the others.

    `torch.optim.Muon` works in bfloat16, which many processors lack, and imports torch's compiler.

    Args:
        matrices: The tensors to learn.
        learning_rate: On the scale of Adam's.
        weight_decay: The L2 penalty.

    Example:
        >>> x = torch.zeros(2, 2, requires_grad=True)
        >>> (x.diagonal() @ torch.tensor([-1.0, -0.02])).backward()
        >>> Muon([x], learning_rate=1, weight_decay=0).step()
        >>> bool(x[1, 1] > x[0, 0] / 2)
        True
    """

    def __init__(
        self, matrices: Iterable[Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        self._learning_rate, self._weight_decay = learning_rate, weight_decay
        self._momenta = {each: torch.zeros_like(each) for each in matrices}

    @torch.no_grad()
    def step(self) -> None:
        """As in `Adam`."""
        for matrix, momentum in self._momenta.items():
            if matrix.grad is not None:
                gradient, matrix.grad = matrix.grad.add_(matrix, alpha=self._weight_decay), None
                ahead = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
                rate = self._learning_rate * _ADAMS_SIZE * max(matrix.shape) ** 0.5
                matrix.sub_(_orthogonalised(ahead), alpha=rate)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Roughly U Vᵀ for a matrix U S Vᵀ, by the Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=_B, alpha=_C), matrix, beta=_A)
    return matrix
