"""Structuring: a sum split into parts that each stay under a reporting threshold.

The parts are in one currency, and are judged in that, whatever it has been converted to.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.base_detector import DetectorOptions
from eddywatch.models.explain.evidence import Account, Leg, span_of
from eddywatch.models.explain.wording import count, money
from eddywatch.models.patterns.bursts import (
    BURST_LEGS,
    LOOKED_AT,
    maturity,
    span_between,
    surprise,
    watched_before,
)
from eddywatch.models.patterns.matches import add_leg, improve
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.money import NEAR_THE_DOLLAR
from eddywatch.stream.store.edge import original_of, scaled, takes_part
from eddywatch.stream.store.features import COUNT, MONTH, VOLUME
from eddywatch.stream.store.odds import novelty_evidence
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.scales import codes_of
from eddywatch.stream.store.sizes import Positions, recent
from eddywatch.stream.store.traffic import UNITS
from eddywatch.stream.thresholds import DEFAULT_THRESHOLD, Thresholds, ThresholdSetting

FEWEST_PARTS = 3
JUST_UNDER = 0.7
"""A part is from this share of the threshold up to it."""

LARGE = 0.5
"""Whoever also moves sums from this share of the threshold up hides nothing."""

SIZABLE = 0.1
"""A payroll has other amounts from this share of the threshold up, among those just under it."""

LEAST_WORTH = 1 / 3
"""The plain threshold holds in a currency that is worth this share of the stream's main one. In
yen among euros it would be the price of a dinner."""

_ALWAYS = (*codes_of(["", *NEAR_THE_DOLLAR]),)
"""It always holds in these. Without a rate, a currency that only a scheme uses would seem to be
worth little."""

_EACH_OTHER = -1.5  # the evidence in one of them, which a payroll has often and a scheme seldom
_PRIOR_HABIT = 0.1
_SAMPLE = 256  # the latest edges, from which it is judged how rare such amounts are
_RAREST, _MOST_NOVEL = 4.0, 3.0  # beyond these, rarity and novelty add no evidence


@compiled
def _search(
    edges: Records,
    positions: Positions,
    features: Records,
    horizon_us: int,
    matches: Records,
    plain: float,
    currencies: NDArray[np.int32],
    thresholds: NDArray[np.float64],
) -> None:
    """`currencies` are the codes of those that have their own `thresholds`."""
    room = np.empty(LOOKED_AT, np.int64)
    for row, at in enumerate(positions):
        root, threshold, is_own = edges[at], plain, False
        for place in range(len(currencies)):
            if currencies[place] == root.currency:
                threshold, is_own = thresholds[place], True
        if _is_part(root, threshold) and (is_own or _takes_plain(root)):
            least = SIZABLE * threshold * (root.amount / original_of(root))
            for role in (SENDER, RECEIVER):
                hub = features[row].receiver if role == RECEIVER else features[row].sender
                legs = recent(edges, at, role, role, least, horizon_us, room)
                legs = _in_currency(edges, legs, root.currency)
                if len(legs) >= FEWEST_PARTS:
                    large = _large_ones(edges, legs, hub, role, threshold)
                    _weigh(edges, legs, role, large, threshold, horizon_us, matches[row])


@inlined
def _takes_plain(edge: Record) -> bool:
    return bool(_worth(edge) >= LEAST_WORTH or edge.currency in _ALWAYS)


@inlined
def _worth(edge: Record) -> float:
    """Of 1 in its currency, on the scale of the accounts' sums."""
    return scaled(edge) / original_of(edge)


@inlined
def _in_currency(edges: Records, legs: Positions, currency: int) -> Positions:
    """It reuses `legs`."""
    found = 0
    for leg in legs:
        if edges[leg].currency == currency:
            legs[found], found = leg, found + 1
    return legs[:found]


