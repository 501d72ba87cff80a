"""What the report shows of a case once it is opened."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from eddywatch.consumers.report.records import (
    Alert,
    Payment,
    TransactionJson,
    accounts_of,
    is_pattern,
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
        """The transactions to list, in time order.

        They are the top alert's evidence, joined by that of overlapping alerts for as long as the
        accounts are few enough to draw.
        """
        records = _evidence_of(self.top_alert)
        for more in map(_evidence_of, self.alerts[1:]):
            joined = records | more
            small = len(accounts_of(list(joined.values()))) <= _MOST_JOINED_ACCOUNTS
            if small and records.keys() & more.keys():
                records = joined
        return sorted(records.values(), key=time_of)

    @property
    def drawn(self) -> dict[int, TransactionJson]:
        """The evidence to draw, by its number. A pattern is drawn without the ordinary payments
        that other reasons compare it with."""
        reasons = (reason for alert in self.alerts for reason in alert["reasons"])
        shapes = (
            each for each in reasons if is_pattern(each["code"]) or each["code"] == "cash_out"
        )
        ids = {id for reason in shapes for id in reason["evidence_ids"]}
        has_shape = any(map(is_pattern, self.codes))
        return {
            number: record
            for number, record in enumerate(self.evidence, 1)
            if not has_shape or record["id"] in ids or payment_of(record) in self.alerted
        }

    @property
    def recent(self) -> list[TransactionJson]:
        """The first suspect's latest dealings that are not among the evidence, in time order."""
        shown = {*map(payment_of, self.evidence)}
        others = (each for each in self.top_alert["recent"] if payment_of(each) not in shown)
        return sorted(others, key=time_of)


def _evidence_of(alert: Alert) -> dict[Payment, TransactionJson]:
    return {payment_of(record): record for record in [*alert["evidence"], alert["transaction"]]}
