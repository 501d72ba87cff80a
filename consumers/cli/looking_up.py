"""The `alerts` command: following the alerts topic, or looking something up in it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice

from eddywatch.consumers.cli.alert_text import print_alert
from eddywatch.consumers.cli.interrupts import exiting_on_signals
from eddywatch.consumers.cli.period import Period
from eddywatch.consumers.cli.screen import print_json, say, show_logs
from eddywatch.consumers.kafka.alert_messages import Alert, filed_at, is_withheld, typology_of
from eddywatch.consumers.kafka.archive import Archive
from eddywatch.consumers.kafka.follow import follow
from eddywatch.consumers.settings import Settings
from eddywatch.models.explain.wording import count
from eddywatch.stream.field_lists import fold

SORTED_AT_ONCE = 20_000
"""Matches are held in memory to be sorted, at about 10 KB each."""

_MOST_NAMED = 20


@dataclass(frozen=True)
class Selection:
    """The alerts that are asked for: those that match every filter, by any of its values."""

    period: Period = field(default_factory=Period)
    accounts: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    typologies: tuple[str, ...] = ()
    with_withheld: bool = False

    def matches(self, alert: Alert) -> bool:
        paid = alert["transaction"]
        accounts = paid["src"], paid["dst"], *alert.get("accounts", ())
        return (
            _is_among(self.accounts, accounts, str.strip)
            and _is_among(self.cases, [alert["case_id"] or ""], str.strip)
            and _is_among(self.typologies, [typology_of(alert) or ""], fold)
            and any(map(self.period.covers, {paid["ts"], filed_at(alert)}))
        )


def follow_alerts(
    settings: Settings, selection: Selection, as_json: bool, stop: threading.Event
) -> None:
    show_logs()
    withheld_topic = None
    if selection.with_withheld:
        with Archive(settings) as archive:
            withheld_topic = archive.withheld_topic()
    for alert in filter(selection.matches, follow(settings, stop, withheld_topic)):
        (print_json if as_json else print_alert)(alert)


@exiting_on_signals()
def look_up_alerts(settings: Settings, selection: Selection, as_json: bool) -> None:
    show_logs()
    seen, shown = Counter[str](), Counter[bool]()
    with Archive(settings) as archive:
        for alert in _in_time_order(_matches(archive, selection, seen)):
            (print_json if as_json else print_alert)(alert)
            shown[is_withheld(alert)] += 1
    withheld = f" and {shown[True]:,} withheld" if selection.with_withheld else ""
    say(f"Found {count(shown[False], 'alert')}{withheld}.")
    if seen and not _is_among(selection.typologies, seen, fold):
        names = (name for name, _ in seen.most_common(_MOST_NAMED))
        say(f"The alerts that were read have these typologies: {', '.join(names)}.")


def _matches(archive: Archive, selection: Selection, seen: Counter[str]) -> Iterator[Alert]:
    """Leaves out what was withheld and has alerted since. `seen` counts all the typologies."""
    since_us, alerted = selection.period.since_us, set[str]()
    withheld = archive.withheld(since_us) if selection.with_withheld else ()
    for each in chain(archive.alerts(since_us), withheld):
        seen.update(filter(None, [typology_of(each)]))
        if not is_withheld(each) and selection.with_withheld:
            alerted.add(each["alert_id"])
        if selection.matches(each) and not (is_withheld(each) and each["alert_id"] in alerted):
            yield each


def _in_time_order(alerts: Iterator[Alert]) -> Iterator[Alert]:
    while some := [*islice(alerts, SORTED_AT_ONCE)]:
        yield from sorted(some, key=lambda each: datetime.fromisoformat(each["transaction"]["ts"]))


def _is_among(wanted: tuple[str, ...], found: Iterable[str], plain: Callable[[str], str]) -> bool:
    """True if nothing is wanted in particular."""
    return not (wanted and {*map(plain, wanted)}.isdisjoint(map(plain, found)))
