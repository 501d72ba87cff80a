"""The `run` command: the service loop, with a real cluster, clock and disk."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import get_args

from platformdirs import user_state_path

from eddywatch.consumers.checkpoints import Checkpoints
from eddywatch.consumers.engine import STAGES, Engine
from eddywatch.consumers.kafka.allow_file import AllowFile
from eddywatch.consumers.kafka.clients import Admin
from eddywatch.consumers.kafka.cluster import KafkaLog
from eddywatch.consumers.kafka.context import Context
from eddywatch.consumers.kafka.intake import FUTURE_TIME
from eddywatch.consumers.kafka.loop import Service
from eddywatch.consumers.kafka.pipeline import Pipeline
from eddywatch.consumers.kafka.reader_process import reading_ahead
from eddywatch.consumers.metrics import Health, Metrics, serving
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.setup import model_and_window
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading.rejects import Code
from eddywatch.stream.times import now_us


def serve(settings: Settings, stop: threading.Event) -> None:
    """Runs until `stop` is set. The cluster must answer at first; later outages are waited out."""
    model, window_us = model_and_window(settings)
    if window_us is None:
        raise EddywatchError(
            "Choose a --window, such as 1m or 1h, or give a --model, which has one."
            " Alerts wait for a window's end, and the graph remembers ten windows."
        )
    stages = ("decode", *STAGES, "commit", "checkpoint")
    metrics = Metrics(
        stages, (*get_args(Code), FUTURE_TIME), Health(settings.stall_timeout, now_us)
    )
    allow_file = AllowFile(settings.allow_list, metrics)

    def new_pipeline() -> Pipeline:
        engine = Engine(settings, window_us, model, timer=metrics.timer, track=context.track)
        return Pipeline(settings, window_us, engine)

    with (
        serving(metrics, settings.metrics_host, settings.metrics_port),
        ThreadPoolExecutor(1, "checkpoints") as background,
    ):
        storage = Checkpoints(state_folder(settings))
        context = Context(
            settings, new_pipeline, storage, background, metrics, now_us, stop, allow_file.current
        )
        read_ahead = partial(reading_ahead, settings) if settings.read_ahead else None
        gc.freeze()  # or each poll's records would set off a walk through all of torch's objects
        Service(context, partial(KafkaLog, settings), read_ahead).run()


def state_folder(settings: Settings) -> Path:
    """One for each name and cluster, so that neither staging nor a new local broker meets it."""
    with closing(Admin(settings)) as admin:
        cluster_id = admin.cluster_id()
    return (settings.state_dir or user_state_path("eddywatch")) / f"{settings.name}-{cluster_id}"
