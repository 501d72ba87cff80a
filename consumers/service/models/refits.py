"""When a service that has no --model trains itself a new one."""

import logging
from collections.abc import Callable

from eddywatch.consumers.engine.rollout import Rollout
from eddywatch.consumers.engine.setup import load_model, with_memory_of
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.models.refit_process import RefitJob, RefitProcess
from eddywatch.consumers.service.pipeline import Pipeline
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


class Refits:
    """The service's refits, each in a process of its own, on the engine's `RefitSchedule`."""

    def __init__(self, settings: Settings, metrics: Metrics, now_us: Callable[[], int]) -> None:
        self._settings, self._outcomes, self._now_us = settings, metrics.models.refits, now_us
        self._process: RefitProcess | None = None
        self._started_us = now_us()
        self._failures = 0
        self._not_before = 0  # in the schedule's windows

    def __call__(self, pipeline: Pipeline) -> Model | None:
        """Never waits. Gives a model once, when it has just been trained."""
        rollout, window_us = pipeline.engine.rollout, pipeline.buffer.window_us
        try:
            if self._process:
                return self._collect(self._process, rollout, window_us)
            if self._is_due(rollout, window_us):
                logger.info("Refitting in the background")
                self._started_us = self._now_us()
                through, offsets = pipeline.buffer.closed, pipeline.entry.offsets
                settings = with_memory_of(self._settings, rollout.alerting)
                self._process = RefitProcess(RefitJob(settings, window_us, offsets, through))
        except (EddywatchError, OSError) as error:
            logger.error("The refit failed, and the model from before goes on: %s", error)
            pause = min(RETRY_WINDOWS << self._failures, MOST_RETRY_WINDOWS)
            self._failures += 1
            self._end("failed", rollout.schedule.windows + pause)
        return None

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _collect(self, process: RefitProcess, rollout: Rollout, window_us: int) -> Model | None:
        if not (folder := process.result()):
            if self._now_us() - self._started_us > TIME_LIMIT_US:
                raise EddywatchError(
                    f"It did not end within {format_duration(TIME_LIMIT_US)}. It gets only the CPU"
                    " time that the service leaves: give it a core, or set --refit-every 0s."
                )
            return None
        model, self._failures = load_model(folder, self._settings, window_us), 0
        logger.info("The refit has trained model %s", model.id)
        self._end("trained", rollout.schedule.windows + 1)
        return model

    def _end(self, outcome: str, not_before: int) -> None:
        self.close()
        self._outcomes.labels(outcome).inc()
        self._not_before = not_before

    def _is_due(self, rollout: Rollout, window_us: int) -> bool:
        """A model that was trained with labels is never replaced by one that was not."""
        newest = rollout.desired.model or rollout.alerting
        if self._settings.model or not newest or newest.supervised:
            return False
        is_due = rollout.schedule.is_due(self._settings.refit_every, window_us)
        return is_due and rollout.schedule.windows >= self._not_before
