"""The evidence in a subgraph: single transactions and accounts, by name, and reasons."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from torch import Tensor

from eddywatch.models.explain.wording import listed, money, span
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.features import column
from eddywatch.stream.features.accounts import EVER
from eddywatch.stream.graph.subgraph import Subgraph

_Figure = TypeVar("_Figure", bound=Callable[..., Any])


def remembered(figure: _Figure) -> _Figure:
    """For a figure of an account that takes a pass over its legs. In a flood, one account may
    have a million legs and be in thousands of alerts."""

    @wraps(figure)
    def recall(account: "Account", *args: object) -> Any:
        memo, question = account.subgraph.memo, (figure, account.key, *args)
        if question not in memo:
            memo[question] = figure(account, *args)
        return memo[question]

    return cast(_Figure, recall)


@dataclass(frozen=True)
class Account:
    """An account in an alert's subgraph. As text it is its name."""

    subgraph: Subgraph = field(compare=False, repr=False)
    key: int
    name: str

    def __str__(self) -> str:
        return self.name

    def __getitem__(self, feature: str) -> float:
        """A feature in its natural unit: a count, an amount or a number of windows."""
        return math.expm1(self.subgraph.features[self.key][column(feature)])

    def legs(self, role: int) -> Tensor:
        """The positions of its live transactions as sender or as receiver."""
        return self.subgraph.legs(self.key, role)

    @remembered
    def recent_legs(self, role: int, windows: int) -> Tensor:
        """Those of the last so many windows."""
        legs = self.legs(role)
        return legs[self.subgraph.edges.window[legs] > self.subgraph.index - windows]

    def leg_before(self, position: int) -> int | None:
        """Its last in either role."""
        both = (self.legs(role).numpy() for role in (SENDER, RECEIVER))
        earlier = (legs[: legs.searchsorted(position)] for legs in both)
        return max((int(legs[-1]) for legs in earlier if len(legs)), default=None)

    def usual_rate(self, feature: str, legs: Tensor, windows: int) -> float | None:
        """A long-run count for each window before the last `windows`, in which it counted `legs`.
        None if the account was first seen in those."""
        if (age := self.subgraph.ages[self.key]) < windows:
            return None
        recent = float((EVER ** (self.subgraph.index - self.subgraph.edges.window[legs])).sum())
        return max(self[feature] - recent, 0) * (1 - EVER) / (EVER**windows - EVER ** (age + 1))


@dataclass(frozen=True)
class Leg:
    """One live transaction, with its two accounts."""

    position: int
    sender: Account
    receiver: Account
    amount: float | None
    ts_us: int
    record: dict[str, Any]
    features: dict[str, float] = field(default_factory=dict)
    """As the models read them, if it is the one that alerts."""

    def party(self, role: int) -> Account:
        return self.receiver if role else self.sender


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
        ids = [leg.record["id"] for leg in sorted(self.evidence, key=lambda leg: leg.ts_us)]
        return {"code": self.code, "text": self.text, "evidence_ids": ids}


def legs_at(subgraph: Subgraph, positions: Sequence[int]) -> list[Leg]:
    """These live transactions, in the order given."""
    chosen = subgraph.live.take(np.array(positions, np.int64))
    ends, times_us = subgraph.edges.ends[:, list(positions)].T.tolist(), chosen["ts_us"].tolist()
    return [
        Leg(
            position,
            Account(subgraph, sender, record["src"]),
            Account(subgraph, receiver, record["dst"]),
            record["amount"],
            ts_us,
            record,
        )
        for position, record, (sender, receiver), ts_us in zip(
            positions, chosen.records(), ends, times_us, strict=True
        )
    ]


def sum_of(legs: Sequence[Leg], otherwise: str) -> str:
    """Their total in words, or `otherwise` if any has no amount."""
    amounts = [leg.amount for leg in legs if leg.amount is not None]
    return money(sum(amounts)) if len(amounts) == len(legs) else otherwise


def span_of(legs: Sequence[Leg]) -> str:
    """The time from the first to the last, in words."""
    return span(max(leg.ts_us for leg in legs) - min(leg.ts_us for leg in legs))


def names_of(accounts: Sequence[Account]) -> str:
    return listed([account.name for account in accounts])