@compiled
def _weigh(
    edges: Records,
    legs: Positions,
    role: int,
    large: float,
    threshold: float,
    horizon_us: int,
    match: Record,
) -> None:
    """Tries each stretch of an account's latest sizable transactions that begins with a part.

    The first of `legs` is the one being scored, and `large` is from `_large_ones`.
    """
    root, parts, novelty, rarity = edges[legs[0]], 0, 0.0, math.nan
    weight, others, reach = max(maturity(root.traffic, horizon_us), 0.5), 0, 0
    for last, leg in enumerate(legs):
        if not _is_part(edges[leg], threshold) or parts == BURST_LEGS:
            continue
        parts, novelty = parts + 1, novelty + novelty_evidence(edges[leg].novel, root.traffic)
        span = span_between(edges[leg], root, horizon_us)
        watched = watched_before(root, role, span, horizon_us)
        burst = surprise(parts, span, large - parts + _PRIOR_HABIT, watched)
        if parts < FEWEST_PARTS or burst == -math.inf:
            continue
        since_us = root.ts_us - span * horizon_us / UNITS
        while reach < len(legs) and edges[legs[reach]].ts_us >= since_us:
            others, reach = others + _is_other(edges[legs[reach]], threshold), reach + 1
        if math.isnan(rarity):
            rarity = _rarity(edges, legs[0], threshold, horizon_us)
        evidence = weight * (min(max(novelty, 0.0), _MOST_NOVEL) + rarity) + _EACH_OTHER * others
        if improve(match, burst + evidence):
            for part in legs[: last + 1]:
                if _is_part(edges[part], threshold):
                    add_leg(match, part)


@compiled
def _is_part(edge: Record, threshold: float) -> bool:
    is_under = JUST_UNDER * threshold <= original_of(edge) < threshold
    return bool(is_under and takes_part(edge) and not edge.routine)


@compiled
def _is_other(edge: Record, threshold: float) -> bool:
    return bool(original_of(edge) >= SIZABLE * threshold and not _is_part(edge, threshold))


@compiled
def _large_ones(edges: Records, legs: Positions, hub: Record, role: int, threshold: float) -> float:
    """About how many large amounts an account has had in this role, in the last month.

    Those among `legs` are counted. The rest of the month counts as far as its mean is as large.
    """
    large, count, volume = 0, hub.sums[COUNT, role, MONTH], hub.sums[VOLUME, role, MONTH]
    for leg in legs:
        if original_of(edges[leg]) >= LARGE * threshold:
            large, count, volume = large + 1, count - 1, volume - scaled(edges[leg])
    if count <= 0 or volume <= 0:
        return large
    shortfall = min(math.log(volume / count / (threshold * _worth(edges[legs[0]]))), 0.0)
    return float(large + count * math.exp(-(shortfall**2)))


@compiled
def _rarity(edges: Records, at: int, threshold: float, horizon_us: int) -> float:
    """Of such amounts in this currency. One account's flood of them does not make them common."""
    root = last = edges[at]
    alike, sample, since_us = 0, _SAMPLE, root.ts_us - horizon_us
    for other in range(max(at - _SAMPLE, 0), at):
        edge = edges[other]
        if edge.failed or (edge.currency != root.currency and not math.isnan(edge.amount)):
            sample -= 1
        elif edge.ts_us >= since_us and JUST_UNDER * threshold <= original_of(edge) < threshold:
            alike += _are_apart(edge, root) and _are_apart(edge, last)
            last = edge
    return min(math.log(sample / alike), _RAREST) if alike else _RAREST


@compiled
def _are_apart(one: Record, other: Record) -> bool:
    same_sender = one.ends[SENDER] == other.ends[SENDER]
    return not (same_sender or one.ends[RECEIVER] == other.ends[RECEIVER])


class Structuring(Pattern):
    """A burst of amounts just under the threshold, at an account that rarely has such."""

    name = "structuring"
    search = _search

    class Options(DetectorOptions, frozen=True):
        """The reporting thresholds, which --reporting-threshold sets."""

        threshold: ThresholdSetting = DEFAULT_THRESHOLD

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds.parse(self.options.threshold)

    @cached_property
    def arguments(self) -> Sequence[object]:
        plain, own = self.thresholds.plain, self.thresholds.own
        return plain, codes_of([*own]), np.array([*own.values()], np.float64)

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        role = SENDER if len({leg.sender for leg in legs}) == 1 else RECEIVER
        hub, amounts = legs[0].party(role), [leg.original_amount or 0 for leg in legs]
        figures = self.thresholds.of(legs[0].currency), min(amounts), max(amounts), sum(amounts)
        threshold, least, most, total = (money(each, legs[0].currency) for each in figures)
        text = (
            f"{hub} {'received' if role else 'sent'} {count(len(legs), 'payment')} just under"
            f" {threshold} within {span_of(legs)}, from {least} to {most} and {total} in all"
        )
        return text, [hub, *(leg.party(1 - role) for leg in legs)]
