"""`--workers N`: torchrun's agent starts the workers on this machine, and again if one is lost."""

import logging
import multiprocessing
import os
import sys
import threading
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from eddywatch.consumers.systems import refuse_on_windows
from eddywatch.consumers.workers.signals import holding_signals
from eddywatch.consumers.workers.worker import WorkerJob, cause_of, live
from eddywatch.stream.errors import WorkerLost

MOST_RESTARTS = 1000

_GRACE_S = 2
_PRELOADED = ["eddywatch.consumers.service.serving", "torch.distributed.elastic.multiprocessing"]

logger = logging.getLogger(__name__)


def launch(job: WorkerJob, stop: threading.Event | None = None) -> None:
    """With `stop`, until it is set or an error comes that no restart cures. Without, just once."""
    refuse_on_windows("--workers")
    _start_fork_server()
    ending, end = multiprocessing.Pipe(duplex=False)

    def pass_on(stop: threading.Event) -> None:
        stop.wait()
        end.send(None)

    if stop:
        threading.Thread(target=pass_on, args=[stop], name="stop", daemon=True).start()
    with TemporaryDirectory(prefix="eddywatch-workers-") as folder:
        failure = _run_agent(job, Path(folder), MOST_RESTARTS if stop else 0, ending, end)
    while ending.poll():
        if error := ending.recv():
            raise error
    if failure:
        raise failure


def _start_fork_server() -> None:
    """A fork of a process that has only done the imports starts at once, and shares its memory."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or those imports would search the current folder
    forkserver.set_forkserver_preload(_PRELOADED if sys.platform == "linux" else [])
    resource_tracker.ensure_running()  # starting it would let the signals in again
    with holding_signals():
        forkserver.ensure_running()


def _run_agent(
    job: WorkerJob, folder: Path, restarts: int, ending: Connection, end: Connection
) -> WorkerLost | None:
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch
    from torch.multiprocessing.spawn import ProcessContext, ProcessExitedException

    def join(workers: ProcessContext, timeout: float | None = None) -> Any:
        """The agent gives no grace period, so a broken group's last workers would get 30 s."""
        try:
            return usual_join(workers, timeout, _GRACE_S)
        except ProcessExitedException as failure:
            if restarts and not ending.poll():
                cause = cause_of(failure.error_index, failure.exit_code)
                logger.warning("%s Restarting all %d workers.", cause, job.workers)
            raise

    for name in "torch.distributed.elastic", "torch.multiprocessing.spawn":
        chatty = logging.getLogger(name)
        chatty.handlers, chatty.propagate = [logging.NullHandler()], False
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"  # it would listen on every address
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=job.workers,
        max_restarts=restarts,
        run_id="eddywatch",
        start_method="forkserver",
        signals_to_handle="",  # it would cut a stop short after 30 s
        logs_specs=DefaultLogsSpecs(str(folder)),
        local_addr="127.0.0.1",
        rdzv_backend="c10d",
        rdzv_endpoint=str(folder / "agent"),
        # Each heartbeat would lengthen the file, and there is no other agent to hear it.
        rdzv_configs={"store_type": "file", "keep_alive_interval": 86_400},
    )
    usual_join, ProcessContext.join = ProcessContext.join, join  # type: ignore[method-assign,assignment]
    try:
        elastic_launch(config, live)(job, folder, ending, end)
    except ChildFailedError as failed:
        rank, failure = failed.get_first_failure()
        return WorkerLost(cause_of(rank, failure.exitcode))
    finally:
        ProcessContext.join = usual_join  # type: ignore[method-assign]
    return None
