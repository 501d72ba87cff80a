"""A scheme's money: how much there is, and where it is now.

Only amounts in the unit of the alerted transaction count, and a failed attempt moves none.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eddywatch.models.explain.evidence import Account, Leg, in_time_order, legs_at
from eddywatch.models.explain.history import Subject
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.times import format_instant

MOST_MOVES = 10
"""Of the payments that took the money on, the largest so many are named."""


@dataclass(frozen=True)
class Funds:
    """What an account has received of a scheme's money, and what it has paid since."""

    account: Account
    received: float
    remaining: float
    moves: list[Leg]
    """Largest first."""

    latest_us: int
    """The time of the last payment that it takes in, which may have come out of order."""

    def record(self, as_of_us: int) -> dict[str, Any]:
        by_payee: dict[str, list[Leg]] = defaultdict(list)
        for leg in self.moves:
            by_payee[leg.receiver.name].append(leg)
        moved_on: list[dict[str, Any]] = [
            {
                "to": payee,
                "amount": _rounded(sum(leg.amount or 0 for leg in legs)),
                "ids": [leg.id for leg in in_time_order(legs)],
            }
            for payee, legs in by_payee.items()
        ]
        return {
            "account": self.account.name,
            "as_of": format_instant(max(as_of_us, self.latest_us)),
            "received": self.received,
            "remaining": self.remaining,
            "moved_on": sorted(moved_on, key=lambda move: -move["amount"]),
        }


def amount_at_risk(leg: Leg, scheme: Sequence[Leg]) -> float:
    """The money in a scheme's payments, counted once however often it is passed on.

    A payment adds whatever its sender had not received earlier in the scheme.
    """
    return _at_risk(_moved(leg, scheme))


def _at_risk(moved: list[tuple[Leg, float]]) -> float:
    total = 0.0
    held: dict[Account, float] = defaultdict(float)
    for each, amount in moved:
        total += max(amount - held[each.sender], 0)
        held[each.sender] = max(held[each.sender] - amount, 0)
        held[each.receiver] += amount
    return _rounded(total)


def funds_of(subject: Subject, scheme: Sequence[Leg]) -> Funds | None:
    """Those of the subject's receiver, if it has had any.

    Balances are not known, so its next payments are taken to spend the scheme's money first.
    """
    account, edges, moved = subject.leg.receiver, subject.log.edges, _moved(subject.leg, scheme)
    if not (receipts := [each for each in moved if each[0].receiver == account]):
        return None
    paid = subject.payments(RECEIVER, SENDER, receipts[0][0].ts_us)
    columns = edges["ts_us"][paid].tolist(), paid.tolist(), edges["amount"][paid].tolist()
    changes = [(leg.ts_us, leg.position, amount) for leg, amount in receipts]
    changes += [(us, at, -amount) for us, at, amount in zip(*columns, strict=True) if amount > 0]
    changes.sort()
    held, moves = 0.0, []
    for _, position, change in changes:
        if change < 0 < held:
            moves.append((change, position))
        held = max(_rounded(held + change), 0.0)
    largest = legs_at(subject.log, [position for _, position in sorted(moves)[:MOST_MOVES]])
    at_risk = _at_risk(moved)  # or money that comes round again counts twice
    received = min(_rounded(sum(amount for _, amount in receipts)), at_risk)
    return Funds(account, received, min(held, received), largest, changes[-1][0])


def _moved(leg: Leg, scheme: Sequence[Leg]) -> list[tuple[Leg, float]]:
    """Those that moved money in this leg's unit, in time order, with their amounts."""
    unit, legs = leg.unit, in_time_order(scheme)
    return [(each, moved) for each in legs if (moved := each.moved or 0) > 0 and each.unit == unit]


def _rounded(amount: float) -> float:
    """Without the noise of a sum of floats, and finite, as JSON needs."""
    return round(min(amount, sys.float_info.max), 8)
