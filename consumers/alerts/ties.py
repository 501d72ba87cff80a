"""The accounts through which an alert belongs to a case."""

from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.cases import ALIKE, Link, Tie
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.models.explain.evidence import Account
from eddywatch.models.explain.history import Subject
from eddywatch.models.patterns.shared_entity import SharedEntity
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.trails import MOST_HOPS

MOST_PAYERS, MOST_PAYEES = 30, 90
"""An account with more of either in about a month is busy, as a shop or an employer is. People pay
many more accounts than they are paid by."""

_MOST_NEIGHBOURS = 8  # for each party in each role, so that one alert does not fill its case
_LEAST_MULTIPLE = 3  # of the stream's usual amount: smaller first payments are everywhere
_MOST_PEERS = 3  # a sender with more payments of such a size in a week makes them by habit


def is_busy(edges: Record | Records) -> NDArray[np.bool_]:
    """[..., 2]: whether the sender and the receiver of each were."""
    payees, payers = np.moveaxis(edges["strangers"], -1, 0)
    return (payers > MOST_PAYERS) | (payees > MOST_PAYEES)


def ties_of(each: Explanation, patterns: Container[str]) -> list[Tie]:
    """One for each account, closest first. `patterns` has the codes of those reasons."""
    subject, edge = each.subject, each.leg.edge
    amount = float(edge["total"] * edge["scale"])
    shapes = [reason for reason in each.reasons if reason.code in patterns]
    centres = [one for reason in shapes[:1] if not reason.is_path for one in reason.suspects[:1]]
    centres += [one for why in shapes if why.code == SharedEntity.name for one in why.suspects]
    shown = [leg.position for leg in reversed(each.assessment.legs)]
    ties = [
        *(Tie(account.key, amount) for account in centres),
        *_ends(subject, [each.leg.position], Link.PARTY),
        *_ends(subject, shown, Link.SHOWN),
        *_ends(subject, [*_trail(subject), *_neighbours(subject)], Link.NEAR),
    ]
    if not any(reason.is_path for reason in each.reasons):  # or a busy one is only on the way
        ties += [Tie(key, amount, Link.BUSY) for key in edge["ends"].tolist()]
    closest: dict[int, Tie] = {}
    for tie in ties:
        closest.setdefault(tie.key, tie)
    return [*closest.values()] or [Tie(each.leg.sender.key, amount, Link.BUSY)]


def chief_party(each: Explanation) -> Account:
    """The one of its two accounts that its reasons name first."""
    parties = each.leg.sender, each.leg.receiver
    named = (account for reason in each.reasons for account in reason.suspects)
    return next((account for account in named if account in parties), each.leg.sender)


def new_case_id(each: Explanation) -> str:
    """The id of the case that it would open."""
    return f"case-{each.alert_id[:12]}"


def _ends(subject: Subject, positions: list[int], link: Link) -> Iterator[Tie]:
    """The accounts of these edges that are not busy."""
    edges = subject.log.edges[positions]
    rows, roles = np.nonzero(~is_busy(edges))
    keys, amounts = edges["ends"][rows, roles], (edges["total"] * edges["scale"])[rows]
    return (Tie(*each, link) for each in zip(keys.tolist(), amounts.tolist(), strict=True))


def _trail(subject: Subject) -> Iterator[int]:
    """The receipts that best explain it, hop by hop, however faint the evidence."""
    position, funding = subject.leg.position, subject.log.edges["funding"]
    for _ in range(MOST_HOPS):
        if not 0 < funding[position] <= position:
            return
        yield (position := position - int(funding[position]))


def _neighbours(subject: Subject) -> Iterator[int]:
    """Its accounts' other large first contacts of about its size, whatever their scores."""
    edges, edge = subject.log.edges, subject.leg.edge
    amount, since_us = edge["total"] * edge["scale"], subject.leg.ts_us - subject.horizon_us
    least = max(amount / ALIKE, _LEAST_MULTIPLE * np.exp(edge["traffic"]["log_amount"]))
    for party in np.flatnonzero(~is_busy(edge)).tolist():
        for role in SENDER, RECEIVER:
            found = subject.since(party, role, since_us)
            amounts = edges["total"][found] * edges["scale"][found]
            is_alike = (least <= amounts) & (amounts <= ALIKE * amount)
            is_rare = edges["novel"][found] & (edges["peers"][found] <= _MOST_PEERS)
            yield from found[is_alike & is_rare][-_MOST_NEIGHBOURS:].tolist()
