"""The `run` command: the service loop, with a real cluster, clock and disk."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Metric

from eddywatch.consumers.alerts.compiling import compile_explaining
from eddywatch.consumers.engine import STAGES, Engine
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.window_pass import window_pass_thread
from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.outcomes import FUTURE_TIME
from eddywatch.consumers.kafka.reader_process import reading_ahead
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.server import serving
from eddywatch.consumers.metrics.settings import show_settings
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.checkpointing.storage import Storage
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.followed_files import FollowedFiles
from eddywatch.consumers.service.loop import Service
from eddywatch.consumers.service.models.files import ModelFiles
from eddywatch.consumers.service.models.refits import Refits
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.service.recovery.preflight import preflight
from eddywatch.consumers.service.recovery.state_folder import open_storage
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading.rejects import RejectCode
from eddywatch.stream.times import now_us

SWITCH_INTERVAL_S = 0.0002
"""How long a thread may keep Python's global lock from another. A commit changes threads dozens of
times, so with the usual 5 ms it would wait for the window pass again and again."""


def serve(settings: Settings, stop: threading.Event) -> None:
    """Runs until `stop` is set. The cluster must answer at first; later outages are waited out."""
    with ExitStack() as stack:
        process = ServiceProcess(settings, stack, settings.metrics_port)
        process.lead(stop, Checkpointer(process.storage, process.writer, process.metrics, now_us))


class ServiceProcess:
    """One process of the service, with its files, its threads, its metrics and its state folder.

    Args:
        stack: Closes them.
        rank: Among several workers. Only 0 reads the models' files and the followed ones.
    """

    def __init__(
        self, settings: Settings, stack: ExitStack, port: int, rank: int | None = None
    ) -> None:
        self._settings, self._stack, leads = settings, stack, not rank
        stages = "decode", *STAGES, "commit", "checkpoint"
        health = Health(settings.stall_timeout, now_us)
        self.metrics = metrics = Metrics(stages, (*get_args(RejectCode), FUTURE_TIME), health)
        self._files = files = ModelFiles(settings) if leads else None
        self._shown = _ShownSettings(settings, metrics, (files and files.window_us) or 0)
        self._followed = FollowedFiles(settings, metrics) if leads else None
        stack.enter_context(serving(metrics, settings.metrics_host, port))
        self.background = stack.enter_context(window_pass_thread(is_sharded=rank is not None))
        self.writer = stack.enter_context(ThreadPoolExecutor(1, "checkpoints"))  # so it ends first
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        self.storage = _storage(settings, files)
        gc.freeze()  # or each poll's records would set off a walk through all of torch's objects

    def lead(
        self,
        stop: threading.Event,
        checkpointer: Checkpointer,
        runner: ModelRunner | None = None,
        check_workers: Callable[[], object] = Context.check_workers,
    ) -> None:
        """Runs the loop. The last two are as in `Engine` and `Context`."""
        settings, metrics, files = self._settings, self.metrics, self._files
        assert files
        assert self._followed
        read_ahead = partial(reading_ahead, settings) if settings.read_ahead else None

        def new_pipeline() -> Pipeline:
            assert files.window_us
            self._shown.replace(window_us := files.window_us)
            compile_explaining()  # a cold start's model and a checkpoint's skip `load_model`
            engine = Engine(
                settings,
                window_us,
                None,
                timer=metrics.timer,
                track=context.track,
                runner=runner,
                background=self.background,
                refits=False,  # `Refits` does that, in a process of its own
            )
            return Pipeline(settings, window_us, engine)

        context = Context(
            settings,
            PartitionProcessor(settings, metrics, now_us, read_ahead),
            checkpointer,
            new_pipeline,
            metrics,
            now_us,
            stop,
            configuration=self._followed.current,
            models=files,
            refits=self._stack.enter_context(closing(Refits(settings, metrics, now_us))),
            check_workers=check_workers,
        )
        Service(context, partial(KafkaClient, settings), preflight).run()


class _ShownSettings:
    """The settings' metrics, which can be replaced: without --window or a usable model, only
    the saved state can tell the window."""

    def __init__(self, settings: Settings, metrics: Metrics, window_us: int) -> None:
        self._settings = settings
        self.replace(window_us)
        metrics.registry.register(self)

    def replace(self, window_us: int) -> None:
        show_settings(registry := CollectorRegistry(), self._settings, window_us)
        self._registry = registry

    def collect(self) -> Iterable[Metric]:
        return self._registry.collect()


def _storage(settings: Settings, files: ModelFiles | None) -> Storage:
    """A bad model with no checkpoint to go on from is an error, even if there is no cluster."""
    can_resume = False
    try:
        storage = open_storage(settings)
        can_resume = bool(storage.names())
    finally:
        if files and not can_resume:
            files.insist()
    return storage
