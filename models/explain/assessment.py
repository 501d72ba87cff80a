"""What kind of fraud an alert resembles, and each account's role in it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from eddywatch.models.explain.evidence import Account, Leg, Reason, in_time_order
from eddywatch.models.explain.history import Subject
from eddywatch.models.explain.resemblance import Resemblance, resemblance
from eddywatch.stream.typologies.roles import CULPRITS, Chances, PaymentKind, Role, roles_by_flow

MOST_ACCOUNTS = 30
"""That an alert names."""

# These were chosen on simulated towns, so that a scam's or a takeover's victim seldom leads.
_DOUBT, _DOUBT_OF_PATTERN = 0.08, 0.25
"""A sender with this chance of being a victim does not lead: the account that has its money does.
It takes more where the sender is a pattern's chief suspect."""

_SURE, _SURE_OF_SPREE = 0.95, 0.6
"""With this chance that the receiver is only a shop, a stolen card leads, since it is what to
block. It takes less once the card has gone from shop to shop."""

_FEWEST_CUSTOMERS = 10  # for a mule's payee to be taken for a shop
_LEAST_PASSED_ON = 0.2  # of what a mule received. Less may be its own spending.


@dataclass(frozen=True)
class Assessment:
    """The scheme that a transaction is taken to be part of."""

    typology: str
    roles: dict[Account, Role]
    """Most suspicious first."""

    legs: Sequence[Leg]
    """The scheme's payments that are known, with the alerted one, in time order."""

    def led_by(self, accounts: Sequence[Account]) -> Self:
        """With these of its accounts first."""
        return replace(self, roles={each: self.roles[each] for each in (*accounts, *self.roles)})


def assess(
    subject: Subject, patterns: Sequence[Reason], flows: Sequence[Reason], learned: Chances
) -> Assessment:
    """The scheme's payments are the evidence of the `patterns` and the `flows`.

    The other arguments are as in `resemblance`.
    """
    leg, shown = subject.leg, [*patterns, *(each for each in flows if _belongs(each, patterns))]
    legs = in_time_order([*{leg, *(each for reason in shown for each in reason.evidence)}])
    found = resemblance(subject, patterns, legs, learned)
    if found.kind.typology == "stolen_card":
        legs = [each for each in legs if each.sender == leg.sender]
    elif found.kind.sender == "victim":  # how it came by its money is no part of the fraud
        legs = [each for each in legs if each.receiver != leg.sender or each == leg]
    roles = _roles(leg, legs, found.kind)
    ranked = _ranked(roles, legs, patterns)
    if patterns and roles[ranked[0]] == roles[leg.sender] == "mule":
        ranked.insert(0, leg.sender)  # a trail's earliest hops are its least certain
    if ranked[0] == leg.sender and not _sender_may_lead(found, legs, bool(patterns)):
        ranked.insert(0, leg.receiver)
    return Assessment(found.kind.typology, roles, legs).led_by(ranked)


def role_of_payee(paid: Sequence[Leg], payer: Role | None, amount: float, received: float) -> Role:
    """Of an account outside the scheme's known payments, which was `paid` this `amount` of what an
    account in the role `payer` had `received`. A shop, an old acquaintance or a small sum is no
    sign of a mule."""
    is_stranger = any(leg.edge["novel"] for leg in paid)
    is_shop = any(leg.receiver.counterparties > _FEWEST_CUSTOMERS for leg in paid)
    is_passed_on = payer in CULPRITS and amount >= _LEAST_PASSED_ON * received
    return "mule" if is_passed_on and is_stranger and not is_shop else "counterparty"


def _belongs(flow: Reason, patterns: Sequence[Reason]) -> bool:
    """At a pattern's fringe, payments with outsiders are alike only by chance."""
    if flow.is_path or not patterns:
        return True
    suspects = patterns[0].suspects
    return flow.suspects[0] in suspects[:1] or {*flow.suspects} <= {*suspects}


def _roles(leg: Leg, legs: Sequence[Leg], kind: PaymentKind) -> dict[Account, Role]:
    """Where the money enters a theft there are victims, and where it ends there may be shops."""
    roles = roles_by_flow((each.sender, each.receiver) for each in legs)
    senders = {each.sender for each in legs}
    origin: Role = "victim" if kind.sender == "victim" or kind.typology == "scam" else "source"
    for account, role in roles.items():
        if role == "source":
            roles[account] = "mule" if kind.typology == "device_ring" else origin
        elif account not in senders and kind.receiver == "counterparty":
            is_shop = kind.typology == "stolen_card" or account.counterparties > _FEWEST_CUSTOMERS
            roles[account] = "counterparty" if is_shop else role
    if kind.receiver in ("collector", "victim") and roles[leg.receiver] == "mule":
        roles[leg.receiver] = kind.receiver
    if roles[leg.sender] == "victim":
        roles[leg.sender] = kind.sender
    return roles


def _ranked(
    roles: Mapping[Account, Role], legs: Sequence[Leg], patterns: Sequence[Reason]
) -> list[Account]:
    """Culprits, then victims, then counterparties. Among each, a pattern's own order holds. Without
    one, an account leads that deals with more of the others, or else was paid later."""
    named = [account for reason in patterns for account in reason.suspects if account in roles]
    pairs = dict.fromkeys((each.receiver, each.sender) for each in reversed(legs))
    partners = Counter(account for pair in pairs for account in pair)
    order = dict.fromkeys([*named, *(account for account, _ in partners.most_common())])
    return sorted(order, key=lambda each: (roles[each] not in CULPRITS, roles[each] != "victim"))


def _sender_may_lead(found: Resemblance, legs: Sequence[Leg], has_pattern: bool) -> bool:
    if found.kind.typology == "stolen_card":
        is_spree = len({each.receiver for each in legs}) > max(1, len(legs) / 2)
        return found.of_counterparty >= (_SURE_OF_SPREE if is_spree else _SURE)
    return found.of_victim < (_DOUBT_OF_PATTERN if has_pattern else _DOUBT)
