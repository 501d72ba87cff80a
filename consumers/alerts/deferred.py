"""Strong cases that the budget had no room for, which alert when it has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.alerts.cases import Tie
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.main_payee import with_main_payee
from eddywatch.consumers.alerts.money import UsualAmount
from eddywatch.models.explain.evidence import Reason, legs_at
from eddywatch.models.explain.funds import MOST_MOVES
from eddywatch.models.explain.wording import span
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.state import State
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.times import NEVER, format_instant
from eddywatch.stream.transactions import Transactions, keys_of

CAPACITY = 1000
"""Cases, at about 10 kB each. Past it, the lowest priority gives way."""

WAITING_PERIODS = 100
"""For as long as an account is remembered by default."""


@dataclass(frozen=True)
class Deferred:
    """An alert that waits. It is written at once, since the log and the model may not last."""

    alert: dict[str, Any]
    transaction: Transactions
    ties: list[Tie]
    accounts: list[int]
    """The keys of all that it names."""

    index: int
    """That of its window."""

    strength: float
    """On the scale of the model in force."""

    amount: float
    """As in `Candidates.amounts`."""

    unit: int
    """That of its `funds`."""

    seen: int
    """The number of the last edge that those took in at first. It may be past its window's end."""

    has_pattern: bool
    """Whether a pattern has the evidence to be named, which it has under any model."""

    @classmethod
    def of(cls, candidates: WindowCandidates, each: Explanation, alert: dict[str, Any]) -> Self:
        row, told = each.row, [leg for reason in each.reasons for leg in reason.evidence]
        named = [account for reason in each.reasons for account in reason.suspects]
        named += [account for leg in told for account in (leg.sender, leg.receiver)]
        keys = {account.key for account in named} | {*keys_of([*_accounts_in(alert)]).tolist()}
        ties, sliced = candidates.ties(row), candidates.batch.transactions[row : row + 1]
        paid = sliced.take(np.array([0]))  # a copy, since a slice would keep the whole window
        figures = float(candidates.strength[row]), float(candidates.amounts[row])
        accounts = sorted(keys | {tie.key for tie in ties})
        seen = each.subject.log.first + each.subject.latest[RECEIVER].position
        unit, has_pattern = int(each.leg.edge["unit"]), bool(candidates.strongest_pattern(row))
        return cls(alert, paid, ties, accounts, candidates.index, *figures, unit, seen, has_pattern)

    @property
    def case_id(self) -> str:
        return self.alert["case_id"]

    @cached_property
    def payment_key(self) -> int:
        return int(self.transaction.payment_keys[0])

    @cached_property
    def ts_us(self) -> int:
        return int(self.transaction["ts_us"][0])

    @cached_property
    def receiver(self) -> int:
        return int(self.transaction["dst_key"][0])

    def released(self, since_us: int, until_us: int) -> dict[str, Any]:
        """Its alert, after waiting between these times."""
        text = f"Held back for {span(until_us - since_us)}, until the budget had room"
        until, funds = format_instant(until_us), self.alert["funds"]
        return self.alert | {
            "funds": funds and funds | {"as_of": until},
            "reasons": [*self.alert["reasons"], Reason("held_back", text, []).record()],
            "held_until": until,
        }


