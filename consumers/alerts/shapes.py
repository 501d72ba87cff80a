"""Reasons that tell of a pattern, from the legs that the search found."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Account, Leg, Reason
from eddywatch.models.explain.facts import strangers_text
from eddywatch.models.explain.wording import count, listed, money, span
from eddywatch.stream.border import RECEIVER, SENDER


def pattern_reason(kind: str, legs: Sequence[Leg], threshold: float) -> Reason:
    """`legs` stand as in `Matches`."""
    match kind:
        case "cycle":
            text, suspects = _cycle(legs[::-1])
        case "chain":
            text, suspects = _chain(legs[::-1])
        case "scatter_gather":
            text, suspects = _scatter_gather(legs[1::2], legs[0::2])
        case "fan_in":
            text, suspects = _fan_in(legs)
        case "fan_out":
            text, suspects = _fan_out(legs)
        case _:
            text, suspects = _structuring(legs, threshold)
    return Reason(kind, text, list(dict.fromkeys(suspects)), legs)


def _cycle(legs: Sequence[Leg]) -> tuple[str, list[Account]]:
    origin, *others = accounts = [leg.sender for leg in legs]
    text = f"{_sum(legs[-1:], 'Money')} returned to {origin} through {_names(others)}"
    return f"{text} within {_span(legs)}", accounts


def _chain(legs: Sequence[Leg]) -> tuple[str, list[Account]]:
    origin, *mules = (leg.sender for leg in legs)
    text = f"{_sum(legs[:1], 'Money')} from {origin} passed through {_names(mules)}"
    text += f" to {legs[-1].receiver} within {_span(legs)}"
    if legs[-1].amount is not None:
        text += f", arriving as {money(legs[-1].amount)}"
    return text, [*mules, origin, legs[-1].receiver]


def _scatter_gather(out: Sequence[Leg], back: Sequence[Leg]) -> tuple[str, list[Account]]:
    origin, collector, mules = out[0].sender, back[0].receiver, [leg.sender for leg in back]
    text = f"{origin} spread {_sum(out, 'money')} over {count(len(mules), 'account')}, which"
    text += f" passed {_sum(back, 'it')} on to {collector} within {_span([*out, *back])}"
    return text, [origin, collector, *mules]


def _fan_in(legs: Sequence[Leg]) -> tuple[str, list[Account]]:
    hub = legs[-1].receiver
    receipts = [leg for leg in legs if leg.receiver == hub]
    text = strangers_text(hub, RECEIVER, receipts)
    suspects = [hub, *(leg.sender for leg in receipts)]
    if legs[0].sender == hub:
        text += f". It then sent {_sum(legs[:1], 'money')} on to {legs[0].receiver}"
        suspects.insert(1, legs[0].receiver)
    return text, suspects


def _fan_out(legs: Sequence[Leg]) -> tuple[str, list[Account]]:
    hub = legs[0].sender
    payments = [leg for leg in legs if leg.sender == hub]
    text = strangers_text(hub, SENDER, payments)
    suspects = [hub, *(leg.receiver for leg in payments)]
    if legs[-1].receiver == hub:
        text += f". It had just received {_sum(legs[-1:], 'money')} from {legs[-1].sender}"
        suspects.insert(1, legs[-1].sender)
    return text, suspects


def _structuring(legs: Sequence[Leg], threshold: float) -> tuple[str, list[Account]]:
    role = SENDER if len({leg.sender for leg in legs}) == 1 else RECEIVER
    hub, amounts = legs[0].party(role), [leg.amount or 0 for leg in legs]
    text = f"{hub} {'received' if role else 'sent'} {count(len(legs), 'payment')} just under"
    text += f" {money(threshold)} within {_span(legs)}, from {money(min(amounts))} to"
    text += f" {money(max(amounts))} and {money(sum(amounts))} in all"
    return text, [hub, *(leg.party(1 - role) for leg in legs)]


def _sum(legs: Sequence[Leg], otherwise: str) -> str:
    amounts = [leg.amount for leg in legs if leg.amount is not None]
    return money(sum(amounts)) if len(amounts) == len(legs) else otherwise


def _span(legs: Sequence[Leg]) -> str:
    return span(max(leg.ts_us for leg in legs) - min(leg.ts_us for leg in legs))


def _names(accounts: Sequence[Account]) -> str:
    return listed([account.name for account in accounts])
