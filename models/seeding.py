"""Randomness that repeats, and that leaves the caller's own alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import torch

from eddywatch.stream.errors import EddywatchError


def check_seed(seed: object) -> None:
    if not isinstance(seed, Integral):
        raise EddywatchError(f"seed: expected a whole number, got {seed!r}.")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside, torch draws from `seed`, on the CPU and on CUDA if that is in use.

    Afterwards its generators are as they were. Threads share them, so only one may draw.
    """
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
