"""What came of some arrivals, and of one window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.explaining import alert_id_of
from eddywatch.consumers.alerts.on_arrival import ArrivalDecision
from eddywatch.consumers.alerts.screening import RuleCount, total_of
from eddywatch.stream.label_matching import UnmatchedLabel
from eddywatch.stream.labels import Verdict
from eddywatch.stream.times import format_instant
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Arrivals:
    """The arrival pass's scores and alerts for some transactions. `Engine.score` has an example."""

    transactions: Transactions
    """Those that were scored, in the order given: all but the duplicates."""

    score: NDArray[np.float64]
    """[transactions], from 0 to 1. NaN under a model that does not score on arrival."""

    duplicates: int = 0
    alerts: list[dict[str, Any]] = field(default_factory=list)
    """In the format of the alerts topic."""

    rules: dict[str, RuleCount] = field(default_factory=dict)
    """The counts of each rule that had a hit, by its name, and those of the `watch_list`."""

    alerted_early: list[dict[str, Any]] = field(default_factory=list)
    """The records of those whose alerts `Engine.screen` has raised already."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            Transactions.concat([part.transactions for part in parts]),
            np.concatenate([np.zeros(0), *(part.score for part in parts)]),
            sum(part.duplicates for part in parts),
            [alert for part in parts for alert in part.alerts],
            total_of(part.rules for part in parts),
            [record for part in parts for record in part.alerted_early],
        )

    def decided(self, decision: ArrivalDecision) -> Self:
        """The same with what the policy made of them."""
        alerts, rules, early = decision.alerts, decision.rules, decision.alerted_early
        return replace(self, alerts=alerts, rules=rules, alerted_early=early)

    def records(self) -> list[dict[str, Any]]:
        """A dictionary for each transaction, in the format of the scores topic."""
        alert_ids = {_payment(each["transaction"]): each["alert_id"] for each in self.alerts}
        alert_ids |= {_payment(each): alert_id_of(each) for each in self.alerted_early}
        paid = self.transactions
        texts = (paid[name].tolist() for name in ("id", "src", "dst"))
        others = paid.failed.tolist(), paid["ts_us"].tolist(), self.score.tolist()
        return [
            {
                "id": id,
                "src": src,
                "dst": dst,
                "ts": format_instant(ts_us),
                "arrival_score": None if math.isnan(score) else score,
                "alert_id": alert_ids.get((id, src, dst, failed)),
            }
            for id, src, dst, failed, ts_us, score in zip(*texts, *others, strict=True)
        ]


def _payment(record: dict[str, Any]) -> tuple[object, ...]:
    return record["id"], record["src"], record["dst"], record.get("failed", False)


@dataclass(frozen=True)
class Result:
    """One window's scores, alerts and counts. `Engine` has an example."""

    index: int
    """The window's."""

    transactions: Transactions
    """Those that were scored, in time order: all but the duplicates."""

    duplicates: int
    """How many were not scored, because they had been before."""

    score: NDArray[np.float64]
    """[transactions], from 0 to 1."""

    detectors: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """The same for each detector, by its name."""

    arrival_score: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    """The score that each had on arrival, as in `Arrivals`."""

    arrivals: Arrivals | None = None
    """From `Engine.push`: the arrival pass over the transactions that came with the window."""

    late: int = 0
    """Of those that were scored, how many missed their own window."""

    trained_on: int = 0
    """And how many the model was trained on. An alert on one of those has `warm_up`."""

    live_edges: int = 0
    live_accounts: int = 0
    affected_accounts: int = 0
    """The size of the live graph, and of the part around this window's transactions."""

    shortfall_us: dict[str, int] = field(default_factory=dict)
    """For `accounts`, `pairs`, `transactions`, `payments` and `profiles`: how much too soon they
    are being forgotten, for want of capacity."""

    alerts: list[dict[str, Any]] = field(default_factory=list)
    """In the format of the alerts topic: those of `arrivals`, and then the window pass's.
    One with `held_until` is on an earlier window's transaction."""

    released: Transactions | None = None
    """The transactions of those that have `held_until`, if there are any."""

    queued: int = 0
    """How many cases still wait for the budget."""

    held_back: Sequence[dict[str, Any]] = ()
    """In the format of the withheld topic: each that had the evidence, or matched a rule past its
    limit, and alerted in neither pass. The records are built when one is first read."""

    withheld: int = 0
    """How many those are."""

    suppressed: int = 0
    """Had the evidence, but an account on the allow-list, or a rule that suppresses."""

    unmatched: Sequence[Verdict] = ()
    """Verdicts that fell due, on alerts that were never raised or are long forgotten."""

    unmatched_labels: Sequence[UnmatchedLabel] = ()
    """Labels that named only an id, which no payment had or several did."""

    def after(self, arrivals: Arrivals) -> Self:
        """The same with the arrival pass over its transactions."""
        return replace(self, arrivals=arrivals, alerts=[*arrivals.alerts, *self.alerts])

    @property
    def alerted(self) -> Transactions:
        """The transaction of each alert, with its label."""
        wanted = Transactions.from_records([alert["transaction"] for alert in self.alerts])
        known = Transactions.concat([self.transactions, *filter(None, [self.released])])
        order = (keys := known.payment_keys).argsort()
        return known.take(order[keys.searchsorted(wanted.payment_keys, sorter=order)])
