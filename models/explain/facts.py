"""Reasons that state an account's own figures. Each speaks for some of the features, and is only
given where it is true and out of the ordinary."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.explain.evidence import Leg, Reason, legs_at, sum_of
from eddywatch.models.explain.history import MOST_COUNTED, Subject, usual_count
from eddywatch.models.explain.wording import about, count, money, roughly, span
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.features import COUNT, MONTH, SCALES
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US, SECOND_US

MOST_SHOWN = 12
"""A reason shows the latest so many of its transactions, and counts the rest."""

# As shares of the horizon. By default they are three days, one day and three minutes.
_RECENT, _BRIEF, _HASTY = 0.3, 0.1, 0.0002

_USUAL_SHOWN = 3  # payments, as examples of an account's habit
_LARGE = 5  # times the stream's typical payment
_STEADY_SCALE = 1.25
_ROUNDING_US = SECOND_US  # the store keeps ages and pauses in single precision

_SENT, _PAID, _OTHERS = ("sent", "received"), ("paid", "earned"), ("receiver", "sender")


@dataclass(frozen=True)
class Fact:
    """A kind of reason, and the features whose weight in a score calls for it."""

    causes: tuple[tuple[str, str], ...]
    """Those of `CAUSES` that it speaks for."""

    tell: Callable[[Subject], Reason | None]


def strangers_text(
    role: int, legs: Sequence[Leg], number: int | None = None, failed: int | None = None
) -> str:
    """Of a burst of first contacts at the account in this role. `legs` are all of them, or include
    the first and the last of this `number`, of which so many `failed`."""
    number = number or len(legs)
    failed = sum(leg.failed for leg in legs) if failed is None else failed
    total = sum_of(legs, "") if len(legs) == number else ""
    first = min(legs, key=lambda leg: leg.position)
    span_us = max(leg.ts_us for leg in legs) - min(leg.ts_us for leg in legs)
    hub, habit = first.party(role), ""
    if (usual := _usual_strangers(first, role, span_us)) is not None:
        habit = f"; usually {roughly(usual)}"
    elif not (first.edge["previous"][role] or first.edge["opposite"][role]):
        habit = "; it has no earlier history on record"
    others = f"{_counted(number, f'new {_OTHERS[role]}')} within {span(span_us)}"
    if failed:
        tried = f"{others} tried to pay {hub}" if role else f"{hub} tried to pay {others}"
        moved = f", and {total} went through" if total else ""
        return f"{tried}: {_declined(failed, number)}{moved}{habit}"
    sent = f"{_SENT[role]} {total}" if total else _SENT[role]
    return f"{hub} {sent} {'from' if role else 'to'} {others}{habit}"


def large_amount(subject: Subject) -> Reason | None:
    """Against the whole stream, for where the accounts' own habits say nothing."""
    leg = subject.leg
    if not (amount := leg.original_amount) or not (ratio := leg.times_typical) >= _LARGE:
        return None
    text = (
        f"{_payment(leg)}: {ratio:,.0f} times this stream's typical payment lately, which is about"
    )
    return Reason("unusual_amount", f"{text} {about(abs(amount) / ratio, leg.currency)}", [])


def overview(subject: Subject, party: int) -> Reason:
    """For when no single figure stands out."""
    ends, horizon_us, leg = subject.log.edges["ends"], subject.horizon_us, subject.leg
    sent, received = (subject.recent(party, role, horizon_us) for role in (SENDER, RECEIVER))
    account = leg.party(party)
    both = np.array(sorted({*sent.tolist(), *received.tolist()}), np.int64)
    reach = span(subject.reach_us(party, horizon_us))
    if len(both) == 1:
        text = f"{account} had no other transaction in the last {reach}"
        text = _no_history(leg, party) or text
    else:
        others = {*ends[sent, RECEIVER].tolist(), *ends[received, SENDER].tolist()} - {account.key}
        is_cut = MOST_COUNTED in (len(sent), len(received))
        text = f"In the last {reach} {account}"
        if no_history := _no_history(leg, party):
            text = f"{no_history}, and so far has"
        text += f" {_sent_and_received(len(sent), len(received))}{_declined_among(subject, both)},"
        text += f" with {'at least ' * is_cut}{count(len(others), 'counterparty')}"
    return Reason("unusual_account", f"{_payment(leg)}. {text}", [account], _shown(subject, both))


