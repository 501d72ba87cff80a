"""The names of the features, in the order of their columns. `docs/features.md` defines each."""

from collections.abc import Iterable

VIEWS = {
    "activity": (
        "sent_now",
        "received_now",
        "sent_live",
        "received_live",
        "sent_ever",
        "received_ever",
        "age",
        "quiet",
    ),
    "amounts": (
        "paid_now",
        "earned_now",
        "paid_live",
        "earned_live",
        "usual_paid",
        "usual_earned",
    ),
    "counterparties": (
        "new_receivers_now",
        "new_senders_now",
        "new_receivers_lately",
        "new_senders_lately",
        "new_receivers_ever",
        "new_senders_ever",
        "neighbours",
    ),
}
BEHAVIOUR = tuple(name for view in VIEWS.values() for name in view)
KNOWN_FRAUD = (
    "fraud_sent_ever",
    "fraud_received_ever",
    "fraud_sent_lately",
    "fraud_received_lately",
    "fraud_share_sent_ever",
    "fraud_share_received_ever",
    "fraud_share_sent_lately",
    "fraud_share_received_lately",
)
ACCOUNT_FEATURES = ("one", *BEHAVIOUR, *KNOWN_FRAUD)
"""`one` is constant. Through it, standardising becomes a linear map that commutes with Â."""

KNOWN_EDGE_FRAUD = ("pair_fraud", "reverse_fraud")
EDGE_FEATURES = (
    "amount",
    "refund",
    "self_transfer",
    "common_neighbours",
    "amount_for_sender",
    "amount_for_receiver",
    "sender_pause",
    "receiver_pause",
    "first_contact",
    "pair_before",
    "reverse_before",
    "pair_now",
    "reverse_now",
    "pair_pause",
    "amount_for_pair",
    *KNOWN_EDGE_FRAUD,
)


def columns(names: Iterable[str], among: tuple[str, ...] = ACCOUNT_FEATURES) -> list[int]:
    """Where these features stand."""
    return [among.index(name) for name in names]
