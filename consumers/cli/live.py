"""The commands that work with a broker."""

import signal
import threading
from pathlib import Path

from eddywatch.consumers.cli.screen import print_alert, print_json, say, show_logs, track
from eddywatch.consumers.settings import Settings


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
    from eddywatch.consumers.kafka.service import serve

    show_logs(timed=True)
    serve(settings, stop)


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