def _sent_and_received(sent: int, received: int) -> str:
    if sent and received:
        at_least = "at least " * (received == MOST_COUNTED)
        return f"sent {_counted(sent, 'payment')} and received {at_least}{received:,}"
    return f"{'sent' if sent else 'received'} {_counted(sent or received, 'payment')}"


def _no_history(leg: Leg, role: int) -> str:
    """Nothing unless this is the first transaction of the account in this role."""
    edge = leg.edge
    is_known = edge["previous"][role] or edge["opposite"][role] or edge["age_s"][role]
    return "" if is_known else f"{leg.party(role)} has no earlier history on record"


def _payment(leg: Leg) -> str:
    amount = (
        "" if leg.original_amount is None else f" {money(leg.original_amount, leg.currency)} to"
    )
    text = f"{leg.sender} {'tried to pay' if leg.failed else 'paid'}{amount} {leg.receiver}"
    return text + ", a new receiver" * bool(leg.edge["stranger"])


def _counted(number: int, noun: str) -> str:
    return "at least " * (number == MOST_COUNTED) + count(number, noun)


def _declined(failed: int, number: int) -> str:
    how_many = f"{'all ' * (failed == number > 2)}{failed:,}"
    return f"{how_many} {'was' if failed == 1 else 'were'} declined"


def _failed_among(subject: Subject, positions: NDArray[np.int64]) -> int:
    return int(np.count_nonzero(subject.log.edges["failed"][positions]))


def _declined_among(subject: Subject, positions: NDArray[np.int64]) -> str:
    failed = _failed_among(subject, positions)
    return f" ({_declined(failed, len(positions))})" if failed else ""


def _shown(subject: Subject, positions: NDArray[np.int64], most: int = MOST_SHOWN) -> list[Leg]:
    return legs_at(subject.log, positions[-most:].tolist())


def _spans_us(subject: Subject, share: float) -> list[int]:
    """Over which to look for a burst: at a busy account, only a short one stands out."""
    longest_us = int(share * subject.horizon_us)
    return [longest_us, *(each for each in (HOUR_US, 5 * MINUTE_US) if each < longest_us)]


def _usual_strangers(first: Leg, role: int, span_us: int) -> float | None:
    """In such a span, before this leg. None if the account had not been known for as long, or for
    half a day, since a new account's first burst would pass for its habit."""
    age_us, edge = float(first.edge["age_s"][role]) * SECOND_US, first.edge
    before = float(edge["strangers"][role, role]) - bool(edge["stranger"] and not edge["retried"])
    has_habit = age_us > max(span_us, edge["traffic"]["pace"] * DAY_US / 2)
    return usual_count(first, before, age_us, span_us) if has_habit else None


def _first_contacts(subject: Subject, role: int, span_us: int) -> NDArray[np.int64]:
    """A retry stands for the failed attempts before it."""
    edges, legs = subject.log.edges, subject.recent(role, role, span_us)
    legs = legs[edges["stranger"][legs]]
    if np.count_nonzero(edges["retried"][legs]):
        _, latest = np.unique(edges["ends"][legs[::-1], 1 - role], return_index=True)
        return legs[np.sort(len(legs) - 1 - latest)]
    return legs


def _strangers(subject: Subject, role: int) -> Reason | None:
    for span_us in _spans_us(subject, _RECENT):
        if len(legs := _first_contacts(subject, role, span_us)) < 3:
            return None
        (first,) = _shown(subject, legs[:1])
        if len(legs) == MOST_COUNTED:
            span_us = _shown(subject, legs, 1)[0].ts_us - first.ts_us
        if len(legs) >= 3 + 2 * (_usual_strangers(first, role, span_us) or 0):
            shown = [first, *_shown(subject, legs[1:], MOST_SHOWN - 1)]
            text = strangers_text(role, shown, len(legs), _failed_among(subject, legs))
            return Reason(f"new_{_OTHERS[role]}s", text, [subject.leg.party(role)], shown)
    return None


