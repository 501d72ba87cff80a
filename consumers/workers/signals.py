"""SIGTERM and Ctrl-C, which ask for a clean stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = signal.SIGINT, signal.SIGTERM

WAKE_EVERY_S = 0.2
"""The main thread must not wait for longer at a time. The system may hand a signal to any thread,
and Python runs its handler only once the main thread is awake."""


def stop_on_signals(also: threading.Event | None = None) -> threading.Event:
    """Set by Ctrl-C or SIGTERM, even by one that was held until now."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        for event in filter(None, (also, stop)):
            event.set()

    for each in _STOPPING:
        signal.signal(each, handle)
    admit_signals()
    return stop


def wait_for(stop: threading.Event) -> None:
    """For the main thread: see `WAKE_EVERY_S`."""
    while not stop.wait(WAKE_EVERY_S):
        pass


@contextmanager
def holding_signals() -> Iterator[None]:
    """Processes started in here hold them too, until they `admit_signals`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    try:
        yield
    finally:
        admit_signals()


def admit_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
