"""`run` as one of several workers. The leader runs the loop, and the rest its window pass."""

import os
import threading
from contextlib import ExitStack
from functools import partial

from eddywatch.consumers.engine.sharded import ShardedRunner
from eddywatch.consumers.service.serving import ServiceProcess
from eddywatch.consumers.service.sharded.checkpointer import ShardedCheckpointer
from eddywatch.consumers.service.sharded.heartbeat import Heartbeat
from eddywatch.consumers.settings import Settings
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import now_us


def serve_sharded(settings: Settings, stop: threading.Event, comm: Communicator) -> None:
    """Runs until `stop` is set on any worker."""
    with ExitStack() as stack:
        with comm.all_or_none():
            process = ServiceProcess(settings, stack, _port(settings, comm), comm.rank)
            metrics, background = process.metrics, process.background
            runner = ShardedRunner(comm, settings.device, metrics.timer)
        metrics.show_worker(comm.rank, comm.size)
        checkpointer = ShardedCheckpointer(
            process.storage, process.writer, metrics, now_us, comm, background, runner
        )
        heartbeat = Heartbeat(comm, background, metrics, stop, runner)
        if comm.rank:
            comm.serve(on_call=partial(metrics.health.beat, "following worker 0"))
        else:
            checkpointer.check_is_shared()
            with heartbeat.beating() as check_workers:
                process.lead(stop, checkpointer, runner, check_workers)


def _port(settings: Settings, comm: Communicator) -> int:
    """The workers on one machine take one port after another."""
    port = settings.metrics_port and settings.metrics_port + int(os.environ["LOCAL_RANK"])
    if port >= 2**16:
        raise EddywatchError(f"Worker {comm.rank} would need port {port}. Lower --metrics-port.")
    return port
