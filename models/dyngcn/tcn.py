"""The temporal convolution over each account's last ten embeddings."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

DILATIONS = (1, 2, 4, 2)
"""With kernel 2, these reach exactly ten steps."""

STEPS = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)
"""The order in which `TCN` takes its steps. In it, each level reads two unbroken slices."""

# Only step 9 is wanted at the top, so the levels compute steps 1 3 5 7 9, then 3 5 7 9, then
# 7 9, then 9: twelve of the forty. Each reads its first and its last so many inputs.
_OUTPUTS = (5, 4, 2, 1)


class TCN(nn.Module):
    """A causal, residual TCN: h_t ← h_t + ReLU(A h_(t-d) + B h_t + b), for each dilation d."""

    def __init__(self, width: int) -> None:
        super().__init__()
        bound = (2 * width) ** -0.5
        self.kernels = nn.Parameter(
            torch.empty(len(DILATIONS), width, 2, width).uniform_(-bound, bound)
        )
        """[level, output, A or B, input]."""

        self.biases = nn.Parameter(torch.zeros(len(DILATIONS), width))

    def forward(self, hidden: Tensor, *, convolve: bool = False) -> Tensor:
        """[nodes, width] at the newest step, from [`STEPS`, nodes, width].

        Both ways give the same sums. A CPU does them up to twice as fast as a convolution, but
        only forwards, and only in shapes that it has seen before.
        """
        level = _convolved if convolve else _multiplied
        for outputs, kernel, bias in zip(_OUTPUTS, self.kernels, self.biases, strict=True):
            hidden = level(hidden, outputs, kernel, bias)
        return hidden[0]


def _multiplied(hidden: Tensor, outputs: int, kernel: Tensor, bias: Tensor) -> Tensor:
    past, present = hidden[:outputs].flatten(0, 1), hidden[-outputs:].flatten(0, 1)
    change = torch.addmm(bias, past, kernel[:, 0].T).addmm_(present, kernel[:, 1].T).relu_()
    return (present + change).view(outputs, *hidden.shape[1:])


def _convolved(hidden: Tensor, outputs: int, kernel: Tensor, bias: Tensor) -> Tensor:
    image, kernel = hidden[None].permute(0, 3, 1, 2), kernel[:, :, None].permute(0, 3, 1, 2)
    change = conv2d(image, kernel, bias, dilation=(len(hidden) - outputs, 1))
    return change[0].permute(1, 2, 0).relu_().add_(hidden[-outputs:])
