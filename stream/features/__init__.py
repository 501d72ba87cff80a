"""The features of accounts and transactions: their names here, and their sums in the modules.

`ACCOUNT_FEATURES` and `EDGE_FEATURES` are the columns that a snapshot has. A model reads the ones
in its own `FeatureSet`, by name, so a release can add a feature and still run older models.

>>> ACCOUNT_FEATURES[:3], EDGE_FEATURES[:2]
(('one', 'sent_now', 'received_now'), ('amount', 'refund'))
"""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

CONSTANT = "one"
"""An account feature that is always 1. Through it, standardising is a linear map, which commutes
with Â."""

ROUNDING = 1e-4
"""A feature may differ by this much between devices, and a comparison must not turn on that."""


@dataclass(frozen=True)
class FeatureSet:
    """A description of features, by name. A model saves the one that it reads."""

    views: dict[str, tuple[str, ...]]
    """An account's behaviour, in the groups that ALARM tells apart."""

    account_fraud: tuple[str, ...]
    edge_behaviour: tuple[str, ...]
    edge_fraud: tuple[str, ...]
    """The two `_fraud` groups come from labels, and only detectors that use labels see them."""

    on_arrival: tuple[str, ...] = ()
    """Some of the store's arrival features, as asinh(x), or 0 where x is unknown."""

    @cached_property
    def account_behaviour(self) -> tuple[str, ...]:
        return tuple(name for view in self.views.values() for name in view)

    @cached_property
    def measured(self) -> tuple[str, ...]:
        """An account's, without the constant."""
        return *self.account_behaviour, *self.account_fraud

    @cached_property
    def accounts(self) -> tuple[str, ...]:
        return CONSTANT, *self.measured

    @cached_property
    def edges(self) -> tuple[str, ...]:
        return *self.edge_behaviour, *self.edge_fraud, *self.on_arrival

    @cached_property
    def edges_by_party(self) -> tuple[tuple[str, str], ...]:
        """The `edges` as an `Attribution` names them."""
        return tuple(map(with_party, self.edges))

    def unknown(self) -> list[str]:
        """Those that this release does not compute."""
        accounts = [name for name in self.accounts if name not in ACCOUNT_FEATURES]
        return accounts + [name for name in self.edges if name not in EDGE_FEATURES]


_VIEWS = {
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
_ACCOUNT_FRAUD = (
    "fraud_sent_ever",
    "fraud_received_ever",
    "fraud_sent_lately",
    "fraud_received_lately",
    "fraud_share_sent_ever",
    "fraud_share_received_ever",
    "fraud_share_sent_lately",
    "fraud_share_received_lately",
)
_EDGE_BEHAVIOUR = (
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
)

_OF_BOTH_PARTIES = (
    "above_largest_paid",
    "above_largest_earned",
    "above_novel_paid",
    "above_novel_earned",
    "since_novel_paid",
    "since_novel_earned",
    "novel_sent_7d",
    "novel_received_7d",
    "novel_paid_1d",
    "novel_earned_1d",
    "unusual_amount",
    "over_mean_now",
)
_OF_TRANSACTION = ("novel", "acquainted", "trail_hops", "trail_evidence", "share_passed_on")
ON_ARRIVAL = (
    *(f"{party}.{name}" for party in ("sender", "receiver") for name in _OF_BOTH_PARTIES),
    *(f"transaction.{name}" for name in _OF_TRANSACTION),
)
"""The arrival features that a snapshot has too: those that no sum over windows can stand for."""

ALL_FEATURES = FeatureSet(
    _VIEWS, _ACCOUNT_FRAUD, _EDGE_BEHAVIOUR, ("pair_fraud", "reverse_fraud"), ON_ARRIVAL
)
"""All that the live graph computes."""

ACCOUNT_FEATURES, EDGE_FEATURES = ALL_FEATURES.accounts, ALL_FEATURES.edges

BEFORE_FRAUD = len(ACCOUNT_FEATURES) - len(_ACCOUNT_FRAUD)
"""So many of an account's features come before those from labels."""


def with_party(feature: str) -> tuple[str, str]:
    """A feature's party and its own name.

    >>> with_party("sender.over_mean_now"), with_party("amount")
    (('sender', 'over_mean_now'), ('transaction', 'amount'))
    """
    party, _, name = feature.rpartition(".")
    return party or "transaction", name


def column(name: str, among: tuple[str, ...] = ACCOUNT_FEATURES) -> int:
    """Where this feature stands."""
    if name not in among:
        (near,) = get_close_matches(name, among, 1, 0)
        raise ValueError(f"there is no feature {name!r} here. The nearest is {near}.")
    return among.index(name)


def columns(names: Iterable[str], among: tuple[str, ...] = ACCOUNT_FEATURES) -> list[int]:
    """Where these features stand."""
    return [column(name, among) for name in names]


def select(
    values: "Tensor", names: tuple[str, ...], among: tuple[str, ...] = ACCOUNT_FEATURES
) -> "Tensor":
    """From values [..., among], to [..., names]. It copies only if the names are not one run."""
    start = among.index(names[0]) if names else 0
    if among[start : start + len(names)] == names:
        return values[..., start : start + len(names)]
    return values[..., columns(names, among)]
