"""The leader's sign of life to the other workers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from contextlib import contextmanager

from eddywatch.consumers.engine.sharded import ShardedRunner
from eddywatch.consumers.kafka.connecting import on_a_thread
from eddywatch.consumers.metrics import Metrics
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.procedures import remote

BEAT_EVERY_S = 0.2
"""Well under the least --worker-timeout. It is also how soon a follower's stop is heard."""


class Heartbeat:
    """A call that tells the followers that the leader is there, and whether it is ready.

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
        comm.expose(self)

    @contextmanager
    def beating(self) -> Iterator[Callable[[], None]]:
        """For the leader. It beats on a thread of its own, even while the loop is busy.

        It gives a function that raises once a beat has found a worker lost.
        """

        def beat() -> None:
            while not has_ended.wait(BEAT_EVERY_S):
                self._background.submit(self._ask).result()

        def check() -> None:
            if beats.done():
                beats.result()

        has_ended = threading.Event()
        beats = on_a_thread(beat)
        try:
            yield check
        finally:
            has_ended.set()
            wait([beats])

    def _ask(self) -> None:
        if any(self._comm.call_each(self._answer, self._metrics.health.ready)):
            self._stop.set()

    @remote("heartbeat")
    def _answer(self, is_ready: bool) -> bool:
        self._metrics.show_traffic(self._comm.sent_bytes)
        if self._comm.rank:
            self._metrics.health.ready = is_ready
            if is_ready:  # a start may have loaded a checkpoint, and then gone on without it
                self._runner.saved = {}
        return self._stop.is_set()
