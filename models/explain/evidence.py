"""Evidence from the log of edges: single transactions and accounts, by name, and reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

from eddywatch.models.explain.wording import listed, span, sums
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.records import Record
from eddywatch.stream.transactions import record_of

SHOP_COUNTERPARTIES = 30
"""An account with more is a business, whose many payments hide any that belong together."""


class Account(str):
    """An account, as one of its transactions found it. It reads and compares as its name.

    Attributes:
        counterparties: The strangers that it had dealt with by then, halving in a month.
    """

    __slots__ = "counterparties", "key", "name"
    key: int
    name: str
    counterparties: float

    def __new__(cls, key: int, name: str, counterparties: float) -> Self:
        account = str.__new__(cls, name)
        account.key, account.name, account.counterparties = key, name, counterparties
        return account

    def __getnewargs__(self) -> tuple[Any, ...]:
        """For `copy` and `pickle`, which would pass only the text."""
        return self.key, self.name, self.counterparties

    @property
    def is_shop(self) -> bool:
        return self.counterparties > SHOP_COUNTERPARTIES


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes five times as long to make
class Leg:
    """One transaction in the log, with its two accounts. Its position tells it from any other."""

    position: int
    id: str = field(compare=False)
    sender: Account = field(compare=False)
    receiver: Account = field(compare=False)
    amount: float | None = field(compare=False)
    """In its `unit`."""

    ts_us: int = field(compare=False)
    edge: Record = field(compare=False, repr=False)
    """Its record in the log, with the fields of `edge.EDGE` as items."""

    row: dict[str, Any] = field(compare=False, repr=False)
    """Its row of `Transactions.shown`."""

    def party(self, role: int) -> Account:
        return self.receiver if role else self.sender

    @property
    def currency(self) -> str | None:
        """Its own. One that names none is in the base currency, if there are rates."""
        return self.row.get("currency") or self.row.get("base_currency") or None

    @property
    def unit(self) -> str | None:
        """The currency of `amount`: the base currency if a rate has converted it, else its own."""
        base = self.row.get("base_currency")
        return self.currency if base is None else base or None

    @property
    def original_amount(self) -> float | None:
        """In its own `currency`."""
        original = self.row.get("original_amount")
        return self.amount if original is None else original

    @property
    def failed(self) -> bool:
        return bool(self.row.get("failed"))

    @property
    def moved(self) -> float | None:
        """`amount`, or 0 if it failed."""
        return 0.0 if self.failed else self.amount

    @property
    def times_typical(self) -> float:
        """Its size over that of the stream's typical payment, or NaN."""
        edge = self.edge
        size = abs(float(edge["amount"]) * float(edge["scale"]))
        return size / math.exp(edge["traffic"]["log_amount"])

    @property
    def record(self) -> dict[str, Any]:
        """As alerts show it."""
        return record_of(self.row)


@dataclass(frozen=True)
class Reason:
    """One reason for an alert: a code, a sentence, and what it tells of."""

    code: str
    text: str
    suspects: Sequence[Account]
    """Most suspicious first."""

    evidence: Sequence[Leg] = ()
    is_path: bool = False
    """Whether money passed through the suspects, so that a busy one may be only on the way."""

    def record(self) -> dict[str, Any]:
        ids = [leg.id for leg in in_time_order(self.evidence)]
        return {"code": self.code, "text": self.text, "evidence_ids": ids}


def legs_at(log: EdgeLog, positions: Sequence[int]) -> list[Leg]:
    """The transactions at these positions, in the order given."""
    legs = []
    for position, row in zip(positions, log.rows(positions), strict=True):
        edge = log.edges[position]
        keys, strangers = edge["ends"].tolist(), edge["strangers"].tolist()
        sender = Account(keys[SENDER], row["src"], sum(strangers[SENDER]))
        receiver = Account(keys[RECEIVER], row["dst"], sum(strangers[RECEIVER]))
        amount = None if math.isnan(row["amount"]) else row["amount"]
        legs.append(Leg(position, row["id"], sender, receiver, amount, row["ts_us"], edge, row))
    return legs


def in_time_order(legs: Sequence[Leg]) -> list[Leg]:
    """Those with one time stand as they arrived."""
    return sorted(legs, key=attrgetter("ts_us", "position"))


def sum_of(legs: Sequence[Leg], otherwise: str) -> str:
    """The money that they moved, by currency, or `otherwise` if that is none or not known."""
    moved = [(leg.original_amount, leg.currency) for leg in legs if not leg.failed]
    known = [(amount, currency) for amount, currency in moved if amount is not None]
    return sums(known) if 0 < len(known) == len(moved) else otherwise


def span_of(legs: Sequence[Leg]) -> str:
    """The time from the first to the last, in words."""
    return span(max(leg.ts_us for leg in legs) - min(leg.ts_us for leg in legs))


def names_of(accounts: Sequence[Account]) -> str:
    return listed([account.name for account in accounts])
