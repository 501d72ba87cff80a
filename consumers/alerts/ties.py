"""The accounts through which an alert belongs to a case."""

from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.cases import Link, Tie
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.nearby import near_payments, probes
from eddywatch.models.explain.evidence import Account
from eddywatch.models.patterns.shared_entity import SharedEntity
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.records import Record, Records

MOST_PAYERS, MOST_PAYEES = 30, 90
"""An account with more of either in about a month is busy, as a shop or an employer is. People pay
many more accounts than they are paid by."""


def is_busy(edges: Record | Records) -> NDArray[np.bool_]:
    """[..., 2]: whether the sender and the receiver of each were."""
    strangers = edges["strangers"]
    return (strangers[..., RECEIVER] > MOST_PAYERS) | (strangers[..., SENDER] > MOST_PAYEES)


def ties_of(each: Explanation, patterns: Container[str]) -> list[Tie]:
    """One for each account, closest first. `patterns` has the codes of those reasons."""
    subject, edge = each.subject, each.leg.edge
    amount = float(edge["total"]) * float(edge["scale"])
    shapes = [reason for reason in each.reasons if reason.code in patterns]
    centres = [one for reason in shapes[:1] if not reason.is_path for one in reason.suspects[:1]]
    centres += [one for why in shapes if why.code == SharedEntity.name for one in why.suspects]
    shown = [leg.position for leg in reversed(each.assessment.legs)]
    near = near_payments(subject, (~is_busy(edge)).nonzero()[0].tolist())
    links = [Link.PARTY, *[Link.SHOWN] * len(shown), *[Link.NEAR] * len(near)]
    ties = [Tie(account.key, amount) for account in centres]
    ties += _ends(subject.log.edges.take([each.leg.position, *shown, *near]), links)
    if not any(reason.is_path for reason in each.reasons):  # or a busy one is only on the way
        ties += [Tie(key, amount, Link.BUSY) for key in edge["ends"].tolist()]
    ties = ties or [Tie(each.leg.sender.key, amount, Link.BUSY)]
    if positions := probes(subject):
        ties += _probed(subject.log.edges.take(positions))
    closest: dict[int, Tie] = {}
    for tie in ties:
        closest.setdefault(tie.key, tie)
    return [*closest.values()]


def chief_party(each: Explanation) -> Account:
    """The one of its two accounts that its reasons name first."""
    parties = each.leg.sender, each.leg.receiver
    named = (account for reason in each.reasons for account in reason.suspects)
    return next((account for account in named if account in parties), each.leg.sender)


def new_case_id(each: Explanation) -> str:
    """The id of the case that it would open."""
    return f"case-{each.alert_id[:12]}"


def _ends(edges: Records, links: list[Link]) -> Iterator[Tie]:
    """The accounts of these edges that are not busy. Each edge has its link."""
    rows, roles = (~is_busy(edges)).nonzero()
    keys, amounts = edges["ends"][rows, roles], (edges["total"] * edges["scale"])[rows]
    return map(Tie, keys.tolist(), amounts.tolist(), map(links.__getitem__, rows.tolist()))


def _probed(edges: Records) -> Iterator[Tie]:
    """The receivers of these edges."""
    links = np.where(is_busy(edges)[:, RECEIVER], Link.PROBED, Link.NEAR)
    keys, amounts = edges["ends"][:, RECEIVER], edges["total"] * edges["scale"]
    return map(Tie, keys.tolist(), amounts.tolist(), links.tolist())
