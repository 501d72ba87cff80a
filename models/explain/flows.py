"""Reasons that tell where the money came from and went, when that makes up no whole pattern.

Like a pattern's, their evidence is taken for the scheme's own payments.
"""

from collections.abc import Sequence
from functools import partial
from statistics import median

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.explain.evidence import (
    Account,
    Leg,
    Reason,
    legs_at,
    names_of,
    span_of,
    sum_of,
)
from eddywatch.models.explain.facts import Fact
from eddywatch.models.explain.history import MOST_COUNTED, Subject
from eddywatch.models.explain.wording import about, count, span
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import NONE
from eddywatch.stream.store.records import Records

_MOST_LEGS = 16  # so that two such reasons fit in an alert's evidence
_ALIKE = 8  # times smaller or larger. A sum is seldom split more unevenly.
_UNUSUAL = 3  # times the median of the account's other payments
_FEWEST_FOR_HABIT = 3
_LEAST_PASSED_ON, _MOST_PASSED_ON = 0.5, 1.2  # of a receipt


def _funding_of(leg: Leg) -> int:
    """The position of the receipt that more likely than not paid for this, or `NONE`."""
    link = int(leg.edge["funding"])
    is_funded = 0 < link <= leg.position and leg.edge["hop_evidence"] > 0
    return leg.position - link if is_funded else NONE


def _funded(subject: Subject) -> Reason | None:
    if (position := _funding_of(leg := subject.leg)) == NONE:
        return None
    return _passed_on(legs_at(subject.log, [position])[0], [leg])


def _sent_on(subject: Subject) -> Reason | None:
    """Only an alert that comes later than its transaction can tell of this."""
    leg, edges = subject.leg, subject.log.edges
    if subject.latest[RECEIVER].position == leg.position or leg.receiver.is_shop or not leg.moved:
        return None
    if not len(paid := subject.payments(RECEIVER, SENDER, leg.ts_us)):
        return None
    paid = paid[(paid > leg.position) & edges["novel"][paid]]
    paid = paid[edges["amount"][paid] >= leg.moved / _ALIKE]
    shares = edges["amount"][paid].cumsum() / leg.moved
    fits = np.flatnonzero((shares >= _LEAST_PASSED_ON) & (shares <= _MOST_PASSED_ON))
    if not len(fits):
        return None
    return _passed_on(leg, legs_at(subject.log, paid[: fits[-1] + 1].tolist()))


def _passed_on(receipt: Leg, payments: Sequence[Leg]) -> Reason:
    mule, legs = receipt.receiver, [receipt, *payments]
    payees = [*dict.fromkeys(each.receiver for each in payments)]
    text = f"{mule} received {sum_of([receipt], 'money')} from {receipt.sender}, and sent"
    text += f" {sum_of(payments, 'money')} on to {names_of(payees)} within {span_of(legs)}"
    return Reason("passed_on", text, [mule, *payees, receipt.sender], legs, is_path=True)


def _repeated(subject: Subject, party: int, role: int) -> Reason | None:
    """Large payments with strangers that are like this one, or like the receipt that funded it."""
    hub, edges, leg = subject.leg.party(party), subject.log.edges, subject.leg
    position = leg.position if party == role else _funding_of(leg)
    if position == NONE or hub.is_shop:
        return None
    reach_us = subject.reach_us(party, subject.horizon_us)
    paid = subject.payments(party, role, subject.latest_us(party) - reach_us)
    if len(paid) < 2 or np.count_nonzero(is_alike := _are_like(edges, paid, position, role)) < 2:
        return None
    amounts = edges["amount"][paid]
    is_alike &= ~(amounts < _UNUSUAL * _usual(amounts[~is_alike]))
    if len(alike := paid[is_alike].tolist()) < 2 or (position not in alike and position in paid):
        return None  # it is not large for the account
    legs = legs_at(subject.log, alike[-_MOST_LEGS:])
    others = [*dict.fromkeys(each.party(1 - role) for each in legs)]
    total = f"{total} in " if (total := sum_of(legs, "")) else ""
    text = f"{hub} {'received' if role else 'sent'} {total}{count(len(legs), 'payment')}"
    text += f" {'from' if role else 'to'} {_strangers(others, role)}"
    text += f" within {span_of(legs)}"
    if len(legs) < len(alike):
        text += f", the latest of {'at least ' * (len(paid) == MOST_COUNTED)}{len(alike):,} such"
    elif (usual := _usual(rest := amounts[~is_alike])) and len(paid) < MOST_COUNTED:
        text += f"; its {len(rest):,} other {'receipts' if role else 'payments'} in the last"
        text += f" {span(reach_us)} were typically {about(usual, leg.unit)}"
    return Reason("repeated_payments", text, [hub, *others], legs)


@compiled
def _are_like(
    edges: Records, paid: NDArray[np.int64], position: int, role: int
) -> NDArray[np.bool_]:
    """Whether each is like the one at `position`: with the same new counterparty, or with another
    and of about its size. If its own is not new, none is."""
    strangers, count = np.empty(len(paid), np.int64), 0
    for at in paid:
        strangers[count] = edges[at].ends[1 - role]
        count += edges[at].novel
    own, size = edges[position].ends[1 - role], edges[position].amount
    is_alike = np.zeros(len(paid), np.bool_)
    for place in range(len(paid) if own in strangers[:count] else 0):
        other, amount = edges[paid[place]].ends[1 - role], edges[paid[place]].amount
        is_of_size = size / _ALIKE <= amount <= size * _ALIKE
        is_alike[place] = other == own or (is_of_size and other in strangers[:count])
    return is_alike


def _usual(amounts: NDArray[np.float64]) -> float:
    """Their median, or 0 if too few are known."""
    known = amounts[amounts > 0].tolist()
    return median(known) if len(known) >= _FEWEST_FOR_HABIT else 0.0


def _strangers(others: Sequence[Account], role: int) -> str:
    noun = f"new {'sender' if role else 'receiver'}"
    return f"{others[0]}, a {noun}," if len(others) == 1 else count(len(others), noun)


def _of(party: str, names: str) -> tuple[tuple[str, str], ...]:
    return tuple((party, name) for name in names.split())


_OF_TRAIL = _of("transaction", "trail_hops trail_evidence share_passed_on wait_s")
_OF_PAID = "novel_paid_1d novel_paid_7d novel_paid_30d above_novel_paid since_novel_paid"
_OF_EARNED = _OF_PAID.replace("paid", "earned")

FLOWS = (
    Fact(_OF_TRAIL + _of("sender", _OF_EARNED), _funded),
    Fact(_of("receiver", "paid_now sent_now new_receivers_now"), _sent_on),
    Fact(_of("sender", _OF_PAID), partial(_repeated, party=SENDER, role=SENDER)),
    Fact(_of("receiver", _OF_EARNED), partial(_repeated, party=RECEIVER, role=RECEIVER)),
    Fact((), partial(_repeated, party=SENDER, role=RECEIVER)),
)
