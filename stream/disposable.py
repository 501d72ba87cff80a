"""Memory that a checkpoint is read into, and that is given back while the state is restored."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_BYTES = 2 << 20  # a huge page; a mapping for each smaller array would run into their limit
_STEP_BYTES = 16 << 20  # the most that is held twice


class _Disposable(mmap.mmap):
    is_spent = False


def disposable_bytes(count: int) -> NDArray[np.uint8]:
    """An array to read into, which `move_into` may use up."""
    if count < _LEAST_BYTES:
        return np.empty(count, np.uint8)
    memory = _Disposable(-1, count, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux has them, and not each build of it
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(count, np.uint8, memory)


def move_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Copies a whole array to the start of another. If it is disposable, that uses it up."""
    memory: object = source
    while isinstance(memory, np.ndarray):
        memory = memory.base
    to, data = target[: len(source)].view(np.uint8), source.view(np.uint8)
    if not isinstance(memory, _Disposable) or len(memory) != len(data):
        to[:] = data
        return
    if memory.is_spent:
        raise ValueError("this state has been restored already. Load its checkpoint again")
    memory.is_spent = True
    for start in range(0, len(data), _STEP_BYTES):
        to[start : start + _STEP_BYTES] = data[start : start + _STEP_BYTES]
        memory.madvise(mmap.MADV_DONTNEED, start, _STEP_BYTES)
