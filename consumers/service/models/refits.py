"""When a service that has no --model trains itself a new one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import load_model
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.context import RefitSource
from eddywatch.consumers.service.models.refit_process import RefitProcess
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import HOUR_US, format_duration

RETRY_WINDOWS, MOST_RETRY_WINDOWS = 20, 1000
"""After a failure. The wait doubles with each."""

TIME_LIMIT_US = 6 * HOUR_US
"""Far more than the largest refit needs. One that hangs, or gets no CPU, would otherwise hold its
memory for ever, and no other could start."""

logger = logging.getLogger(__name__)


class Refits(RefitSource):
    """The service's refits, each in a process of its own, when the engine's `Refitter` says."""

    def __init__(self, settings: Settings, metrics: Metrics, now_us: Callable[[], int]) -> None:
        self._settings, self._outcomes, self._now_us = settings, metrics.models.refits, now_us
        self._process: RefitProcess | None = None
        self._started_us = now_us()
        self._failures = 0
        self._not_before = 0  # in the schedule's windows

    def open(self, engine: Engine) -> None:
        """Without --model, it refits whichever model is in force, unless that had labels."""
        newest = engine.rollout.desired.model or engine.model
        if self._settings.model or (newest and newest.supervised):
            engine.refitter.stop()
        else:
            engine.refitter.start()

    def windows_until_due(self, engine: Engine, sizes: Sequence[int]) -> int:
        held = sum(len(each.transactions) for each in engine.warm_up.windows)
        return engine.refitter.windows_until_due(sizes, held)

    def is_due(self, engine: Engine) -> bool:
        return engine.refitter.is_due and engine.refitter.schedule.windows >= self._not_before

    def poll(self, engine: Engine) -> Model | None:
        with self._surviving_failure(engine):
            if self._process:
                return self._collect(self._process, engine)
            if self.is_due(engine):
                logger.info("Refitting in the background")
                self._start(engine, is_awaited=False)
        return None

    def wait(self, engine: Engine, pause: Callable[[], object]) -> Model | None:
        self.close()  # one that began in the background has older windows, and a low priority
        logger.info("Refitting, while the backlog waits")
        with self._surviving_failure(engine):
            self._start(engine, is_awaited=True)
        while self._process:
            pause()
            if model := self.poll(engine):
                return model
        return None

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _start(self, engine: Engine, *, is_awaited: bool) -> None:
        self._started_us = self._now_us()
        threads = torch.get_num_threads() if is_awaited else None
        self._process = RefitProcess(engine.refitter.job(), threads)

    def _collect(self, process: RefitProcess, engine: Engine) -> Model | None:
        if not (folder := process.result()):
            if self._now_us() - self._started_us > TIME_LIMIT_US:
                raise EddywatchError(
                    f"It did not end within {format_duration(TIME_LIMIT_US)}. It gets only the CPU"
                    " time that the service leaves: give it a core, or set --refit-every 0s."
                )
            return None
        model, self._failures = load_model(folder, self._settings, None), 0
        logger.info("The refit has trained model %s", model.id)
        self._end("trained", engine, 1)  # it is still due until the model is asked for
        return model

    @contextmanager
    def _surviving_failure(self, engine: Engine) -> Iterator[None]:
        try:
            yield
        except (EddywatchError, OSError) as error:
            logger.error("The refit failed, and the model from before goes on: %s", error)
            self._end("failed", engine, min(RETRY_WINDOWS << self._failures, MOST_RETRY_WINDOWS))
            self._failures += 1

    def _end(self, outcome: str, engine: Engine, pause_windows: int) -> None:
        self.close()
        self._outcomes.labels(outcome).inc()
        self._not_before = engine.refitter.schedule.windows + pause_windows
