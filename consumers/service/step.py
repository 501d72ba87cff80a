"""Everything that one Kafka transaction commits, and the messages that it comes to."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.kafka.intake import Intake, Refusal
from eddywatch.consumers.kafka.log import Message
from eddywatch.consumers.service.journal import Entry
from eddywatch.consumers.settings import Settings
from eddywatch.stream.labels import Verdict
from eddywatch.stream.reading import Reject
from eddywatch.stream.reading.rejects import show

UNKNOWN_ALERT = "unknown_alert"
MAX_ALERT_BYTES = 900 * 1024  # under Kafka's default limit on a message


@dataclass(frozen=True)
class Step:
    entry: Entry
    intake: Intake = field(default_factory=Intake)
    results: Sequence[Result] = ()
    model_before: str | None = None

    @property
    def changes_model(self) -> bool:
        return self.model_before not in (None, self.entry.model)

    @property
    def refusals(self) -> list[Refusal]:
        unmatched = [_unknown(verdict) for result in self.results for verdict in result.unmatched]
        return [*self.intake.refusals, *unmatched]

    def messages(self, settings: Settings) -> list[Message]:
        alerts = [
            Message(settings.alerts_topic, alert["case_id"].encode(), _capped(alert))
            for result in self.results
            for alert in result.alerts
        ]
        rejects = [
            Message(settings.rejected_topic, each.reject.position.encode(), _quoting(each))
            for each in self.refusals
        ]
        return [*alerts, *rejects, *self.entry.messages(settings.journal_topic)]


def _unknown(verdict: Verdict) -> Refusal:
    message = f"alert_id: expected one of the latest alerts, got {show(verdict.alert_id)}"
    value = orjson.dumps({"alert_id": verdict.alert_id, "label": int(verdict.fraud)})
    return Refusal(Reject(verdict.position, UNKNOWN_ALERT, message), value)


def _quoting(refusal: Refusal) -> bytes:
    value = refusal.value.decode(errors="backslashreplace")
    return orjson.dumps({"schema": 1, **asdict(refusal.reject), "value": value})


def _capped(alert: dict[str, Any]) -> bytes:
    """An alert too large for Kafka would stop the stream, so it gives up evidence instead."""
    while len(encoded := orjson.dumps(alert)) > MAX_ALERT_BYTES and alert["evidence"]:
        alert = alert | {"evidence": alert["evidence"][: len(alert["evidence"]) // 2]}
    return encoded
