"""The `verdict` command: an analyst's verdicts, checked against the alerts, to the labels topic."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

import orjson

from eddywatch.consumers.cli.screen import say, show_logs
from eddywatch.consumers.cli.verdict_file import Judgement, read_judgements, read_verdict
from eddywatch.consumers.kafka.alert_messages import Alert, filed_at
from eddywatch.consumers.kafka.archive import Archive
from eddywatch.consumers.kafka.interface import Message
from eddywatch.consumers.kafka.publish import publish_messages
from eddywatch.consumers.report.spreadsheet import MOST_ALERT_IDS
from eddywatch.consumers.settings import Settings
from eddywatch.models.explain.wording import count, listed
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import MOST_REMEMBERED, MOST_VERDICTS, Verdict
from eddywatch.stream.reading.rejects import show

_MOST_FAULTS_SHOWN = 10


class AlertIndex:
    """The ids of the alerts in the topic, with their cases and their times."""

    def __init__(self, alerts: Iterable[Alert]) -> None:
        self.withheld: dict[str, dict[str, str]] = {}
        """By `alert_id`, the `id`, `src` and `dst` of each payment from `add_withheld`."""

        self._times: dict[str, datetime] = {}
        self._cases = defaultdict[str, list[str]](list)
        for alert in alerts:
            self._times[alert["alert_id"]] = datetime.fromisoformat(filed_at(alert))
            self._cases[alert["case_id"]].append(alert["alert_id"])

    def __contains__(self, id: str) -> bool:
        return id in self._times or id in self._cases

    def add_withheld(self, records: Iterable[Alert], ids: set[str]) -> None:
        """Keeps those that never alerted, and have one of these ids or are in a case that has."""
        for record in records:
            alert_id, case_id = record["alert_id"], record["case_id"]
            if alert_id in self._times or ids.isdisjoint([alert_id, case_id]):
                continue
            paid = record["transaction"]
            self.withheld[alert_id] = {name: paid[name] for name in ("id", "src", "dst")}
            if case_id in ids:
                self._cases[case_id].append(alert_id)

    def covered_by(self, judgement: Judgement) -> list[str]:
        """The alerts that it is on. Raises ValueError if it names an unknown id."""
        if judgement.subject in self._times or judgement.subject in self.withheld:
            return [judgement.subject]
        if not (of_case := self._cases.get(judgement.subject)):
            raise ValueError(f"no alert or case has the id {show(judgement.subject)}")
        if not (shown := {*judgement.alert_ids}):
            return of_case
        if unknown := shown.difference(of_case):
            raise ValueError(f"{judgement.subject} has no alert {show(min(unknown))}")
        if len(shown) < MOST_ALERT_IDS:
            return [*judgement.alert_ids]
        last = max(place for place, id in enumerate(of_case) if id in shown)
        return of_case[: last + 1]  # since the export had room only for the latest

    def forgotten(self) -> set[str]:
        """Those that the service may no longer remember."""
        return {*sorted(self._times, key=self._times.__getitem__)[:-MOST_REMEMBERED]}


def send_verdicts(settings: Settings, words: Sequence[str]) -> None:
    """`words` are a file, or ids and then a verdict. If any is bad, nothing is sent."""
    show_logs()
    judgements, faults = _judgements_in(words)
    _refuse(faults)
    if not judgements:
        say(f"No row of {words[0]} has a new verdict. Enter fraud or clean in the column verdict.")
        return
    with Archive(settings) as archive:
        index = AlertIndex(archive.alerts())
        if unknown := {each.subject for each in judgements if each.subject not in index}:
            index.add_withheld(archive.withheld(), unknown)
        wanted = _by_alert(judgements, index, settings.alerts_topic)
        on_withheld = {id: wanted.pop(id).fraud for id in index.withheld if id in wanted}
        earlier = _histories(each for each in archive.verdicts() if each.alert_id in wanted)
    repeated = {id for id, given in earlier.items() if given[-1] == wanted[id].fraud}
    again = {id for id, given in earlier.items() if wanted[id].fraud in given}
    outdated = {id for id in again - repeated if not wanted[id].overrules}
    unsent, topic = repeated | outdated, settings.labels_topic
    new = {id: each.fraud for id, each in wanted.items() if id not in unsent}
    if sent := new | on_withheld:
        messages = [
            _message(topic, id, fraud, index.withheld.get(id)) for id, fraud in sent.items()
        ]
        publish_messages(settings, topic, messages)
    if on_withheld:
        say(f"Sent labels on {count(len(on_withheld), 'withheld payment')} to {topic}.")
    if new:
        _tell_sent(topic, new, overturned=len(new.keys() & earlier.keys()))
        _tell_limits(len(new), forgotten=len(new.keys() & index.forgotten()))
    if repeated:
        say(f"Left alone: {count(len(repeated), 'alert')} with that verdict already.")
    if outdated:
        subjects = listed(sorted({wanted[id].subject for id in outdated}))
        say(
            f"Left alone: {subjects}, where the same verdict was sent before and has been"
            " overturned since. To insist, give the id and the verdict in place of the file."
        )


def _judgements_in(words: Sequence[str]) -> tuple[list[Judgement], list[str]]:
    *ids, last = words
    if not ids:
        if not Path(last).is_file():
            raise EddywatchError(f"{last} is not a file. After an id, add fraud or clean.")
        return read_judgements(Path(last))
    try:
        return [Judgement(id.strip(), read_verdict(last)) for id in ids], []
    except ValueError as fault:
        raise EddywatchError(f"After the ids, {fault}.") from None


def _by_alert(judgements: list[Judgement], index: AlertIndex, topic: str) -> dict[str, Judgement]:
    wanted, unknown, conflicts = dict[str, Judgement](), [], []
    for each in judgements:
        try:
            others = {wanted.setdefault(id, each) for id in index.covered_by(each)}
        except ValueError as fault:
            unknown.append(f"{each.place}{fault}")
            continue
        if opposed := [other.place for other in others if other.fraud != each.fraud]:
            conflicts.append(f"{each.place}it contradicts {min(opposed).rstrip(': ')}")
    _refuse(unknown, f" A verdict needs its alert to be in the topic {topic} still.")
    _refuse(conflicts)
    return wanted


def _refuse(faults: list[str], advice: str = "") -> None:
    for fault in faults[:_MOST_FAULTS_SHOWN]:
        say(fault)
    if faults:
        raise EddywatchError(f"Nothing was sent, because of {count(len(faults), 'fault')}.{advice}")


def _histories(verdicts: Iterable[Verdict]) -> dict[str, list[bool]]:
    """Each alert's verdicts, with the one in force last."""
    histories = defaultdict[str, list[bool]](list)
    for each in sorted(verdicts, key=lambda each: each.known_us):
        histories[each.alert_id].append(each.fraud)
    return histories


