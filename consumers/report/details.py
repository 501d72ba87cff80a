"""What the report shows of a case once it is opened."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from eddywatch.consumers.kafka.alert_messages import Alert, is_pattern
from eddywatch.consumers.report.records import (
    Payment,
    TransactionJson,
    accounts_of,
    payment_of,
    time_of,
)

_MOST_JOINED_ACCOUNTS = 12  # more make a drawing that is hard to follow


@dataclass(frozen=True)
class CaseDetails:
    """A case's reasons, funds and evidence, from its most telling alerts."""

    alerts: list[Alert]
    """The most telling first."""

    alerted: Collection[Payment]
    """The transactions of all the case's alerts, including those that are not among `alerts`."""

    @property
    def top_alert(self) -> Alert:
        return self.alerts[0]

    @property
    def codes(self) -> list[str]:
        """Those of the top alert's reasons."""
        return [reason["code"] for reason in self.top_alert["reasons"]]

    @cached_property
    def funds(self) -> dict[str, Any] | None:
        """Where the money is, with its `currency`. They are those of the latest payment, among the
        alerts' `funds` that tell of at least half as much as any."""
        telling = [alert for alert in self.alerts if alert["funds"]]
        most = max((alert["funds"]["received"] for alert in telling), default=0)
        large = (alert for alert in telling if alert["funds"]["received"] >= most / 2)
        latest = max(large, key=lambda alert: time_of(alert["transaction"]), default=None)
        return latest and latest["funds"] | {"currency": latest["amount_currency"]}

    @cached_property
    def evidence(self) -> list[TransactionJson]:
        """That of all these alerts, in time order."""
        records = dict(pair for alert in self.alerts for pair in _evidence_of(alert).items())
        return sorted(records.values(), key=time_of)

    @cached_property
    def drawn(self) -> dict[int, TransactionJson]:
        """The evidence to draw, by its number.

        It is the top alert's, joined by that of overlapping alerts for as long as the accounts are
        few enough to draw.
        """
        records = _telling_evidence_of(self.top_alert)
        for more in map(_telling_evidence_of, self.alerts[1:]):
            joined = records | more
            small = len(accounts_of(list(joined.values()))) <= _MOST_JOINED_ACCOUNTS
            if small and records.keys() & more.keys():
                records = joined
        return {n: each for n, each in enumerate(self.evidence, 1) if payment_of(each) in records}

    @property
    def recent(self) -> list[TransactionJson]:
        """The first suspect's latest dealings that are not among the evidence, in time order."""
        shown = {*map(payment_of, self.evidence)}
        others = (each for each in self.top_alert["recent"] if payment_of(each) not in shown)
        return sorted(others, key=time_of)


def _evidence_of(alert: Alert) -> dict[Payment, TransactionJson]:
    return {payment_of(record): record for record in [*alert["evidence"], alert["transaction"]]}


def _telling_evidence_of(alert: Alert) -> dict[Payment, TransactionJson]:
    """With a pattern, this leaves out the ordinary payments that other reasons compare it with."""
    records, own = _evidence_of(alert), payment_of(alert["transaction"])
    ids = {
        id for each in alert["reasons"] if is_pattern(each["code"]) for id in each["evidence_ids"]
    }
    return {
        key: each for key, each in records.items() if not ids or each["id"] in ids or key == own
    }
