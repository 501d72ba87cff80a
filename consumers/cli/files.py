"""What the commands that take a history file share."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from eddywatch.consumers.cli.screen import say, stderr, track
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import History
from eddywatch.stream.reading.spooled import Spooled
from eddywatch.stream.times import format_duration
from eddywatch.stream.transactions import Window


def open_history(path: Path, settings: Settings) -> History:
    with stderr.status("Reading") as status:
        history = History(path, settings, lambda rows: status.update(f"Reading: {rows:,} rows"))
    if not history.with_amount and settings.is_default("amount"):
        say(f"{path} has no amounts. If it has them under another name, give that to --amount.")
    return history


def window_for(history: Spooled, window_us: int | None) -> int:
    if window_us is None:
        window_us = history.suggest_window_us()
        say(f"Using windows of {format_duration(window_us)}; --window chooses another length.")
    return window_us


def tracked_windows(history: History, window_us: int, task: str) -> Iterable[Window]:
    count = sum(1 for _ in history.windows(window_us))
    return track(history.windows(window_us), task, count)


def tell_label_delay(history: History, delay_us: int) -> None:
    if history.labelled:
        say(f"Labels with no label_ts are known after {format_duration(delay_us)} (--label-delay).")


def tell_rejects(history: History) -> None:
    if history.rejected:
        say(history.summary_of_rejects())
        for reject in islice(history.rejects(), 3):
            say(f"  {reject.position}: {reject.message}")