def _volume(subject: Subject, role: int) -> Reason | None:
    leg, ts_us = subject.leg, subject.log.edges["ts_us"]
    ever = float(subject.of_party(role)["sums"][COUNT, role, MONTH])
    for span_us in _spans_us(subject, _BRIEF):
        if len(legs := subject.recent(role, role, span_us)) < 3:
            return None
        first_us, last_us = int(ts_us[legs[0]]), int(ts_us[legs[-1]])
        age_us = float(leg.edge["age_s"][role]) * SECOND_US - (leg.ts_us - first_us)
        before, took_us = ever - int(np.count_nonzero(legs <= leg.position)), last_us - first_us
        span_us = max(span_us, took_us)
        if age_us > span_us and len(legs) >= 3 + 3 * usual_count(leg, before, age_us, span_us):
            text = f"{leg.party(role)} {_SENT[role]} {_counted(len(legs), 'payment')}"
            usual = usual_count(leg, before, age_us, took_us)
            text += (
                f" within {span(took_us)}{_declined_among(subject, legs)}; usually {roughly(usual)}"
            )
            return Reason("burst", text, [leg.party(role)], _shown(subject, legs))
    return None


def _amount(subject: Subject, role: int) -> Reason | None:
    """Not where the account has lately used another unit, which no rate relates to this one, nor
    where its unit's scale may have moved since the account's habit was formed."""
    leg, own, edges = subject.leg, subject.of_party(role), subject.log.edges
    usual, scale = math.expm1(own["usual"][role]), leg.edge["scale"]
    if not leg.amount or not usual >= 0.01:
        return None
    if 1 / 3 < (ratio := abs(leg.amount) * float(scale) / usual) < 3:
        return None
    earlier = subject.earlier(role)
    if float(own["sums"][COUNT, role, MONTH]) - _failed_among(subject, earlier) < 2.5:
        return None
    earlier = earlier[~(np.isnan(edges["amount"][earlier]) | edges["failed"][earlier])]
    scales = {*edges["scale"][earlier].tolist(), float(scale)}
    is_steady = max(scales) <= _STEADY_SCALE * min(scales) and (len(earlier) or scale == 1)
    if not is_steady or _differ(subject, earlier, "unit"):
        return None
    account, amount = leg.party(role), leg.original_amount or leg.amount
    how = f"{ratio:,.0f} times" if ratio > 1 else "far below"
    text = f"{money(amount, leg.currency)}{', which was declined,' * leg.failed} is {how} what"
    text += f" {account} usually {'receives' if role else 'sends'}, which is about"
    text += f" {about(abs(amount) / ratio, leg.currency)}"
    text += " (converted)" * _differ(subject, earlier, "currency")
    return Reason("unusual_amount", text, [account], _shown(subject, earlier, _USUAL_SHOWN))


def _differ(subject: Subject, positions: NDArray[np.int64], field: str) -> bool:
    """Whether any of these has another value than the subject."""
    return bool(np.count_nonzero(subject.log.edges[field][positions] != subject.leg.edge[field]))


def _known_fraud(subject: Subject, role: int) -> Reason | None:
    account = subject.leg.party(role)
    if not (known := round(float(subject.of_party(role)["fraud"][role, -1]))):
        return None
    text = f"Fraud is known on {account} as a {_OTHERS[1 - role]}: about {count(known, 'report')}"
    return Reason("known_fraud", f"{text}, with older ones counting for less", [account])


def _timing(subject: Subject, role: int) -> Reason | None:
    account, edge = subject.leg.party(role), subject.leg.edge
    if account.is_shop:  # which opens and shuts
        return None
    if text := _no_history(subject.leg, role):
        return Reason("new_account", text, [account])
    # Both figures mislead where times came out of order, so the log must bear them out.
    if (age_us := round(float(edge["age_s"][role]) * SECOND_US)) < _RECENT * subject.horizon_us:
        before = subject.previous(role)
        if before and abs(subject.leg.ts_us - before.ts_us) > age_us + _ROUNDING_US:
            return None
        text = f"{account}'s history on record began within {span(age_us)} of this"
        return Reason("new_account", text, [account])
    pause_us = round(float(subject.of_party(role)["pause_s"]) * SECOND_US)
    if pause_us >= subject.horizon_us and subject.was_silent(role, pause_us - _ROUNDING_US):
        text = f"{account} had been silent for at least {span(pause_us, math.floor)}"
        return Reason("dormant_account", text, [account])
    return None


