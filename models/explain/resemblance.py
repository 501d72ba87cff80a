"""The typology that a transaction resembles, by rules of thumb."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Reason
from eddywatch.models.explain.history import Subject
from eddywatch.stream.edges import SENDER
from eddywatch.stream.store.features import COUNT, MONTH
from eddywatch.stream.typologies.roles import PaymentKind

SHOP_COUNTERPARTIES = 30
_FEWEST_FOR_HABIT = 4  # payments in about a month

_OF_PATTERN = {"pass_through": "scam", "shared_entity": "device_ring"} | {
    name: name
    for name in ("cycle", "chain", "scatter_gather", "gather_scatter", "structuring", "fan_in")
}


def kind_by_rules(subject: Subject, patterns: Sequence[Reason]) -> PaymentKind:
    leg, code = subject.leg, patterns[0].code if patterns else None
    is_funded = leg.edge["funding"] and leg.edge["hop_evidence"] > 0
    has_habit = subject.of_party(SENDER)["sums"][COUNT, SENDER, MONTH] >= _FEWEST_FOR_HABIT
    if code == "fan_in" and any(each.failed for each in patterns[0].evidence):
        return PaymentKind("card_testing", "victim", "collector")
    if code in _OF_PATTERN:
        return PaymentKind(_OF_PATTERN[code], "mule", "mule")
    if is_funded or not has_habit:
        return PaymentKind(
            "fan_out" if code else "chain", "mule" if is_funded else "source", "mule"
        )
    if leg.receiver.counterparties > SHOP_COUNTERPARTIES:
        return PaymentKind("stolen_card", "victim", "counterparty")
    return PaymentKind("takeover" if code else "scam", "victim", "mule")
