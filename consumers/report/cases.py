"""Every case, put together from its alerts, verdicts and labels."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from eddywatch.consumers.alerts.money import FAR_MORE
from eddywatch.consumers.kafka.alert_messages import Alert
from eddywatch.consumers.report.details import CaseDetails
from eddywatch.consumers.report.money import Money, largest_first
from eddywatch.consumers.report.records import Payment, completed, payment_of, time_of
from eddywatch.stream.labels import LabelBatch, Labels
from eddywatch.stream.transactions import NO_TIME, UNLABELLED, Transactions

MOST_ALERTS = 6
"""How many of a case's alerts are kept whole, besides its latest. Each takes about a kilobyte."""

OUTCOMES = {1: "fraud", 0: "clean"}

_WHOLE_SHAPES = {"cycle", "scatter_gather", "gather_scatter"}
_NO_PART = None, "counterparty"
_LISTED_LATER: dict[str | None, int] = {"victim": 1, "counterparty": 2}


class Finding(NamedTuple):
    """A label or a verdict: 1 for fraud, 0 for clean, or `UNLABELLED`."""

    value: int = UNLABELLED
    known_us: int = NO_TIME

    def updated(self, fraud: bool, known_us: int) -> "Finding":
        return Finding(int(fraud), known_us) if known_us >= self.known_us else self


@dataclass(slots=True)
class AlertStub:
    """The little that is kept of every alert."""

    alert_id: str
    payment: Payment
    ts_us: int
    label_key: int
    label: Finding
    verdict: Finding

    @property
    def is_fraud(self) -> bool:
        """By its verdict, or else by its label."""
        return (self.label if self.verdict.value == UNLABELLED else self.verdict).value == 1


class Case:
    """A case: a stub for each of its alerts, and the most telling of them whole."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.typology = ""
        self.stubs: list[AlertStub] = []
        self.span: tuple[datetime, ...] = ()
        """The times of the first and the last payment in any of its alerts' evidence."""

        self.one_in: int | None = None
        self.probability: float | None = None
        self._at_risk: Money = {}
        self._roles: dict[str, str | None] = {}
        self._telling: list[tuple[tuple[Any, ...], bytes]] = []  # ranks, and packed alerts
        self._latest = NO_TIME, b""
        self._suspects: list[str] = []  # the top alert's
        self._currency: str | None = None  # likewise

    def add(self, alert: Alert, stub: AlertStub) -> None:
        self.stubs.append(stub)
        times = [*self.span, *map(time_of, [alert["transaction"], *alert["evidence"]])]
        self.span = min(times), max(times)
        currency = alert["amount_currency"]
        self._at_risk[currency] = max(self._at_risk.get(currency, 0), alert["amount_at_risk"])
        self.one_in = _greater(self.one_in, alert["one_in"])
        self.probability = _greater(self.probability, alert["probability"])
        is_top = self._keep(alert, stub.ts_us)
        for account in alert["accounts"]:
            role = alert["roles"].get(account)
            if self._roles.get(account) in _NO_PART or (is_top and role not in _NO_PART):
                self._roles[account] = role
        if is_top:
            self.typology, self._suspects = alert["typology"], alert["accounts"]
            self._currency = currency

    @property
    def at_risk(self) -> Money:
        """The largest `amount_at_risk` of its alerts, since they tell of the same money. The top
        alert's currency comes first."""
        in_order = sorted(self._at_risk, key=lambda e: (not self._at_risk[e], e != self._currency))
        return {currency: self._at_risk[currency] for currency in in_order}

    @property
    def amount(self) -> tuple[float, str | None]:
        """The first of `at_risk`, and its currency."""
        currency, amount = next(iter(self.at_risk.items()))
        return amount, currency

    @property
    def roles(self) -> dict[str, str | None]:
        """Its accounts: the first suspect, others that take part, victims, and then the rest."""
        first, *others = dict.fromkeys([*self._suspects, *self._roles])
        others.sort(key=lambda each: _LISTED_LATER.get(self._roles[each], 0))
        return {account: self._roles[account] for account in (first, *others)}

    @property
    def verdict(self) -> str | None:
        """`fraud` or `clean` where the verdicts so far agree, or else `mixed`. A clean case is
        `reopened` by an alert on a later payment than any that was judged."""
        judged = [each for each in self.stubs if each.verdict.value != UNLABELLED]
        given = {OUTCOMES[each.verdict.value] for each in judged}
        if given == {"clean"} and max(each.ts_us for each in judged) < self._latest[0]:
            return "reopened"
        return "mixed" if len(given) > 1 else next(iter(given), None)

    @property
    def label(self) -> str | None:
        """`fraud` if any alert's transaction is labelled so, or else `clean` if any is."""
        return OUTCOMES.get(max(each.label.value for each in self.stubs))

    def details(self) -> CaseDetails:
        packed = dict.fromkeys(each for _, each in (*self._telling, self._latest))
        alerts = [orjson.loads(zlib.decompress(each)) for each in packed]
        return CaseDetails(alerts, {each.payment for each in self.stubs})

    def _keep(self, alert: Alert, ts_us: int) -> bool:
        """Keeps it if it is the latest or among the most telling. Says whether it is the most."""
        rank, packed = _rank(alert), zlib.compress(orjson.dumps(alert), level=1)
        self._telling = sorted([*self._telling, (rank, packed)], reverse=True)[:MOST_ALERTS]
        self._latest = max(self._latest, (ts_us, packed))
        return rank == self._telling[0][0]


