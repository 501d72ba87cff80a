"""`run` as one of several workers. Only the leader runs the loop, so there is one producer."""

import os
import threading
from contextlib import ExitStack
from functools import partial

from eddywatch.consumers.engine.devices import device_of
from eddywatch.consumers.engine.setup import explaining_out_of_memory
from eddywatch.consumers.engine.sharded import LocalData, ShardedRunner
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.serving import ServiceProcess
from eddywatch.consumers.service.sharded.checkpointer import ShardedCheckpointer
from eddywatch.consumers.service.sharded.processor import ShardedProcessor
from eddywatch.consumers.settings import Settings
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.times import now_us


def serve_sharded(settings: Settings, stop: threading.Event, comm: Communicator) -> None:
    """Runs until `stop` is set on any worker."""
    comm.stop, local = stop, LocalData()

    @explaining_out_of_memory()
    def own_part() -> State:
        return {"held": processor.held(), "runner": runner.state()}

    with ExitStack() as stack:
        with comm.all_or_none():
            process = ServiceProcess(settings, stack, _port(settings, comm), leads=not comm.rank)
            metrics, storage = process.metrics, process.storage
            runner = ShardedRunner(comm, device_of(settings.device), metrics.timer, local)
            processor = ShardedProcessor(settings, metrics, now_us, process.read_ahead, comm, local)
        checkpointer = ShardedCheckpointer(
            storage, process.background, metrics, now_us, comm, local, own_part
        )
        counter = _CommitCounter(metrics, comm, local)
        if comm.rank:
            stack.callback(processor.disconnect_own)
            comm.serve(on_call=partial(metrics.health.beat, "following worker 0"))
        else:
            checkpointer.check_is_shared()
            process.lead(stop, processor, checkpointer, runner, comm.keep_alive, counter.on_commit)


class _CommitCounter:
    """The link from a commit to the followers' metrics, which count only what is committed."""

    def __init__(self, metrics: Metrics, comm: Communicator, local: LocalData) -> None:
        self._metrics, self._comm, self._local = metrics, comm, local
        metrics.show_worker(comm.rank, comm.size)
        comm.expose(self)

    def on_commit(self, results: int) -> None:
        self._comm.call_each(self._count, results)

    @remote("metrics.count")
    def _count(self, results: int) -> None:
        """The commit had the last so many. Any earlier ones are from a replay, or were aborted."""
        kept, self._local.results = self._local.results, []
        for result in kept[-results:] if results else ():
            self._metrics.count_scored(result)
        self._metrics.show_traffic(self._comm.sent_bytes)


def _port(settings: Settings, comm: Communicator) -> int:
    """The workers on one machine take one port after another."""
    port = settings.metrics_port and settings.metrics_port + int(os.environ["LOCAL_RANK"])
    if port >= 2**16:
        raise EddywatchError(f"Worker {comm.rank} would need port {port}. Lower --metrics-port.")
    return port
