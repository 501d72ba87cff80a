"""Ctrl-C, SIGTERM and SIGHUP as an exception, so that a command cleans up on its way out."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEATS_S = 2
"""A signal to a process group often comes twice, as a parent passes it on. The repeat must not
cut the cleaning up short, but someone who insists later can."""


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """The status is 128 plus the signal's number. One that is ignored, as by nohup, stays so."""
    status, raised_s = 0, -math.inf

    def handle(number: int, _: object) -> None:
        nonlocal status, raised_s
        if monotonic() - raised_s > _REPEATS_S:
            status, raised_s = 128 + number, monotonic()
            raise SystemExit(status)

    heeded = [each for each in _SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, handle) for each in heeded}
    try:
        yield
    except Exception:
        if status:  # DuckDB and Arrow turn an exception in their midst into an error of their own
            raise SystemExit(status) from None
        raise
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
