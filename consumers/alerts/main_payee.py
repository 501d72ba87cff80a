"""The account that most of the receiver's money went on to, which an analyst may want to freeze."""

from collections.abc import Sequence
from typing import Any

from eddywatch.models.explain.assessment import MOST_ACCOUNTS, role_of_payee
from eddywatch.models.explain.evidence import Leg
from eddywatch.stream.typologies.roles import CULPRITS


def with_main_payee(alert: dict[str, Any], moves: Sequence[Leg]) -> dict[str, Any]:
    """With the first payee of its `funds` in `accounts` and `roles`, though never as the first.

    `moves` are the payments that have just been added to `funds`.
    """
    funds, roles = alert["funds"], alert["roles"]
    if not moves or (payee := (main := funds["moved_on"][0])["to"]) in roles:
        return alert
    paid = [leg for leg in moves if leg.receiver.name == payee]
    role = role_of_payee(paid, roles.get(funds["account"]), main["amount"], funds["received"])
    listed = [*roles.items()][: MOST_ACCOUNTS - 1]
    culprits = (place for place, (_, each) in enumerate(listed) if each in CULPRITS)
    listed.insert(max(culprits, default=0) + 1 if role == "mule" else len(listed), (payee, role))
    return alert | {"accounts": [account for account, _ in listed], "roles": dict(listed)}
