"""The typology that a transaction most resembles, and the roles of its two accounts."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from eddywatch.models.explain.evidence import Leg, Reason
from eddywatch.models.explain.history import Subject
from eddywatch.stream.edges import SENDER
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.typologies.roles import Chances, PaymentKind, roles_by_flow

NAMES_ITSELF = {
    "cycle": "cycle",
    "gather_scatter": "gather_scatter",
    "scatter_gather": "scatter_gather",
    "structuring": "structuring",
    "shared_entity": "device_ring",
}
"""These patterns leave no doubt of the typology. The first that matches names it."""

_FITS = {
    "chain": {"chain", "slow_layering", "stack"},
    "pass_through": {"scam", "chain", "slow_layering", "stack", "fan_out", "fan_in"},
    "fan_in": {"fan_in", "card_testing", "scam"},
    "fan_out": {"fan_out", "gather_scatter", "takeover", "stolen_card"},
}
"""The built-in typologies that each of the other patterns is seen in."""

_BUILT_IN = {*NAMES_ITSELF.values()}.union(*_FITS.values())

_LIKELY_VICTIM = 0.35  # under a half, since to call a victim a culprit does the greater harm
_SAY_OF_RULES = 0.2  # they see the rest of a window, and the classifier only what came before
_FEWEST_IN_FAN, _AGAINST_FAN = 3, 0.1  # so small a fan may be chance, and rules no typology out
_QUICK = 0.1  # of the horizon. A thief has about a day, and slow layering waits longer at each hop.
_SMALL = 0.5  # of the typical payment
_MOST_PAYEES = 10  # of a thief, who needs an account for each
_BULK = 0.9  # of the money. The rest may be the owner's own payments, alike only by chance.
_LEAST_FUNDED = 0.3  # of what a mule pays. With less received, an account spends its own money.


class Resemblance(NamedTuple):
    """A transaction's likeliest kind, and how sure that is."""

    kind: PaymentKind
    of_victim: float
    """The chance that its sender is a victim."""

    of_counterparty: float
    """The chance that its receiver has no part in the fraud."""


def resemblance(
    subject: Subject, patterns: Sequence[Reason], legs: Sequence[Leg], learned: Chances
) -> Resemblance:
    """What fits the patterns best.

    Args:
        subject: The transaction.
        patterns: The instances that it is part of, strongest first.
        legs: The scheme's payments that are known, in time order.
        learned: From a `KindClassifier`. Where none of these fits, rules of thumb decide.
    """
    codes = [each.code for each in patterns]
    named = next((name for code, name in NAMES_ITSELF.items() if code in codes), None)
    if not named:
        return _weighed(subject, codes, legs, learned)
    # A thief keeps under limits too.
    doubt = _weighed(subject, codes, legs, learned).of_victim if named == "structuring" else 0
    return Resemblance(PaymentKind(named, "source", "mule"), doubt, 0)


def _weighed(
    subject: Subject, codes: list[str], legs: Sequence[Leg], chances: Chances
) -> Resemblance:
    """The learned chances, where they fit these patterns and payments, with the rules of thumb."""
    fans, unseen = _fans(subject.leg, legs), _unseen(subject, legs)
    if weights := _weights(codes, 0) or _weights(fans, _AGAINST_FAN):
        chances = {k: c * weights.get(_as_seen(k, unseen).typology, 1) for k, c in chances.items()}
    by_rules = _likeliest(_by_rules(subject, codes + fans, legs))
    if not any(chances.values()):
        return by_rules
    kind, of_victim, of_counterparty = _likeliest(chances)
    of_victim += (1 - of_victim) * _SAY_OF_RULES * by_rules.of_victim
    return Resemblance(_as_seen(kind, unseen), of_victim, of_counterparty)


def _weights(codes: Sequence[str], misfit: float) -> dict[str, float]:
    """For the built-in typologies that do not fit the first of these shapes."""
    fitting = next((_FITS[code] for code in codes if code in _FITS), _BUILT_IN)
    return dict.fromkeys(_BUILT_IN - fitting, misfit)


def _fans(leg: Leg, legs: Sequence[Leg]) -> list[str]:
    """Those at its two accounts, which may be too weak for a pattern."""
    payees = {each.receiver for each in legs if each.sender == leg.sender}
    payers = {each.sender for each in legs if each.receiver == leg.receiver}
    sizes = {"fan_out": len(payees), "fan_in": len(payers)}
    return [code for code, size in sizes.items() if size >= _FEWEST_IN_FAN]


def _likeliest(chances: Chances) -> Resemblance:
    """Whether the sender is a victim comes first, since several typologies share that chance."""
    total = of_victim = of_shop = 0.0
    for (_, sender, receiver), chance in chances.items():
        total += chance
        of_victim += chance if sender == "victim" else 0
        of_shop += chance if receiver == "counterparty" else 0
    is_victim = of_victim / total >= _LIKELY_VICTIM
    kinds = [each for each in chances.items() if (each[0].sender == "victim") == is_victim]
    by_typology: dict[str, float] = defaultdict(float)
    for kind, chance in kinds:
        by_typology[kind.typology] += chance
    best, _ = max(kinds, key=lambda each: (by_typology[each[0].typology], each[1]))
    return Resemblance(best, of_victim / total, of_shop / total)


