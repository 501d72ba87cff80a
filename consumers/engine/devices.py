"""From --device to a device that is known to work."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from eddywatch.models.device_trial import try_device
from eddywatch.stream.errors import EddywatchError

logger = logging.getLogger(__name__)

_ruled_out: str | None = None


def device_of(name: str) -> torch.device:
    """The device for `auto`, `cpu` or `cuda`. A GPU is tried first, once in a process's life.

    If it fails, `cuda` is refused, and `auto` gives the CPU and logs why.
    """
    if name != "cpu":
        if not (cause := _ruled_out or gpu_fault()):
            return torch.device("cuda")
        if name == "cuda":
            raise refusal_of_cuda(cause)
        if torch.cuda.is_available():
            _warn_once(cause)
    return torch.device("cpu")


def gpu_fault() -> str | None:
    """Why this process cannot use its current GPU, if it cannot."""
    return _fault_in_trial() if torch.cuda.is_available() else "torch finds no CUDA GPU"


def refusal_of_cuda(cause: str) -> EddywatchError:
    return EddywatchError(f"--device is cuda, but {cause}. Use auto or cpu.")


def failure_of_gpu(error: Exception) -> str:
    """An error from a GPU as a cause, without torch's lines of advice on debugging."""
    said = str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__
    return f"the GPU failed its trial: {said}"


@contextmanager
def ruling_out_gpu(cause: str | None) -> Iterator[None]:
    """Inside, a cause counts as a fault of the GPU, as when another worker has none."""
    global _ruled_out
    before, _ruled_out = _ruled_out, cause
    try:
        yield
    finally:
        _ruled_out = before


@cache
def _fault_in_trial() -> str | None:
    try:
        try_device(torch.device("cuda"))
    except Exception as error:  # torch, the driver and Triton each raise kinds of their own
        return failure_of_gpu(error)
    return None


@cache
def _warn_once(cause: str) -> None:
    logger.warning("Using the CPU, because %s.", cause)