def _haste(subject: Subject, role: int) -> Reason | None:
    account = subject.leg.party(role)
    before = None if account.is_shop else subject.previous(role)
    if not before or not 0 < subject.leg.ts_us - before.ts_us < _HASTY * subject.horizon_us:
        return None
    pause = span(subject.leg.ts_us - before.ts_us)
    text = f"This came within {pause} of {account}'s previous transaction"
    return Reason("rapid", text, [account], [before])


def _first_contact(subject: Subject) -> Reason | None:
    if not (leg := subject.leg).edge["stranger"]:
        return None
    text = f"No earlier payment between {leg.sender} and {leg.receiver} is remembered"
    return Reason("first_contact", text, [])


def _pair_fraud(subject: Subject) -> Reason | None:
    leg, features = subject.leg, subject.features
    if not (known := round(float(features["pair_fraud"] + features["reverse_fraud"]))):
        return None
    text = f"{count(known, 'earlier payment')} between {leg.sender} and {leg.receiver}"
    return Reason("known_fraud", f"{text} turned out to be fraud", [])


def _facts_of(role: int, *tellers: Callable[..., Reason | None]) -> list[Fact]:
    """Each list has the window pass's features, and then the arrival pass's."""
    party, sent, paid, others = _OTHERS[1 - role], _SENT[role], _PAID[role], _OTHERS[role]

    def over(name: str, *spans: str) -> list[str]:
        return [f"{name}_{each}" for each in (*spans, *SCALES[:MONTH])]

    amounts = [f"amount_for_{party}", "amount", "amount_for_pair", "unusual_amount"]
    amounts += [f"{name}_{paid}" for name in ("above_largest", "above_novel", "share_of_day")]
    amounts += ["over_mean_now", f"usual_{paid}", *over("over_mean")]
    first_contacts = [f"since_novel_{paid}", f"novel_share_{sent}", *over(f"novel_{sent}")]
    spoken_for: dict[Callable[..., Reason | None], list[str]] = {
        _strangers: ["neighbours", *over(f"new_{others}s", "now", "lately"), *first_contacts],
        _volume: over(sent, "now", "live"),
        _amount: [*amounts, *over(paid, "now", "live")],
        _known_fraud: [
            *over(f"fraud_{sent}", "ever", "lately", SCALES[MONTH]),
            *over("fraud_share", SCALES[MONTH]),
            *over("fraud_recency"),
            *(f"fraud_share_{sent}_{when}" for when in ("ever", "lately")),
        ],
        _timing: ["age", "quiet", f"{sent}_ever", "age_s", f"{sent}_{SCALES[MONTH]}"],
        _haste: [f"{party}_pause", "pause_s"],
    }
    return [
        Fact(
            tuple((who, name) for who in (party, "transaction") for name in spoken_for[tell]),
            partial(tell, role=role),
        )
        for tell in tellers
    ]


def _of_transaction(names: str) -> tuple[tuple[str, str], ...]:
    return tuple(("transaction", name) for name in names.split())


FACTS = (
    *_facts_of(SENDER, _strangers, _volume, _amount, _known_fraud),
    *_facts_of(RECEIVER, _strangers, _volume, _amount, _known_fraud),
    Fact(_of_transaction("pair_fraud reverse_fraud"), _pair_fraud),
)

CONTEXT = (
    *_facts_of(SENDER, _timing, _haste),
    *_facts_of(RECEIVER, _timing, _haste),
    Fact(
        _of_transaction(
            "first_contact pair_before pair_pause reverse_before common_neighbours"
            " pair_count pair_pause_s reverse_count novel acquainted"
        ),
        _first_contact,
    ),
)
"""Facts that add to a story, and explain no score by themselves."""
