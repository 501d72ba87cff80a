"""`--workers N`: starts the workers on this machine, and starts all again if one is lost.

The workers meet through a file in a private folder, so no rendezvous listens on the network.
"""

import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Sequence
from multiprocessing import forkserver, resource_tracker
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from eddywatch.consumers.systems import refuse_on_windows
from eddywatch.consumers.tuning import importing
from eddywatch.consumers.workers.signals import WAKE_EVERY_S, holding_signals
from eddywatch.consumers.workers.worker import StopPipe, WorkerJob, cause_of, run_worker
from eddywatch.stream.errors import WorkerLost

MAX_RESTARTS = 1000
"""In the command's life, so that a worker which always fails ends it at last."""

_GRACE_S = 2
"""After one worker fails, the others have this long before SIGTERM, and again before SIGKILL."""

_CLEAN_UP_S = 30
"""When the launcher is interrupted, workers have this long to remove their temporary files."""

_PRELOADED = ["eddywatch.consumers.service.sharded.preload"]

logger = logging.getLogger(__name__)


def launch(job: WorkerJob, stop: threading.Event | None = None) -> None:
    """Runs the job's workers.

    With `stop`, they restart until it is set or an error comes that no restart cures. Without it,
    they run once.
    """
    refuse_on_windows("--workers")
    _start_fork_server()
    pipe = StopPipe(*multiprocessing.Pipe(duplex=False))

    def pass_on(stop: threading.Event) -> None:
        stop.wait()
        pipe.stop()

    if stop:
        threading.Thread(target=pass_on, args=[stop], name="stop", daemon=True).start()
    with TemporaryDirectory(prefix="eddywatch-workers-") as folder:
        restarts = 0
        while (cause := _run_workers(job, Path(folder), restarts, pipe)) and not pipe.is_stopping():
            if not stop or restarts == MAX_RESTARTS:
                raise WorkerLost(cause)
            logger.warning("%s Restarting all %d workers.", cause, job.workers)
            restarts += 1
    pipe.raise_first_error()


def _start_fork_server() -> None:
    """A fork of a process that has only done the imports starts at once, and shares its memory."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or those imports would search the current folder
    forkserver.set_forkserver_preload(_PRELOADED if sys.platform == "linux" else [])
    resource_tracker.ensure_running()  # starting it would let the signals in again
    with holding_signals():
        forkserver.ensure_running()


def _run_workers(job: WorkerJob, folder: Path, restarts: int, pipe: StopPipe) -> str | None:
    """Returns once all have exited: with the cause of the first failure, or None if none failed."""
    with importing():
        from torch.multiprocessing.spawn import (
            ProcessExitedException,
            ProcessRaisedException,
            start_processes,
        )

    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)  # it logs each signal
    arguments = job, folder, restarts, pipe
    workers = start_processes(
        run_worker, arguments, job.workers, join=False, start_method="forkserver"
    )
    try:
        while not workers.join(WAKE_EVERY_S, _GRACE_S):
            pass
    except (ProcessExitedException, ProcessRaisedException) as failure:
        return cause_of(failure.error_index, workers.processes[failure.error_index].exitcode)
    finally:
        _terminate(workers.processes)
    return None


def _terminate(processes: Sequence[BaseProcess]) -> None:
    """Ends any that still run."""
    for process in processes:
        process.terminate()
    deadline_s = monotonic() + _CLEAN_UP_S
    for process in processes:
        process.join(max(deadline_s - monotonic(), 0))
        process.kill()
