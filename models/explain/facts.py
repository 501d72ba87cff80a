"""Reasons that state an account's own figures. Each speaks for some of the features, and is only
given where it is true and out of the ordinary."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from eddywatch.models.explain.evidence import Account, Leg, Reason, legs_at, remembered
from eddywatch.models.explain.wording import count, money, roughly, span
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.transactions import EDGE_LIFETIME

MOST_SHOWN = 12
"""A reason shows the latest so many of its transactions, and counts them all."""

_RECENT_WINDOWS = 3
_SENT, _PAID, _OTHERS = ("sent", "received"), ("paid", "earned"), ("receiver", "sender")


@dataclass(frozen=True)
class Fact:
    """A kind of reason, and the features whose weight in a score calls for it."""

    causes: tuple[tuple[str, str], ...]
    """Those of `CAUSES` that it speaks for."""

    tell: Callable[[Leg], Reason | None]


def strangers_text(hub: Account, role: int, legs: Sequence[Leg], number: int | None = None) -> str:
    """Of a burst of first contacts. `legs` are all of them, or include the first and the last."""
    number, amounts = number or len(legs), [leg.amount for leg in legs if leg.amount is not None]
    total = f" {money(sum(amounts))}" if len(amounts) == number else ""
    span_us = max(leg.ts_us for leg in legs) - min(leg.ts_us for leg in legs)
    lately = len(_recent_strangers(hub, role, _RECENT_WINDOWS))
    more = f", and {lately:,} within {span(_RECENT_WINDOWS * hub.subgraph.window_us)}"
    first = min(leg.position for leg in legs)
    habit = _habit(hub, role, first, span_us, flood=lately > 2 * number)
    others = f"{'from' if role else 'to'} {count(number, f'new {_OTHERS[role]}')}"
    when = f"within {span(span_us)}{more if lately > number else ''}"
    return f"{hub} {_SENT[role]}{total} {others} {when}{habit}"


def overview(leg: Leg, role: int, opening: str) -> Reason:
    """For when no single figure stands out."""
    account = leg.party(role)
    sent, received = account.legs(SENDER), account.legs(RECEIVER)
    text = (
        f"{opening}: in the last {span(EDGE_LIFETIME * account.subgraph.window_us)} it sent"
        f" {count(len(sent), 'payment')} and received {len(received):,},"
        f" with {count(round(account['neighbours']), 'counterparty')}"
    )
    latest = sorted({*sent[-MOST_SHOWN:].tolist(), *received[-MOST_SHOWN:].tolist()})
    return Reason(
        "unusual_account", text, [account], legs_at(account.subgraph, latest[-MOST_SHOWN:])
    )


def _habit(hub: Account, role: int, first: int, span_us: int, *, flood: bool) -> str:
    """Its strangers in such a span, before the windows of a burst that began with leg `first`.
    A `flood` fills the recent windows too. Empty if it has some history, but none before them."""
    subgraph = hub.subgraph
    windows = subgraph.index - int(subgraph.edges.window[first]) + 1
    windows = max(windows, _RECENT_WINDOWS) if flood else windows
    if (usual := _usual_strangers(hub, role, windows)) is not None:
        return f"; usually {roughly(usual * max(span_us / subgraph.window_us, 1))}"
    if hub.leg_before(first) is not None:
        return ""
    if (memory := subgraph.account_memory) < subgraph.watched:
        return f"; it had no history in the {span(memory * subgraph.window_us, math.floor)} before"
    return "; it has no earlier history"


@remembered
def _recent_strangers(account: Account, role: int, windows: int) -> Tensor:
    """In time order."""
    legs, edges = account.recent_legs(role, windows), account.subgraph.edges
    legs = legs[edges.strangers[legs]]
    return legs[edges.ts_us[legs].argsort(stable=True)]


@remembered
def _usual_strangers(account: Account, role: int, windows: int) -> float | None:
    legs = _recent_strangers(account, role, windows)
    return account.usual_rate(f"new_{_OTHERS[role]}s_ever", legs, windows)


def _strangers(leg: Leg, role: int) -> Reason | None:
    account = leg.party(role)
    legs = _recent_strangers(account, role, _RECENT_WINDOWS)
    usual = _usual_strangers(account, role, _RECENT_WINDOWS) or 0
    if len(legs) < 3 + 2 * usual * _RECENT_WINDOWS:
        return None
    shown = legs_at(account.subgraph, [int(legs[0]), *legs[1:][1 - MOST_SHOWN :].tolist()])
    text = strangers_text(account, role, shown, len(legs))
    return Reason(f"new_{_OTHERS[role]}s", text, [account], shown)


@remembered
def _usual_volume(account: Account, role: int) -> float | None:
    return account.usual_rate(f"{_SENT[role]}_ever", account.recent_legs(role, 1), 1)


def _volume(leg: Leg, role: int) -> Reason | None:
    account = leg.party(role)
    legs, usual = account.recent_legs(role, 1), _usual_volume(account, role)
    if usual is None or len(legs) < 3 + 3 * usual:
        return None
    text = f"{account} {_SENT[role]} {count(len(legs), 'payment')} in this window"
    shown = legs_at(account.subgraph, legs[-MOST_SHOWN:].tolist())
    return Reason("burst", f"{text}; usually {roughly(usual)}", [account], shown)


@remembered
def _earlier_with_amounts(account: Account, role: int) -> Tensor:
    legs, edges = account.legs(role), account.subgraph.edges
    return legs[(edges.window[legs] < account.subgraph.index) & ~edges.amount[legs].isnan()]


@remembered
def _usual_amount(account: Account, role: int) -> float | None:
    """Before this window. The long-run feature takes a missing amount for zero, so where any is
    missing, or the feature is below all the earlier live amounts, those alone count."""
    edges, ever = account.subgraph.edges, account[f"{_SENT[role]}_ever"]
    current, earlier = account.recent_legs(role, 1), _earlier_with_amounts(account, role)
    if ever - len(current) < 1.5:
        return None
    logs, live = (edges.size[legs].log1p() for legs in (current, earlier))
    total = math.log1p(account[f"usual_{_PAID[role]}"]) * ever - float(logs.sum())
    usual = total / (ever - len(current))
    if account.subgraph.lacks_amounts or (len(live) > 1 and usual < live.min()):
        return math.expm1(live.mean()) if len(live) > 1 else None
    return math.expm1(usual)


def _amount(leg: Leg, role: int) -> Reason | None:
    account = leg.party(role)
    if not leg.amount or not (usual := _usual_amount(account, role)):
        return None
    if usual < 0.01 or 1 / 3 < (ratio := abs(leg.amount) / usual) < 3:
        return None
    how = f"{ratio:,.0f} times" if ratio > 1 else "far below"
    text = f"{money(leg.amount)} is {how} what {account} usually"
    text += f" {'receives' if role else 'sends'}, which is about {money(usual)}"
    shown = _earlier_with_amounts(account, role)[-MOST_SHOWN // 2 :].tolist()
    return Reason("unusual_amount", text, [account], legs_at(account.subgraph, shown))


def _known_fraud(leg: Leg, role: int) -> Reason | None:
    account = leg.party(role)
    if not (known := round(account[f"fraud_{_SENT[role]}_ever"])):
        return None
    text = f"{account} has {_SENT[role]} about {count(known, 'payment')} known to be fraud"
    return Reason("known_fraud", f"{text}, with older ones counting for less", [account])


def _timing(leg: Leg, role: int) -> Reason | None:
    account, window_us = leg.party(role), leg.sender.subgraph.window_us
    if (age := round(account["age"])) < _RECENT_WINDOWS:
        when = f"within the last {span((age + 1) * window_us)}" if age else "in this window"
        if (memory := account.subgraph.account_memory) < account.subgraph.watched:
            when += f", or is back after {span(memory * window_us, math.floor)} or more"
        return Reason("new_account", f"{account} was first seen {when}", [account])
    if (quiet := round(account["quiet"]) - 1) >= EDGE_LIFETIME:
        text = f"{account} had been silent for at least {span(quiet * window_us, math.floor)}"
        return Reason("dormant_account", text, [account])
    return None


def _haste(leg: Leg, role: int) -> Reason | None:
    account, subgraph = leg.party(role), leg.sender.subgraph
    if (position := account.leg_before(leg.position)) is None:
        return None
    (before,) = legs_at(subgraph, [position])
    if not 0 < (pause_us := leg.ts_us - before.ts_us) < subgraph.window_us / 500:
        return None
    text = f"This came within {span(pause_us)} of {account}'s previous transaction"
    return Reason("rapid", text, [account], [before])


def _first_contact(leg: Leg) -> Reason | None:
    if not leg.sender.subgraph.edges.strangers[leg.position]:
        return None
    text = f"No earlier payment between {leg.sender} and {leg.receiver} is remembered"
    return Reason("first_contact", text, [])


def _pair_fraud(leg: Leg) -> Reason | None:
    known = sum(math.expm1(leg.features[f"{way}_fraud"]) for way in ("pair", "reverse"))
    if not (known := round(known)):
        return None
    text = f"{count(known, 'earlier payment')} between {leg.sender} and {leg.receiver}"
    return Reason("known_fraud", f"{text} turned out to be fraud", [])


def _facts_of(role: int) -> list[Fact]:
    party, sent, paid, others = _OTHERS[1 - role], _SENT[role], _PAID[role], _OTHERS[role]
    spoken_for: dict[Callable[..., Reason | None], list[str]] = {
        _strangers: [f"new_{others}s_now", f"new_{others}s_lately", "neighbours"],
        _volume: [f"{sent}_now", f"{sent}_live"],
        _amount: [
            f"{paid}_now",
            f"{paid}_live",
            f"amount_for_{party}",
            "amount",
            "amount_for_pair",
        ],
        _known_fraud: [
            f"fraud_{share}{sent}_{when}" for share in ("", "share_") for when in ("ever", "lately")
        ],
        _timing: ["age", "quiet", f"{sent}_ever"],
        _haste: [f"{party}_pause"],
    }
    return [
        Fact(
            tuple((who, name) for who in (party, "transaction") for name in names),
            partial(tell, role=role),
        )
        for tell, names in spoken_for.items()
    ]


def _of_transaction(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple(("transaction", name) for name in names)


FACTS = (
    *_facts_of(SENDER),
    *_facts_of(RECEIVER),
    Fact(
        _of_transaction(
            "first_contact", "pair_before", "pair_pause", "reverse_before", "common_neighbours"
        ),
        _first_contact,
    ),
    Fact(_of_transaction("pair_fraud", "reverse_fraud"), _pair_fraud),
)