def _unseen(subject: Subject, legs: Sequence[Leg]) -> set[str]:
    """The typologies of which these payments do not show the mark, whatever may come of them."""
    pairs = {(each.sender, each.receiver) for each in legs}
    senders, receivers = map(set, zip(*pairs, strict=True))
    is_spread = sum(sender == subject.leg.sender for sender, _ in pairs) > 1
    is_passed_on = not senders.isdisjoint(receivers)
    marks = {
        **dict.fromkeys(("cycle", "scatter_gather", "structuring"), False),
        "fan_in": len(receivers) < len(pairs),
        "fan_out": len(senders) < len(pairs),
        "gather_scatter": is_spread,  # what it gathered came earlier, so the classifier has seen it
        "card_testing": _are_tests(legs),
        "slow_layering": is_passed_on and _is_slow(subject, legs, len(pairs)),
        "stack": is_passed_on and len(pairs) > min(len(senders), len(receivers)),
    }
    return {typology for typology, is_shown in marks.items() if not is_shown}


def _is_slow(subject: Subject, legs: Sequence[Leg], hops: int) -> bool:
    return legs[-1].ts_us - legs[0].ts_us > _QUICK * subject.horizon_us * (hops - 1)


def _are_tests(legs: Sequence[Leg]) -> bool:
    """Whether most were declined or small. A merchant has honest customers too."""
    return sum(each.failed or each.times_typical < _SMALL for each in legs) > len(legs) / 2


def _as_seen(kind: PaymentKind, unseen: set[str]) -> PaymentKind:
    while kind.typology in unseen:
        kind = _simpler(kind)
    return kind


@cache
def _simpler(kind: PaymentKind) -> PaymentKind:
    """What it looks like without its mark: a cycle that has not closed is a chain, and a tested
    card that is being spent is a stolen one."""
    if kind.typology == "card_testing":
        return kind._replace(typology="stolen_card")
    if kind.typology in ("gather_scatter", "scatter_gather", "structuring"):
        return kind._replace(typology="fan_in" if kind.receiver == "collector" else "fan_out")
    return PaymentKind("chain", kind.sender, "mule")


def _by_rules(subject: Subject, codes: Sequence[str], legs: Sequence[Leg]) -> Chances:
    """For a model that no planted scheme taught. Its chances are only rough."""
    leg, roles = subject.leg, roles_by_flow((each.sender, each.receiver) for each in legs)
    sender, paid = roles[leg.sender], [each for each in legs if each.sender == leg.sender]
    if _money([e for e in legs if e.receiver == leg.sender]) < _LEAST_FUNDED * _money(paid):
        sender = "source"
    payees = {each.receiver for each in paid}
    quick_us = _QUICK * subject.horizon_us
    is_new = paid[0].edge["age_s"][SENDER] * SECOND_US <= quick_us  # and so nobody's victim
    if "chain" in codes:
        is_slow = _is_slow(subject, legs, len({(each.sender, each.receiver) for each in legs}))
        return {PaymentKind("slow_layering" if is_slow else "chain", "mule", "mule"): 1}
    if sender == "collector" and len(payees) > 1:
        return {PaymentKind("gather_scatter", sender, "mule"): 1}
    if "fan_in" in codes:
        if sender == "source" and _are_tests(legs):
            return {PaymentKind("card_testing", "victim", "collector"): 1}
        return {PaymentKind("fan_in", sender, "collector"): 1}
    is_large = not max(each.times_typical for each in paid) < 1
    if sender != "source" and "fan_out" not in codes and is_large and not legs[0].sender.is_shop:
        return {PaymentKind("scam", sender, "mule"): 1}
    laundering = PaymentKind("fan_out" if "fan_out" in codes else "chain", sender, "mule")
    if sender != "source" or is_new or len(payees) > _MOST_PAYEES:
        return {laundering: 1}
    lately = [each for each in paid if paid[-1].ts_us - each.ts_us <= quick_us]
    is_quick = lately == paid or _money(lately) > _BULK * _money(paid)
    theft = PaymentKind("takeover" if is_quick and len(paid) > 1 else "scam", "victim", "mule")
    if (shops := sum(each.is_shop for each in payees)) > len(payees) / 2:
        return {PaymentKind("stolen_card", "victim", "counterparty"): shops + 1, theft: 1}
    if is_large and (is_quick or len(payees) == 1):
        return {theft: 1}
    # A thief may empty a small account, or one whose owner often pays strangers. After such a rush
    # the doubt is enough to put the sender second, though not to call it a victim.
    is_rush = len(lately) >= _FEWEST_IN_FAN and _money(lately) >= _money(paid) / 2
    return {laundering: 2 if is_rush else 4, theft: 1}


def _money(legs: Sequence[Leg]) -> float:
    return sum(each.moved or 0 for each in legs)
