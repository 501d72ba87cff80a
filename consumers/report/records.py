"""Alerts and transactions, in the form that the topics have them."""

from datetime import datetime
from typing import Any

from eddywatch.consumers.kafka.alert_messages import Alert, typology_of

TransactionJson = dict[str, Any]
Payment = tuple[str, str, str, bool]

_ABSENT_IN_0_1 = dict.fromkeys(("stage", "funds", "one_in", "probability"))


def completed(alert: Alert) -> Alert:
    """An alert with all of today's fields. Version 0.1.0's lack some, which its others suggest."""
    paid = alert["transaction"]
    return {
        **_ABSENT_IN_0_1,
        "roles": {},
        "amount_at_risk": paid["amount"] or 0.0,
        "amount_currency": paid.get("currency"),
        "recent": [],
        **alert,
        "typology": typology_of(alert),
    }


def payment_of(record: TransactionJson) -> Payment:
    """Identifies a payment. Other accounts' payments may share its id, and so may its retry."""
    return record["id"], record["src"], record["dst"], bool(record.get("failed"))


def time_of(record: TransactionJson) -> datetime:
    return datetime.fromisoformat(record["ts"])


def accounts_of(records: list[TransactionJson]) -> list[str]:
    return list(dict.fromkeys(record[end] for record in records for end in ("src", "dst")))
