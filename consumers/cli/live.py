"""The commands that work with a broker."""

import signal
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from eddywatch.consumers.cli.screen import print_alert, print_json, say, show_logs, track
from eddywatch.consumers.settings import Settings

if TYPE_CHECKING:
    from eddywatch.stream.group import Group

MOST_RESTARTS = 100


def stop_on_signals() -> threading.Event:
    """Set by Ctrl-C or SIGTERM."""
    stop = threading.Event()
    for each in signal.SIGINT, signal.SIGTERM:
        signal.signal(each, lambda *_: stop.set())
    return stop


def run_broker(port: int) -> None:
    from eddywatch.consumers.kafka.broker import local_broker

    show_logs()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with local_broker(port) as address:
        stop = stop_on_signals()
        say(f"Kafka is ready on {address}. Ctrl-C stops it and removes its data.")
        stop.wait()


def run_service(settings: Settings) -> None:
    stop = stop_on_signals()
    from eddywatch.consumers.workers import run_workers

    if not stop.is_set():  # while torch was imported
        work = partial(_serve, settings)
        run_workers(work, settings.workers, settings.device, settings.worker_timeout, MOST_RESTARTS)


def _serve(settings: Settings, group: "Group") -> None:
    from eddywatch.consumers.kafka.service import serve

    show_logs(timed=True, rank=group.rank if group.size > 1 else None)
    serve(settings, stop_on_signals(), group)


def publish_file(settings: Settings, path: Path) -> None:
    from eddywatch.consumers.cli import files
    from eddywatch.consumers.kafka.publish import Publisher

    show_logs()
    with files.open_history(path, settings) as history, Publisher(settings) as publisher:
        for batch in track(history.batches(), "Publishing", sum(1 for _ in history.batches())):
            publisher.send(batch)
        files.tell_rejects(history)
        say(f"Published {history.usable:,} transactions to {settings.transactions_topic}.")


def print_alerts(settings: Settings, as_json: bool) -> None:
    from eddywatch.consumers.kafka.follow import follow

    show_logs()
    for alert in follow(settings, stop_on_signals()):
        (print_json if as_json else print_alert)(alert)