class Cases:
    """All the cases. Alerts may come in any order, and one that comes twice counts once."""

    def __init__(self) -> None:
        self.stubs: dict[str, AlertStub] = {}
        """By `alert_id`."""

        self._cases: dict[str, Case] = {}
        self._stubs_by_id_key = defaultdict[int, list[AlertStub]](list)

    def __len__(self) -> int:
        return len(self._cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases.values())

    def add(self, alerts: Sequence[Alert], paid: Transactions) -> None:
        """`paid` has each alert's transaction, with its label."""
        columns = paid["ts_us"], paid["id_key"], paid.label_keys, paid["label"]
        for alert, ts_us, id_key, key, label in zip(alerts, *_lists(columns), strict=True):
            if (alert_id := alert["alert_id"]) not in self.stubs:
                payment = payment_of(alert["transaction"])
                stub = AlertStub(alert_id, payment, ts_us, key, Finding(label), Finding())
                self.stubs[alert_id] = stub
                self._stubs_by_id_key[id_key].append(stub)
                if (case_id := alert["case_id"]) not in self._cases:
                    self._cases[case_id] = Case(case_id)
                self._cases[case_id].add(completed(alert), stub)

    def add_labels(self, batch: LabelBatch) -> None:
        """Applies the verdicts and the labels that concern the alerts so far."""
        for verdict in batch.verdicts():
            if stub := self.stubs.get(verdict.alert_id):
                stub.verdict = stub.verdict.updated(verdict.fraud, verdict.known_us)
        rows = batch.take(batch.ids != Labels.NO_KEY)
        labels = Labels(rows.ids, rows.ends, rows.table["fraud"].to_numpy(), rows.known_us)
        columns = rows.ids, labels.payment_keys, rows.lacks_accounts, labels.fraud, rows.known_us
        for id_key, key, has_only_id, fraud, known_us in zip(*_lists(columns), strict=True):
            for stub in self._stubs_by_id_key.get(id_key, ()):
                if has_only_id or key == stub.label_key:
                    stub.label = stub.label.updated(fraud, known_us)

    def by_money(self) -> list[Case]:
        """The most money first, and then the rarest."""
        cases = sorted(self, key=lambda case: (-(case.one_in or 0), case.id))
        return [cases[position] for position in largest_first([case.amount for case in cases])]


def _rank(alert: Alert) -> tuple[Any, ...]:
    """How much an alert tells of its case. A cash-out only follows from an earlier alert. A closed
    cycle says more than the chain that it was before, and a gather-scatter more than its fan-in.
    Far more money outweighs that, since a small ring may be a trial run."""
    codes = [reason["code"] for reason in alert["reasons"]]
    is_whole = not _WHOLE_SHAPES.isdisjoint(codes)
    money = alert["amount_at_risk"] * (FAR_MORE if is_whole else 1)
    return (
        codes[0] != "cash_out",
        money,
        is_whole,
        len(alert["evidence"]),
        alert["score"],
        alert["alert_id"],
    )


def _greater(first: Any, second: Any) -> Any:
    return max((each for each in (first, second) if each is not None), default=None)


def _lists(columns: Iterable[Any]) -> list[list[Any]]:
    return [column.tolist() for column in columns]
