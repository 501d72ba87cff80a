"""Work that is repeated beside the service's loop."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from eddywatch.consumers.service.context import Context
from eddywatch.stream.times import NEVER, SECOND_US

LOOK_EVERY_US = SECOND_US // 2
"""New partitions and edited files are found within a second, at the cost of a few requests."""

Outcome = TypeVar("Outcome")


class Periodic(Generic[Outcome]):
    """A task that runs on another thread every `LOOK_EVERY_US`, and never twice at once."""

    def __init__(self, context: Context) -> None:
        self._context, self._started_us = context, NEVER
        self._running: Future[Outcome] | None = None

    def poll(self, task: Callable[[], Outcome]) -> Outcome | None:
        """Gives the last run's outcome once, or raises its error. Starts the next if it is time."""
        if self._running:
            return self.finish() if self._running.done() else None
        if abs((now_us := self._context.now_us()) - self._started_us) >= LOOK_EVERY_US:
            self._started_us, self._running = now_us, self._context.spawn(task)
        return None

    def finish(self) -> Outcome | None:
        running, self._running = self._running, None
        return running.result() if running else None
