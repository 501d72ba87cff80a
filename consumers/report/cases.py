"""Chooses the cases that the report shows: the best few of each kind."""

from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

from eddywatch.consumers.report.precision import LabelCounts
from eddywatch.models import registry

Alert = dict[str, Any]
TransactionJson = dict[str, Any]
Payment = tuple[str, str, str, bool]

MOST_CASES = 12
MOST_ALERTS = 6
"""The most alerts that are kept for one case."""

MOST_COUNTED_CASES = 100_000
"""Bounds memory. A case that returns after alerts on this many others is counted as new."""

KINDS = {
    "cycle": "Cycle",
    "scatter_gather": "Scatter-gather",
    "gather_scatter": "Gather-scatter",
    "pass_through": "Pass-through",
    "chain": "Pass-through chain",
    "fan_in": "Fan-in",
    "fan_out": "Fan-out",
    "structuring": "Structuring",
    "shared_entity": "Shared entity",
}
_OWN = {"watch_list": "Watch-list", "rule": "Rule"}  # where no pattern gives a shape to draw
_OTHER = "Unusual activity"
_WHOLE_SHAPES = (KINDS["cycle"], KINDS["scatter_gather"], KINDS["gather_scatter"])
_MOST_JOINED_ACCOUNTS = 12
_MOST_MARKED = 1000  # alerted transactions, to mark them in the evidence


def payment_of(record: TransactionJson) -> Payment:
    """Identifies a payment. Other accounts' payments may share its id, and so may its retry."""
    return record["id"], record["src"], record["dst"], bool(record.get("failed"))


def kind_of(alert: Alert) -> str:
    kinds = _all_kinds()
    codes = [each["code"] for each in alert["reasons"]]
    return next((kinds[code] for code in codes if code in kinds), _OWN.get(codes[0], _OTHER))


@cache
def _all_kinds() -> dict[str, str]:
    """Another package's detector gives its own name as its reasons' code."""
    return KINDS | {name: name.replace("_", " ").capitalize() for name in registry.installed()}


def accounts_of(records: list[TransactionJson]) -> list[str]:
    return list(dict.fromkeys(record[end] for record in records for end in ("src", "dst")))


@dataclass
class Case:
    """A case as the report shows it: its best alerts, and the counts of all of them."""

    id: str
    label_counts: LabelCounts = field(default_factory=LabelCounts)
    """Counts all its alerts, including those that are not kept."""

    alerts: list[Alert] = field(default_factory=list)
    """The kept alerts: whole shapes first, and then by score. A closed cycle says more than the
    chain that it was before, and a gather-scatter more than its fan-in."""

    _latest: deque[Payment] = field(default_factory=lambda: deque(maxlen=_MOST_MARKED))

    @property
    def top_alert(self) -> Alert:
        return self.alerts[0]

    @property
    def kind(self) -> str:
        return kind_of(self.top_alert)

    @property
    def alerted(self) -> set[Payment]:
        return {payment_of(alert["transaction"]) for alert in self.alerts}.union(self._latest)

    def add(self, alert: Alert) -> None:
        self._latest.append(payment_of(alert["transaction"]))
        self.alerts.append(alert)
        self.alerts.sort(key=lambda each: (kind_of(each) not in _WHOLE_SHAPES, -each["score"]))
        del self.alerts[MOST_ALERTS:]

    def evidence(self) -> list[TransactionJson]:
        """The transactions to draw, in time order.

        They are the top alert's evidence, joined by that of overlapping alerts of the same kind for
        as long as the accounts are few enough to draw.
        """
        records = _evidence_of(self.top_alert)
        for more in (_evidence_of(each) for each in self.alerts if kind_of(each) == self.kind):
            joined = records | more
            small = len(accounts_of(list(joined.values()))) <= _MOST_JOINED_ACCOUNTS
            if small and records.keys() & more.keys():
                records = joined
        return sorted(records.values(), key=lambda record: datetime.fromisoformat(record["ts"]))


class TopCases:
    """A bounded collection of the highest-scoring cases of each kind, and counts of the rest."""

    def __init__(self) -> None:
        self.opened = 0
        self.alerts_by_kind = Counter[str]()
        self._label_counts = OrderedDict[str, LabelCounts]()  # the latest last
        self._kept: dict[str, Case] = {}
        self._scores_by_kind = defaultdict[str, dict[str, float]](dict)

    def add(self, alert: Alert, label: int) -> None:
        self.alerts_by_kind[kind_of(alert)] += 1
        case = self._take(alert["case_id"])
        case.label_counts = self._count(case.id, label)
        case.add(alert)
        self._keep(case)

    def top(self) -> list[Case]:
        """Every kind's best case, then every kind's second best, and so on, each round by score."""
        ranked = sorted(
            (place, -scores[case_id], case_id)
            for scores in self._scores_by_kind.values()
            for place, case_id in enumerate(sorted(scores, key=scores.__getitem__, reverse=True))
        )
        return [self._kept[case_id] for *_, case_id in ranked[:MOST_CASES]]

    def _count(self, case_id: str, label: int) -> LabelCounts:
        self.opened += case_id not in self._label_counts
        label_counts = self._label_counts[case_id] = self._label_counts.pop(
            case_id, LabelCounts()
        ) + LabelCounts.of([label])
        if len(self._label_counts) > MOST_COUNTED_CASES:
            self._label_counts.popitem(last=False)
        return label_counts

    def _take(self, case_id: str) -> Case:
        if case := self._kept.pop(case_id, None):
            del self._scores_by_kind[case.kind][case_id]
        return case or Case(case_id)

    def _keep(self, case: Case) -> None:
        scores = self._scores_by_kind[case.kind]
        self._kept[case.id], scores[case.id] = case, case.top_alert["score"]
        if len(scores) > MOST_CASES:
            self._take(min(scores, key=scores.__getitem__))


def _evidence_of(alert: Alert) -> dict[Payment, TransactionJson]:
    return {payment_of(record): record for record in [*alert["evidence"], alert["transaction"]]}
