"""What kind of fraud an alert resembles, and each account's role in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from eddywatch.models.explain.evidence import Account, Leg, Reason, in_time_order
from eddywatch.models.explain.history import Subject
from eddywatch.models.explain.resemblance import kind_by_rules
from eddywatch.stream.typologies.roles import CULPRITS, Role, roles_by_flow


@dataclass(frozen=True)
class Assessment:
    """The scheme that a transaction is taken to be part of."""

    typology: str
    roles: dict[Account, Role]
    """Most suspicious first."""

    legs: Sequence[Leg]
    """The scheme's payments that are known, with the alerted one, in time order."""


def assess(subject: Subject, patterns: Sequence[Reason]) -> Assessment:
    """`patterns` are the reasons that are instances of patterns, strongest first."""
    leg, kind = subject.leg, kind_by_rules(subject, patterns)
    shown = {each.position: each for reason in patterns for each in reason.evidence}
    legs = in_time_order([*(shown | {leg.position: leg}).values()])
    roles = roles_by_flow((each.sender, each.receiver) for each in legs)
    if kind.typology in ("scam", "takeover", "stolen_card", "card_testing"):
        roles |= {account: "victim" for account, role in roles.items() if role == "source"}
    if kind.receiver == "counterparty":
        roles |= {each.receiver: "counterparty" for each in legs if each.sender == leg.sender}
    if not patterns:
        roles |= {leg.sender: kind.sender, leg.receiver: kind.receiver}
    named = [account for reason in patterns for account in reason.suspects if account in roles]
    order = dict.fromkeys([*named, leg.receiver, leg.sender, *roles])
    ranked = sorted(order, key=lambda each: (roles[each] not in CULPRITS, roles[each] != "victim"))
    return Assessment(kind.typology, {account: roles[account] for account in ranked}, legs)
