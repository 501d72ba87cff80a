"""The process's defaults that do not suit a stream of windows."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def tune_process() -> None:
    """Call it before torch is imported."""
    # An idle OpenMP thread would spin for milliseconds, which is ruinous on a shared core.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # On CUDA, torch would compile some operations with Triton, which needs a C compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    if sys.platform == "darwin":  # see `models.threads`
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if platform.libc_ver()[0] == "glibc":
        # It would give large tensors back to the system, and fault them in again every window.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never


@contextmanager
def importing() -> Iterator[None]:
    """For importing torch, whose 300,000 objects last as long as the process.

    The garbage collector would walk through them over and over: while they are made, whenever a
    batch of records sets it off, and at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
