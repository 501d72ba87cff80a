"""Small tensors that are the same for every window, and so are made once.

To make one anew takes longer than the arithmetic on a thin window. On a GPU it is also an upload,
for which the host waits.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

Value = TypeVar("Value")


@lru_cache(256)
@torch.inference_mode(False)
def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """These values as a tensor, which the caller must not change."""
    return torch.tensor(values, dtype=dtype, device=device)


def indexes(values: tuple[int, ...], like: Tensor) -> Tensor:
    """A `constant` for indexing `like`."""
    return constant(values, like.device, torch.int64)


class Folding(nn.Module):
    """A module that keeps what it works out from its own tensors, until it is loaded or moved."""

    def __init__(self) -> None:
        super().__init__()
        self._folded: dict[Hashable, Any] = {}
        self.register_load_state_dict_post_hook(Folding.unfold)

    def folded(self, compute: Callable[..., Value], *arguments: Hashable) -> Value:
        """`compute(self, *arguments)`, which the caller must not change."""
        if (key := (compute, arguments)) not in self._folded:
            with torch.inference_mode(False):
                self._folded[key] = compute(self, *arguments)
        return self._folded[key]

    def unfold(self, *_: object) -> None:
        """Call it after changing one of the module's tensors."""
        self._folded = {}

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        self.unfold()
        return super()._apply(*arguments, **options)
