"""The leader's sign of life to the other workers."""

import threading
from concurrent.futures import Executor, Future
from time import monotonic

from eddywatch.consumers.engine.sharded import ShardedRunner
from eddywatch.consumers.metrics import Metrics
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.procedures import remote

BEAT_EVERY_S = 0.5
"""Well under the least --worker-timeout. It is also how soon a follower's stop is heard."""


class Heartbeat:
    """A call that tells the followers that the leader has not hung, and whether it is ready.

    They answer whether they have been told to stop, and if one has, all do.

    Args:
        background: The leader's one thread that may use the communicator.
    """

    def __init__(
        self,
        comm: Communicator,
        background: Executor,
        metrics: Metrics,
        stop: threading.Event,
        runner: ShardedRunner,
    ) -> None:
        self._comm, self._background, self._metrics = comm, background, metrics
        self._stop, self._runner = stop, runner
        self._beating: Future[None] | None = None
        self._beat_s, self._was_ready = monotonic(), False
        comm.expose(self)

    def keep_alive(self) -> None:
        """Never waits. It raises if an earlier beat found a worker lost."""
        if self._beating:
            if not self._beating.done():
                return
            self._beating.result()
        is_ready = self._metrics.health.ready
        if is_ready != self._was_ready or monotonic() - self._beat_s >= BEAT_EVERY_S:
            self._beat_s, self._was_ready = monotonic(), is_ready
            self._beating = self._background.submit(self._beat, is_ready)

    def _beat(self, is_ready: bool) -> None:
        if any(self._comm.call_each(self._answer, is_ready)):
            self._stop.set()

    @remote("heartbeat")
    def _answer(self, is_ready: bool) -> bool:
        self._metrics.show_traffic(self._comm.sent_bytes)
        if self._comm.rank:
            self._metrics.health.ready = is_ready
            if is_ready:  # a start may have loaded a checkpoint, and then gone on without it
                self._runner.saved = {}
        return self._stop.is_set()
