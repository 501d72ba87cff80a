"""Prints to the terminal. Data goes to stdout, and everything else to stderr."""

import io
import logging
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import rich.progress
from rich.console import Console

from eddywatch.stream.io.printable import printable, to_json

Item = TypeVar("Item")

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    stderr.print(printable(message))


def track(items: Iterable[Item], task: str, total: int) -> Iterable[Item]:
    """Yields the items, showing a progress bar on a terminal and one line elsewhere."""
    if not stderr.is_terminal:
        say(f"{task}...")
        yield from items
        return
    columns = rich.progress.Progress.get_default_columns()
    bar = rich.progress.Progress(
        *columns, console=stderr, transient=True, redirect_stdout=sys.stdout.isatty()
    )
    with bar:
        yield from bar.track(items, total, description=task)


class _PrintableFormatter(logging.Formatter):
    """A log formatter that escapes control characters, since a message may quote a record.

    Only a traceback keeps its line breaks.
    """

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


def show_logs(*, timed: bool = False, rank: int | None = None) -> None:
    """Shows eddywatch's logs from INFO up, and hides the Kafka client's, which has every retry."""
    worker = "" if rank is None else f"[{rank}] "
    form = f"%(asctime)s %(levelname)s {worker}%(message)s" if timed else "%(message)s"
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter(form))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("eddywatch").setLevel(logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


def print_json(alert: dict[str, Any]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8, whatever the locale
    print(to_json(alert).decode(), flush=True)
