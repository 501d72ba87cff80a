"""From --device to a device that is known to work, and to be the quicker."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from eddywatch.models.device_trial import try_device
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.transactions import EDGE_LIFETIME

logger = logging.getLogger(__name__)

GPU_FROM, CPU_BELOW = 5000, 2000
"""Transactions a window. On an H100 a small window's pass took about 19 ms, nearly all of it to
launch kernels. One core does 2,500 transactions in that time, and several do more."""

_ruled_out: str | None = None


class DeviceChooser:
    """The choice of the window pass's device, from --device and the windows' sizes.

    `auto` begins on the CPU. It takes a working GPU once the last ten windows average `GPU_FROM`
    transactions, and leaves it when they average under `CPU_BELOW`. The gap between the two keeps
    it from moving the graph to and fro.

    Example:
        >>> chooser = DeviceChooser("cpu")
        >>> chooser.take(1_000_000)
        >>> chooser.device.type
        'cpu'
    """

    def __init__(self, name: str) -> None:
        self.for_large = device_of(name)
        self._for_small = torch.device("cpu") if name == "auto" else self.for_large
        self.device, self._sizes = self._for_small, deque[int](maxlen=EDGE_LIFETIME)

    def __str__(self) -> str:
        if self._for_small == self.for_large:
            return str(self.device)
        return f"{self._for_small}, or {self.for_large} from {GPU_FROM:,} transactions a window"

    def take(self, transactions: int) -> None:
        """Chooses the `device` for the next window, which has so many."""
        self._sizes.append(transactions)
        mean = sum(self._sizes) / EDGE_LIFETIME
        least = CPU_BELOW if self.device == self.for_large else GPU_FROM
        if (device := self.for_large if mean >= least else self._for_small) != self.device:
            logger.info("Moving to %s, at %.0f transactions a window", device, mean)
            self.device = device

    def state(self) -> State:
        return {"sizes": [*self._sizes], "has_moved": self.device != self._for_small}

    def restore(self, state: State) -> None:
        self._sizes = deque(state["sizes"], EDGE_LIFETIME)
        self.device = self.for_large if state["has_moved"] else self._for_small


def device_of(name: str) -> torch.device:
    """The best device that `auto`, `cpu` or `cuda` allows. A GPU is tried first, once a process.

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
