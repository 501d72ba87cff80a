"""The temporal convolution over each account's last ten embeddings."""

import torch
from torch import Tensor, nn

DILATIONS = (1, 2, 4, 2)
"""With kernel 2, these reach exactly ten steps."""

STEPS = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)
"""The order in which `TCN` takes its steps. In it, each level reads two unbroken slices."""

# Only step 9 is wanted at the top, so the levels compute steps 1 3 5 7 9, then 3 5 7 9, then
# 7 9, then 9: twelve of the forty. Each reads its first and its last so many inputs.
_OUTPUTS = (5, 4, 2, 1)


class TCN(nn.Module):
    """Causal and residual: h_t ← h_t + ReLU(A h_(t-d) + B h_t + b), for each dilation d."""

    def __init__(self, width: int) -> None:
        super().__init__()
        bound = (2 * width) ** -0.5
        shape = len(DILATIONS), width, width
        self.past = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.present = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(len(DILATIONS), width))

    def forward(self, history: Tensor) -> Tensor:
        """[nodes, width] at the newest step, from [`STEPS`, nodes, width]."""
        nodes, hidden = history.shape[1], history.flatten(0, 1)
        for outputs, a, b, bias in zip(_OUTPUTS, self.past, self.present, self.bias, strict=True):
            past, present = hidden[: outputs * nodes], hidden[len(hidden) - outputs * nodes :]
            hidden = present + torch.addmm(bias, past, a).addmm_(present, b).relu_()
        return hidden
