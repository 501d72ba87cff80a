"""The `drill` command."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rich import box
from rich.table import Column, Table

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.cli import files
from eddywatch.consumers.cli.rule_hits import rules_in
from eddywatch.consumers.cli.screen import print_json, say, show_logs, stdout, track
from eddywatch.consumers.engine.setup import (
    explaining_out_of_memory,
    label_delay_of,
    model_and_window,
)
from eddywatch.consumers.evaluation.drill import (
    ALERTS_EACH,
    SCHEMES_EACH,
    Catch,
    Drill,
    DrillResult,
    learned_share,
)
from eddywatch.consumers.settings import Settings
from eddywatch.models.explain.wording import count, span
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.typologies.registry import typologies

CAVEAT = (
    "This tests only the kinds of fraud in the library, which are also the kinds that the model"
    " learns from. Real fraud of these kinds will differ, and other kinds are not tested."
)
_HEADINGS = "schemes", "caught", "on arrival", "at close", "median delay"


@explaining_out_of_memory()
def drill_file(settings: Settings, paths: Sequence[Path], as_json: bool) -> None:
    show_logs()
    library, (model, window_us) = typologies(), model_and_window(settings)
    allowed = AllowList.read(settings.allow_list) if settings.allow_list else None
    rules = rules_in(settings)
    with files.open_history(paths, settings) as history:
        files.tell_rejects(history)
        first_us = history.quantile_us(learned_share(history.usable))
        window_us = files.window_for(history, window_us)
        if model and model.supervised:
            files.tell_label_delay(history, label_delay_of(settings, model))
        elif history.labelled:
            say("The labels are not used. To drill a model that uses them, give it as --model.")
        windows = partial(history.windows, window_us)
        drill = Drill(windows, settings, window_us, first_us // window_us, model, track)
        result = drill.run(library, allowed, rules=rules)
    _warn(result)
    if as_json:
        print_json(asdict(result) | {"caveat": CAVEAT})
    else:
        _print(result)


def _warn(result: DrillResult) -> None:
    if result.trained_on:
        say(
            f"The model was trained on {result.trained_on:,} of the {result.transactions:,}"
            " transactions among which schemes were planted, so it may do worse on new traffic."
        )
    if result.budget is not None and result.budget < ALERTS_EACH:
        say(
            f"The budget is under {ALERTS_EACH} alerts a round, so schemes may be missed for want"
            " of it. Give a longer history, or a higher --alert-rate or --alerts-per-day."
        )
    if 10 * result.sped_up > result.overall.schemes:
        say(
            f"{result.sped_up:,} of the {count(result.overall.schemes, 'scheme')} were sped up to"
            " fit in this history, so slow ones may be missed more often, or caught later."
        )
    if 2 * result.overall.schemes < SCHEMES_EACH * len(result.by_typology):
        say(
            f"There was room and time for only {count(result.overall.schemes, 'scheme')}, so the"
            " shares are rough. A higher budget, a longer history or a longer --window gives more."
        )


def _print(result: DrillResult) -> None:
    budget = "no budget" if result.budget is None else f"a budget of {result.budget:,}"
    stdout.print(
        f"Planted {count(result.overall.schemes, 'scheme')} in {count(result.rounds, 'round')},"
        f" among the {result.transactions:,} transactions from {result.drilled_from} on.\n"
        f"With {budget}, an average round raised {result.planted_alerts:,.1f} alerts on planted"
        f" payments and {result.other_alerts:,.1f} on your own."
    )
    stdout.print(_table("typology", result.by_typology | {"all": result.overall}))
    stdout.print(_table("evasion", result.by_evasion))
    stdout.print(
        "caught: a payment of the scheme alerted. on arrival, at close: the pass that was first.\n"
        f"delay: from the scheme's first payment to that alert.\n{CAVEAT}"
    )


def _table(title: str, catches: dict[str, Catch]) -> Table:
    columns = (Column(each, justify="right") for each in _HEADINGS)
    table = Table(title, *columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for name, catch in catches.items():
        table.add_row(name, str(catch.schemes), *_shares(catch), _delay(catch))
    return table


def _shares(catch: Catch) -> list[str]:
    counts = catch.caught, catch.on_arrival, catch.at_window_close
    return [f"{each / catch.schemes:.0%}" if catch.schemes else "n/a" for each in counts]


def _delay(catch: Catch) -> str:
    if catch.median_delay_s is None:
        return "n/a"
    return span(int(catch.median_delay_s * SECOND_US), round) if catch.median_delay_s else "at once"