class DeferredAlerts:
    """A bounded queue with at most one alert for each case, by `UsualAmount.priority`.

    Attributes:
        has_turn: Whether others have alerted since one of these did. A budget of one alert at a
            time cannot be halved, so it is taken in turns.
    """

    def __init__(self, usual: UsualAmount) -> None:
        self._usual, self._latest, self.has_turn = usual, NEVER, False
        self.by_case: dict[str, Deferred] = {}

    def __len__(self) -> int:
        return len(self.by_case)

    @property
    def alert_ids(self) -> set[str]:
        return {each.alert["alert_id"] for each in self.by_case.values()}

    def priority(self, *waiting: Deferred) -> NDArray[np.float64]:
        figures = np.array([(each.strength, each.amount) for each in waiting]).reshape(-1, 2)
        return self._usual.priority(*figures.T)

    def best_first(self) -> list[Deferred]:
        waiting = [*self.by_case.values()]
        return [waiting[at] for at in (-self.priority(*waiting)).argsort(kind="stable")]

    @property
    def least_priority(self) -> float:
        """What a further one must beat."""
        waiting = [*self.by_case.values()]
        return float(self.priority(*waiting).min()) if len(waiting) >= CAPACITY else -np.inf

    def add(self, each: Deferred) -> None:
        """In place of any other of its case. `trim` once all of a window's are in."""
        self.by_case[each.case_id] = each

    def trim(self) -> None:
        for each in self.best_first()[CAPACITY:] if len(self) > CAPACITY else ():
            del self.by_case[each.case_id]

    def keep(self, is_kept: Callable[[Deferred], bool]) -> None:
        self.by_case = {case: each for case, each in self.by_case.items() if is_kept(each)}

    def moves_on(self, index: int) -> bool:
        """Notes a window, and says if it is a later one. Only those release alerts, so that a
        window's end tells in which decision a recorded alert went out."""
        is_later, self._latest = index > self._latest, max(index, self._latest)
        return is_later

    def follow_money(self, candidates: WindowCandidates) -> None:
        """Brings each one's `funds` up to date with a window, as `funds_of` would."""
        holders = {
            case: each.receiver
            for case, each in self.by_case.items()
            if each.alert["funds"] and each.alert["funds"]["remaining"]
        }
        if not holders:
            return
        batch, senders = candidates.batch, candidates.ends[0]
        rows = np.flatnonzero(np.isin(senders, [*holders.values()]) & (batch.positions >= 0))
        paying = {*senders[rows].tolist()}
        for case, account in holders.items():
            if account in paying:
                positions = batch.positions[rows[senders[rows] == account]]
                self.by_case[case] = _after_paying(self.by_case[case], batch.log, positions)

    def rescale(self, factor: float) -> None:
        """For another model's strengths."""
        for case, each in self.by_case.items():
            self.by_case[case] = replace(each, strength=each.strength * factor)

    def state(self) -> State:
        """An alert is saved as text, since its keys include users' data."""
        waiting = self.by_case.values()
        return {
            "latest": self._latest,
            "has_turn": self.has_turn,
            "transactions": Transactions.concat([each.transaction for each in waiting]).to_bytes(),
            "alerts": [orjson.dumps(each.alert).decode() for each in waiting],
            "ties": [[*map(list, each.ties)] for each in waiting],
            "figures": [
                [e.accounts, e.index, e.strength, e.amount, e.unit, e.seen, e.has_pattern]
                for e in waiting
            ],
        }

    def restore(self, state: State) -> None:
        self._latest, self.has_turn, self.by_case = state["latest"], state["has_turn"], {}
        paid = Transactions.from_bytes(state["transactions"])
        saved = zip(state["alerts"], state["ties"], state["figures"], strict=True)
        for row, (alert, ties, figures) in enumerate(saved):
            own = paid.take(np.array([row])), [Tie(*each) for each in ties]
            self.add(Deferred(orjson.loads(alert), *own, *figures))


def _after_paying(each: Deferred, log: EdgeLog, positions: NDArray[np.int64]) -> Deferred:
    """`positions` are those of its receiver's payments in one window, in time order."""
    edges, funds = log.edges[positions], each.alert["funds"]
    moves = (edges["amount"] > 0) & ~edges["failed"] & (edges["unit"] == each.unit)
    moves &= (edges["ts_us"] >= each.ts_us) & (log.first + positions > each.seen)
    moves &= edges["ends"][:, SENDER] != edges["ends"][:, RECEIVER]
    amounts = edges["amount"][moves]
    amounts = amounts[: amounts.cumsum().searchsorted(funds["remaining"]) + 1]
    largest = np.sort((-amounts).argsort(kind="stable")[:MOST_MOVES])
    payees, accounts = {move["to"]: move for move in funds["moved_on"]}, {*each.accounts}
    legs = legs_at(log, positions[moves][largest].tolist())
    for leg in legs:
        move = payees.get(name := leg.receiver.name, {"to": name, "amount": 0, "ids": []})
        amount, ids = round(move["amount"] + leg.amount, 8), [*move["ids"], leg.id]
        payees[name] = move | {"amount": amount, "ids": ids[-MOST_MOVES:]}
        accounts.add(leg.receiver.key)
    funds = funds | {
        "remaining": max(round(funds["remaining"] - float(amounts.sum()), 8), 0.0),
        "moved_on": sorted(payees.values(), key=lambda move: -move["amount"])[:MOST_MOVES],
    }
    alert = with_main_payee(each.alert | {"funds": funds}, legs)
    return replace(each, alert=alert, accounts=sorted(accounts))


def _accounts_in(alert: dict[str, Any]) -> Iterator[str]:
    yield from alert["accounts"]
    for record in *alert["evidence"], *alert["recent"]:
        yield from (record["src"], record["dst"])
    yield from (move["to"] for move in (alert["funds"] or {}).get("moved_on", ()))
