"""The `drill` command."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rich import box
from rich.table import Table

from eddywatch.consumers.cli import files
from eddywatch.consumers.cli.screen import print_json, show_logs, stdout, track
from eddywatch.consumers.engine.setup import explaining_out_of_memory, model_and_window
from eddywatch.consumers.evaluation.drill import (
    LEARNED_SHARE,
    MOST_DRILLED,
    Catch,
    Drill,
    DrillResult,
)
from eddywatch.consumers.settings import Settings
from eddywatch.models.explain.wording import count, span
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.typologies.registry import typologies

CAVEAT = (
    "This tests only the kinds of fraud in the library, which are also those that a model without"
    " labels learns from. Real fraud of these kinds will differ, and other kinds are not tested."
)


@explaining_out_of_memory()
def drill_file(settings: Settings, paths: Sequence[Path], as_json: bool) -> None:
    show_logs()
    model, window_us = model_and_window(settings)
    with files.open_history(paths, settings) as history:
        files.tell_rejects(history)
        window_us = files.window_for(history, window_us)
        first = history.quantile_us(max(LEARNED_SHARE, 1 - MOST_DRILLED / history.usable))
        windows = partial(history.windows, window_us)
        drill = Drill(windows, settings, window_us, first // window_us, model, track)
    result = drill.run(typologies())
    if as_json:
        print_json(asdict(result) | {"caveat": CAVEAT})
    else:
        _print(result)


def _print(result: DrillResult) -> None:
    stdout.print(
        f"Planted {count(result.overall.schemes, 'scheme')} in {count(result.rounds, 'round')},"
        f" among the {result.transactions:,} transactions from {result.drilled_from} on."
    )
    headings = "schemes", "caught", "on arrival", "at close", "median delay"
    table = Table("", *headings, box=box.SIMPLE_HEAD)
    for group in result.by_typology, result.by_evasion, {"all": result.overall}:
        for name, catch in group.items():
            table.add_row(f"evasion: {name}" if group is result.by_evasion else name, *_row(catch))
        table.add_section()
    stdout.print(table)
    stdout.print(
        "caught: a payment of the scheme alerted, within the budget. on arrival, at close: the pass"
        " that alerted first. delay: from the scheme's first payment.\n"
        f"A round also raised {result.other_alerts:,.0f} alerts on your own transactions.\n{CAVEAT}"
    )


def _row(catch: Catch) -> list[str]:
    counts = catch.caught, catch.on_arrival, catch.at_window_close
    delay_s = catch.median_delay_s
    delay = "" if delay_s is None else span(int(delay_s * SECOND_US)) if delay_s else "none"
    return [str(catch.schemes), *(f"{each / catch.schemes:.0%}" for each in counts), delay]
