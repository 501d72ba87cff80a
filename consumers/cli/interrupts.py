"""Turns Ctrl-C, SIGTERM and SIGHUP into `SystemExit`, so that a command cleans up."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEATS_S = 2
"""A second signal within this time is ignored, so that it cannot interrupt the cleanup. A process
group often gets a signal twice, because a parent passes it on."""


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Exits with 128 plus a signal's number. A signal that is ignored, as by nohup, stays so."""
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