def _message(topic: str, alert_id: str, fraud: bool, withheld: dict[str, str] | None) -> Message:
    """Keyed by the alert, so that its verdicts stay in order.

    The service knows no alert on a `withheld` payment, so that gets a label instead.
    """
    value = orjson.dumps({**(withheld or {"alert_id": alert_id}), "label": int(fraud)})
    return Message(topic, alert_id.encode(), value)


def _tell_sent(topic: str, sent: dict[str, bool], overturned: int) -> None:
    kinds = Counter(sent.values())
    changes = f" That overturns {count(overturned, 'earlier verdict')}." if overturned else ""
    say(
        f"Sent verdicts on {count(len(sent), 'alert')} to {topic}:"
        f" {kinds[True]:,} fraud and {kinds[False]:,} clean.{changes}"
    )


def _tell_limits(sent: int, forgotten: int) -> None:
    if sent > MOST_VERDICTS:
        windows = count(-(-sent // MOST_VERDICTS), "window")
        say(f"The service applies {MOST_VERDICTS:,} in a window, so these take {windows}.")
    if forgotten:
        say(
            f"The service remembers its latest {MOST_REMEMBERED:,} alerts, so it may reject"
            f" {forgotten:,} of these as unknown_alert. `train` and `report` still use them."
        )
