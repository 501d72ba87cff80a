"""Limits on OpenMP's threads. LightGBM and scikit-learn bring runtimes of their own."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from threadpoolctl import ThreadpoolController, threadpool_limits

_OF_TORCH = ThreadpoolController().select(user_api="openmp").lib_controllers


def limit_torch(threads: int) -> AbstractContextManager[object]:
    """On the calling thread, from now until any `with` block on it ends.

    `torch.set_num_threads` would also limit every thread that starts later, and clear its caches.
    Once that has been called, MKL keeps its number whatever the limit here.
    """
    torch.get_num_threads()  # a thread's first call sets the number, and would undo the limit
    undo = ExitStack()
    for runtime in _OF_TORCH:  # threadpoolctl's own `limit` takes several times as long
        undo.callback(runtime.set_num_threads, runtime.get_num_threads())
        runtime.set_num_threads(threads)
    return undo


@contextmanager
def one_training_thread() -> Iterator[None]:
    """For gradient descent on mini-batches, which gets one thread.

    A second gains nothing on such small tensors. On a busy machine it makes each step many times
    as slow, since every operation waits until both threads have had a turn.
    """
    with limit_torch(1):
        yield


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
