"""The `run` command: the service loop, with a real cluster, clock and disk."""

import gc
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Metric

from eddywatch.consumers.engine import STAGES, Engine
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.setup import device_of
from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.connecting import open_consumer
from eddywatch.consumers.kafka.consumer import PartitionConsumer
from eddywatch.consumers.kafka.outcomes import FUTURE_TIME
from eddywatch.consumers.kafka.reader_process import reading_ahead
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.server import serving
from eddywatch.consumers.metrics.settings import show_settings
from eddywatch.consumers.service.allow_file import AllowFile
from eddywatch.consumers.service.context import Context, Storage
from eddywatch.consumers.service.fetcher import Fetcher
from eddywatch.consumers.service.loop import Service
from eddywatch.consumers.service.models.files import ModelFiles
from eddywatch.consumers.service.models.refits import Refits
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.service.recovery.checkpointer import Checkpointer
from eddywatch.consumers.service.recovery.preflight import preflight
from eddywatch.consumers.service.recovery.state_folder import open_storage
from eddywatch.consumers.service.scorekeeper import Scorekeeper
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.workers.joining import all_or_none
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.group import ALONE, Group
from eddywatch.stream.reading.rejects import Code
from eddywatch.stream.times import now_us


def serve(settings: Settings, stop: threading.Event, group: Group = ALONE) -> None:
    """Runs until `stop` is set. The cluster must answer at first; later outages are waited out."""
    stages = ("decode", *STAGES, "commit", "checkpoint")
    health = Health(settings.stall_timeout, now_us)
    metrics = Metrics(stages, (*get_args(Code), FUTURE_TIME), health)
    metrics.show_worker(group.rank, group.size)
    read_ahead = partial(reading_ahead, settings) if settings.read_ahead else None

    def new_pipeline(share: PartitionProcessor) -> Pipeline:
        assert files
        assert files.window_us
        shown.replace(files.window_us)
        timer, track = metrics.timer, context.track
        engine = Engine(settings, files.window_us, None, timer=timer, track=track, group=group)
        return Pipeline(share, files.window_us, engine)

    with ExitStack() as stack:
        with all_or_none(group):
            files = None if group.rank else ModelFiles(settings)
            shown = _ShownSettings(settings, metrics, (files and files.window_us) or 0)
            allowed = AllowFile(None if group.rank else settings.allow_list, metrics).current
            shard = (
                ModelRunner(device_of(settings.device), group, metrics.timer)
                if group.rank
                else None
            )
            stack.enter_context(serving(metrics, settings.metrics_host, _port(settings, group)))
            background = stack.enter_context(ThreadPoolExecutor(1, "checkpoints"))
            share, storage = PartitionProcessor(settings, group, shard), _storage(settings, files)
        context = Context(share, new_pipeline, storage, background, metrics, now_us, stop, allowed)
        if files:
            refits = stack.enter_context(closing(Refits(settings, metrics, now_us)))
            context = replace(context, models=files, refit=refits)
        gc.freeze()  # or each poll's records would set off a walk through all of torch's objects
        if not shard:
            Service(context, partial(KafkaClient, settings), read_ahead, preflight).run()
            return
        assert isinstance(group, Communicator)
        fetcher = stack.enter_context(
            closing(Fetcher(context, partial(_source, settings), read_ahead))
        )
        servants = shard, share, fetcher, Checkpointer(context, shard), Scorekeeper(context, shard)
        group.follow(*servants, heard=partial(health.beat, "following worker 0"))


class _ShownSettings:
    """Where a model is refused at a restart, only the checkpoint can tell the window."""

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


def _port(settings: Settings, group: Group) -> int:
    """The workers on one machine take one port after another."""
    on_machine = int(os.environ["LOCAL_RANK"]) if group.size > 1 else 0
    if (port := settings.metrics_port and settings.metrics_port + on_machine) >= 2**16:
        raise EddywatchError(f"Worker {group.rank} would need port {port}. Lower --metrics-port.")
    return port


@contextmanager
def _source(settings: Settings) -> Iterator[PartitionConsumer]:
    with open_consumer(settings) as consumer:
        yield PartitionConsumer(settings, consumer)
