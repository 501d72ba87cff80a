"""Threads for LightGBM and scikit-learn, which bring OpenMP runtimes of their own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def openmp_threads() -> Iterator[int]:
    """Gives the number of threads that a library may use inside. Import the library first.

    That is as many as torch has, but one on macOS. There, a second OpenMP runtime beside torch's
    crashes the process in its worker threads: github.com/pytorch/pytorch/issues/191933. The limit
    also holds for calls that take no number.
    """
    if sys.platform == "darwin":
        with threadpool_limits(1, "openmp"):
            yield 1
    else:
        yield torch.get_num_threads()
