"""The `run` command: the service loop, with a real cluster, clock and disk."""

import gc
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import get_args

from eddywatch.consumers.engine import STAGES, Engine
from eddywatch.consumers.kafka.allow_file import AllowFile
from eddywatch.consumers.kafka.clients import open_consumer
from eddywatch.consumers.kafka.cluster import KafkaLog
from eddywatch.consumers.kafka.context import Context
from eddywatch.consumers.kafka.feed import Feed
from eddywatch.consumers.kafka.intake import FUTURE_TIME
from eddywatch.consumers.kafka.loop import Service
from eddywatch.consumers.kafka.pipeline import Pipeline
from eddywatch.consumers.kafka.reader_process import reading_ahead
from eddywatch.consumers.kafka.saver import Saver
from eddywatch.consumers.kafka.scorekeeper import Scorekeeper
from eddywatch.consumers.kafka.share import Share
from eddywatch.consumers.kafka.source import KafkaSource
from eddywatch.consumers.kafka.state_folder import open_storage
from eddywatch.consumers.metrics import Health, Metrics, serving
from eddywatch.consumers.setting_metrics import show_settings
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.setup import device_of, model_and_window
from eddywatch.consumers.shard import Shard
from eddywatch.consumers.workers import all_or_none
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.group import ALONE, Group
from eddywatch.stream.reading.rejects import Code
from eddywatch.stream.sharded.group import TorchGroup
from eddywatch.stream.times import now_us


def serve(settings: Settings, stop: threading.Event, group: Group = ALONE) -> None:
    """Runs until `stop` is set. The cluster must answer at first; later outages are waited out."""
    stages = ("decode", *STAGES, "commit", "checkpoint")
    health = Health(settings.stall_timeout, now_us)
    metrics = Metrics(stages, (*get_args(Code), FUTURE_TIME), health)
    metrics.show_worker(group.rank, group.size)
    read_ahead = partial(reading_ahead, settings) if settings.read_ahead else None

    def new_pipeline(share: Share) -> Pipeline:
        assert window_us
        engine = Engine(
            settings, window_us, model, timer=metrics.timer, track=context.track, group=group
        )
        return Pipeline(share, window_us, engine)

    with ExitStack() as stack:
        with all_or_none(group):
            model, window_us = (None, None) if group.rank else _model_and_window(settings)
            show_settings(metrics.registry, settings, window_us or 0)
            allowed = AllowFile(None if group.rank else settings.allow_list, metrics).current
            shard = Shard(device_of(settings.device), group, metrics.timer) if group.rank else None
            stack.enter_context(serving(metrics, settings.metrics_host, _port(settings, group)))
            background = stack.enter_context(ThreadPoolExecutor(1, "checkpoints"))
            share, storage = Share(settings, group, shard), open_storage(settings)
        context = Context(share, new_pipeline, storage, background, metrics, now_us, stop, allowed)
        gc.freeze()  # or each poll's records would set off a walk through all of torch's objects
        if not shard:
            Service(context, partial(KafkaLog, settings), read_ahead).run()
            return
        assert isinstance(group, TorchGroup)
        feed = stack.enter_context(closing(Feed(context, partial(_source, settings), read_ahead)))
        servants = shard, share, feed, Saver(context, shard), Scorekeeper(context, shard)
        group.follow(*servants, heard=partial(health.beat, "following worker 0"))


def _model_and_window(settings: Settings) -> tuple[Model | None, int]:
    model, window_us = model_and_window(settings)
    if window_us is None:
        raise EddywatchError(
            "Choose a --window, such as 1m or 1h, or give a --model, which has one."
            " Alerts wait for a window's end, and the graph remembers ten windows."
        )
    return model, window_us


def _port(settings: Settings, group: Group) -> int:
    """The workers on one machine take one port after another."""
    on_machine = int(os.environ["LOCAL_RANK"]) if group.size > 1 else 0
    return settings.metrics_port and settings.metrics_port + on_machine


@contextmanager
def _source(settings: Settings) -> Iterator[KafkaSource]:
    with open_consumer(settings) as consumer:
        yield KafkaSource(settings, consumer)
