"""Everything that one journal entry stands for, and the messages that it comes to."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from eddywatch.consumers.engine.result import Arrivals, Result
from eddywatch.consumers.kafka.interface import Message
from eddywatch.consumers.kafka.outcomes import RecordOutcomes, RejectedRecord
from eddywatch.consumers.metrics.files import FileCounts
from eddywatch.consumers.service.journal import JournalEntry
from eddywatch.consumers.settings import Settings
from eddywatch.stream.io.printable import to_json
from eddywatch.stream.label_matching import UNKNOWN_ID, UnmatchedLabel
from eddywatch.stream.labels import MOST_VERDICTS, Verdict
from eddywatch.stream.reading import Reject
from eddywatch.stream.reading.rejects import show

UNKNOWN_ALERT = "unknown_alert"


@dataclass(frozen=True)
class Commit:
    """One journal entry, with the outcomes and the results that are committed with it."""

    entry: JournalEntry
    outcomes: RecordOutcomes = field(default_factory=RecordOutcomes)
    results: Sequence[Result] = ()
    alerts: Sequence[dict[str, Any]] = ()
    """Of both stages, in the order in which they were raised."""

    scores: Sequence[Arrivals] = ()
    """Those for --scores-topic."""

    model_before: str | None = None
    counts: FileCounts = field(default_factory=FileCounts)
    erased_records: int = 0
    """Those that were waiting when their account was erased."""

    @property
    def changes_model(self) -> bool:
        return self.model_before not in (None, self.entry.model)

    @property
    def leaves_models_alone(self) -> bool:
        """True of most commits, which have only arrivals."""
        actions = {each.action for each in self.entry.steps}
        return not self.entry.origin and actions <= {"release", "screen"}

    @property
    def rejected(self) -> list[RejectedRecord]:
        """Of a flood of unmatched labels, all are counted and only a window's first are here."""
        rejected = [*self.outcomes.rejected]
        for result in self.results:
            rejected += map(_unknown, result.unmatched)
            rejected += map(_unmatched, result.unmatched_labels[:MOST_VERDICTS])
        return rejected

    def output(self, settings: Settings, withheld_topic: str | None) -> list[Message]:
        """Alerts first, so that a flood of other output does not delay them."""
        alerts = [
            Message(settings.alerts_topic, alert["case_id"].encode(), to_json(alert))
            for alert in self.alerts
        ]
        scores = [
            Message(settings.scores_topic, score["src"].encode(), to_json(score))
            for arrivals in self.scores
            if settings.scores_topic
            for score in arrivals.records()
        ]
        rejects = [
            Message(settings.rejected_topic, each.reject.position.encode(), to_json(_quoting(each)))
            for each in self.rejected
        ]
        withheld = [
            Message(withheld_topic, each["alert_id"].encode(), to_json(each))
            for result in self.results
            if withheld_topic
            for each in result.held_back
        ]
        return alerts + scores + rejects + withheld


def shortened(message: Message, room: int) -> Message:
    """A message too large for its topic would stop the stream. So an alert gives up its
    `recent` and then its oldest evidence, and a reject the end of the record that it quotes."""
    if len(value := message.value) <= room:
        return message
    fields = orjson.loads(value)
    while len(value) > room and any(map(fields.get, ("recent", "evidence", "value"))):
        if fields.get("recent"):
            fields["recent"] = []
        elif evidence := fields.get("evidence"):
            del evidence[: (len(evidence) + 1) // 2]
            kept = {each["id"] for each in evidence}
            for reason in fields["reasons"]:
                reason["evidence_ids"] = [id for id in reason["evidence_ids"] if id in kept]
        else:
            fields["value"] = fields["value"][: len(fields["value"]) // 2]
        value = to_json(fields)
    return message._replace(value=value)


def _unknown(verdict: Verdict) -> RejectedRecord:
    message = f"alert_id: expected one of the latest alerts, got {show(verdict.alert_id)}"
    value = orjson.dumps({"alert_id": verdict.alert_id, "label": int(verdict.fraud)})
    return RejectedRecord(Reject(verdict.position, UNKNOWN_ALERT, message), value)


def _unmatched(label: UnmatchedLabel) -> RejectedRecord:
    cause = "no remembered payment has" if label.code == UNKNOWN_ID else "several payments have"
    message = f"id: got {show(label.id)}, which {cause}; send the label again with src and dst"
    value = orjson.dumps({"id": label.id, "label": int(label.fraud)})
    return RejectedRecord(Reject(label.position, label.code, message), value)


def _quoting(record: RejectedRecord) -> dict[str, Any]:
    value = record.value.decode(errors="backslashreplace")
    return {"schema": 1, **asdict(record.reject), "value": value}
