"""The roles that accounts have in a scheme."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias, TypeVar

Role: TypeAlias = Literal["collector", "mule", "source", "victim", "counterparty"]
"""A counterparty has no part in the fraud, as a shop that is paid with a stolen card has none."""

CULPRITS: tuple[Role, ...] = "collector", "mule", "source"

_FEWEST_COLLECTED = 3  # two may be a coincidence

Key = TypeVar("Key", bound=Hashable)


class PaymentKind(NamedTuple):
    """A payment's place in a scheme: the typology, and the roles of its two accounts."""

    typology: str
    sender: Role
    receiver: Role


Chances: TypeAlias = Mapping[PaymentKind, float]
"""How likely a payment is to be of each kind, if it is fraud."""


def roles_by_flow(payments: Iterable[tuple[Key, Key]]) -> dict[Key, Role]:
    """Each account's role if all are culprits, from the senders and receivers in time order.

    A source pays before it is paid, a collector is paid by three or more, and the rest are mules.

    >>> roles_by_flow(["AB", "BC", "CA"])
    {'A': 'source', 'B': 'mule', 'C': 'mule'}
    >>> roles_by_flow(["AX", "BX", "CX"])["X"]
    'collector'
    """
    roles: dict[Key, Role] = {}
    payers: dict[Key, set[Key]] = defaultdict(set)
    for sender, receiver in payments:
        roles.setdefault(sender, "source")
        roles.setdefault(receiver, "mule")
        payers[receiver].add(sender)
        if len(payers[receiver]) == _FEWEST_COLLECTED:
            roles[receiver] = "collector"
    return roles
