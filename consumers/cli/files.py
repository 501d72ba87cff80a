"""Helpers for the commands that read a history."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from eddywatch.consumers.cli.screen import say, stderr, track
from eddywatch.consumers.settings import Settings
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import History
from eddywatch.stream.reading.spooled import SpooledHistory
from eddywatch.stream.times import format_duration
from eddywatch.stream.transactions import Window


def open_history(
    paths: Sequence[Path],
    settings: Settings,
    opener: Callable[..., History] = History,
    *,
    to_score: bool = True,
) -> History:
    """Reads the files, and says what they hold. --rates applies to a history that is to score."""
    rates = rates_in(settings) if to_score else None
    with stderr.status("Reading") as status:
        history = opener(
            paths, settings, lambda rows: status.update(f"Reading: {rows:,} rows"), rates=rates
        )
    if not history.with_amount and settings.is_default("amount"):
        way_out = "If it has them under another name, give that to --amount."
        say(f"{history.name} has no amounts. {way_out}")
    if "negative" in history.settled:
        say(f"Every amount in {history.name} is negative, so they are read as by --negative debit.")
    tell_contents(history, rates)
    return history


def rates_in(settings: Settings) -> Rates:
    return Rates.read(settings.rates) if settings.rates else Rates()


def tell_contents(history: SpooledHistory, rates: Rates | None) -> None:
    for sentence in *history.contents.facts(), *history.contents.doubts(rates):
        say(sentence)


def title(history: History) -> str:
    """The report's title. It omits the folders above the history, since reports are passed on."""
    more = len(history.files) - 1 if history.path in history.files else 0
    return history.path.name + (f" and {more:,} more" if more else "")


def window_for(history: SpooledHistory, window_us: int | None) -> int:
    if window_us is None:
        window_us = history.suggest_window_us()
        say(
            f"Using windows of {format_duration(window_us)}; --window chooses another length."
            " For the same results, `run` needs the same."
        )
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
