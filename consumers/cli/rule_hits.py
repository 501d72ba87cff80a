"""How `replay` and `evaluate` read the rules, and show their hits."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import BinaryIO

import orjson
from rich import box
from rich.console import Console
from rich.table import Column, Table

from eddywatch.consumers.cli.outputs import OutputKind
from eddywatch.consumers.evaluation.rule_hits import RuleFigures
from eddywatch.consumers.settings import Settings
from eddywatch.models.rules import RuleSet
from eddywatch.stream.io.printable import to_json

_MOST_BYTES = 1 << 20  # the most rules, with the longest names, take a third of that


def rules_in(settings: Settings) -> RuleSet:
    return RuleSet.read(settings.rules, settings) if settings.rules else RuleSet()


def print_hits(figures: Mapping[str, RuleFigures], console: Console) -> None:
    """A table, with the precision if any hit has a label."""
    if not figures:
        return
    has_labels = any(each.precision is not None for each in figures.values())
    headings = ["hits", "alerts", "withheld", *(["fraud", "precision"] if has_labels else [])]
    columns = (Column(each, justify="right", no_wrap=True) for each in headings)
    names = Column("rule", overflow="fold"), Column("action", no_wrap=True)
    table = Table(*names, *columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for name, each in figures.items():
        cells = [f"{count:,}" for count in (each.hits, each.alerts, each.withheld, each.fraud)]
        cells.append("n/a" if each.precision is None else f"{each.precision:.3f}")
        table.add_row(name, each.action, *cells[: len(headings)])
    console.print(table)
    if any(each.withheld for each in figures.values()):
        console.print(
            "withheld: hits past the guard against floods. Narrow the rule, or raise its limit."
        )


def as_json(figures: Mapping[str, RuleFigures]) -> bytes:
    return to_json({"rules": {name: asdict(each) for name, each in figures.items()}}) + b"\n"


def _is_hits(file: BinaryIO) -> bool:
    try:
        saved = orjson.loads(file.read(_MOST_BYTES))
        for each in saved.pop("rules").values():
            RuleFigures(**each)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return not saved


RULE_HITS = OutputKind("a file of the rules' hits", _is_hits, private=False)
