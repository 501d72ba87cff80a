"""An excerpt as an alert's author needs it: single transactions and accounts, by name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from eddywatch.consumers.alerts.excerpt import Excerpt
from eddywatch.stream.accounts import EVER
from eddywatch.stream.features import ACCOUNT_FEATURES


@dataclass(frozen=True)
class Account:
    excerpt: Excerpt = field(compare=False, repr=False)
    key: int
    name: str

    def __str__(self) -> str:
        return self.name

    def __getitem__(self, feature: str) -> float:
        """A feature in its natural unit: a count, an amount or a number of windows."""
        return math.expm1(self.excerpt.features[self.key][ACCOUNT_FEATURES.index(feature)])

    def legs(self, role: int) -> Tensor:
        """The positions of its live transactions as sender or as receiver."""
        return (self.excerpt.edges.ends[role] == self.key).nonzero().flatten()

    def usual_rate(self, feature: str, legs: Tensor, windows: int) -> float | None:
        """A long-run count for each window before the last `windows`, in which it counted `legs`.
        None if the account was first seen in those."""
        if (age := round(self["age"])) < windows:
            return None
        recent = float((EVER ** (self.excerpt.index - self.excerpt.edges.window[legs])).sum())
        return max(self[feature] - recent, 0) * (1 - EVER) / (EVER**windows - EVER ** (age + 1))


@dataclass(frozen=True)
class Leg:
    """One live transaction."""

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
    code: str
    text: str
    suspects: Sequence[Account]
    """Most suspicious first."""

    evidence: Sequence[Leg] = ()

    def record(self) -> dict[str, Any]:
        ids = [leg.record["id"] for leg in sorted(self.evidence, key=lambda leg: leg.ts_us)]
        return {"code": self.code, "text": self.text, "evidence_ids": ids}


def legs_at(excerpt: Excerpt, positions: Sequence[int]) -> list[Leg]:
    """These live transactions, in the order given."""
    chosen = excerpt.live.take(np.array(positions, np.int64))
    ends, times_us = excerpt.edges.ends[:, list(positions)].T.tolist(), chosen["ts_us"].tolist()
    return [
        Leg(
            position,
            Account(excerpt, sender, record["src"]),
            Account(excerpt, receiver, record["dst"]),
            record["amount"],
            ts_us,
            record,
        )
        for position, record, (sender, receiver), ts_us in zip(
            positions, chosen.records(), ends, times_us, strict=True
        )
    ]
