"""The commands that work with a broker."""

import logging
import signal
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from eddywatch.consumers.cli.screen import say, show_logs, track
from eddywatch.consumers.kafka.interface import Fenced
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.systems import refuse_on_windows
from eddywatch.consumers.tuning import importing
from eddywatch.consumers.workers import torchrun
from eddywatch.consumers.workers.launcher import launch
from eddywatch.consumers.workers.signals import stop_on_signals, wait_for
from eddywatch.consumers.workers.worker import WorkerJob
from eddywatch.stream.errors import WorkerLost

if TYPE_CHECKING:
    from eddywatch.consumers.cli.looking_up import Selection
    from eddywatch.stream.distributed.communicator import Communicator

logger = logging.getLogger(__name__)


def run_broker(port: int) -> None:
    refuse_on_windows("`eddywatch broker`")
    from eddywatch.consumers.kafka.broker import local_broker

    show_logs()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with local_broker(port) as address:
        stop = stop_on_signals()
        say(f"Kafka is ready on {address}. Ctrl-C stops it and removes its data.")
        wait_for(stop)


def run_service(settings: Settings) -> None:
    refuse_on_windows("`eddywatch run`")
    if torchrun.has_started_us(settings.workers):
        _serve_under_torchrun(settings)
    elif settings.workers > 1:
        show_logs(timed=True)
        work, timeout_us = partial(_serve_until_signalled, settings), settings.worker_timeout
        job = WorkerJob(work, settings.workers, settings.device, timeout_us, is_service=True)
        launch(job, stop_on_signals())
    else:
        _serve(settings, None, stop_on_signals())


def _serve_under_torchrun(settings: Settings) -> None:
    """torchrun starts its workers again unless all of them exit with status 0."""
    signalled = threading.Event()
    stop = stop_on_signals(also=signalled)
    torchrun.end_with_it()
    with importing():
        from eddywatch.consumers.workers.joining import joined_under_torchrun

    if stop.is_set():  # while torch was imported
        return
    try:
        with joined_under_torchrun(settings.device, settings.worker_timeout) as comm:
            _serve(settings, comm, stop)
    except Fenced as error:  # started again, it would fence its successor
        logger.error("%s", error)
        return
    if not signalled.is_set():
        raise WorkerLost("Another worker was told to stop. torchrun will wait for a new group.")


def _serve_until_signalled(settings: Settings, comm: "Communicator") -> None:
    _serve(settings, comm, stop_on_signals())


def _serve(settings: Settings, comm: "Communicator | None", stop: threading.Event) -> None:
    if comm:
        with importing():
            from eddywatch.consumers.service.sharded.serving import serve_sharded

        show_logs(timed=True, rank=comm.rank)
        serve_sharded(settings, stop, comm)
        return
    with importing():
        from eddywatch.consumers.service.serving import serve

    show_logs(timed=True)
    if not stop.is_set():  # as it may have been while torch was imported
        serve(settings, stop)


def publish_file(settings: Settings, paths: Sequence[Path]) -> None:
    from eddywatch.consumers.cli import files
    from eddywatch.consumers.kafka.publish import Publisher

    show_logs()
    with (
        files.open_history(paths, settings, to_score=False) as history,
        Publisher(settings) as publisher,
    ):
        for batch in track(history.batches(), "Publishing", sum(1 for _ in history.batches())):
            publisher.send(batch)
        files.tell_rejects(history)
        say(f"Published {history.usable:,} transactions to {settings.transactions_topic}.")


def print_alerts(settings: Settings, selection: "Selection", as_json: bool, follows: bool) -> None:
    from eddywatch.consumers.cli.looking_up import follow_alerts, look_up_alerts

    if follows:
        refuse_on_windows("`eddywatch alerts`")
        follow_alerts(settings, selection, as_json, stop_on_signals())
    else:
        look_up_alerts(settings, selection, as_json)
