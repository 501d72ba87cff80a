"""Structuring: a sum split into parts that each stay under a reporting threshold."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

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
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import takes_part
from eddywatch.stream.store.features import COUNT, MONTH, VOLUME
from eddywatch.stream.store.odds import (
    novelty_evidence,
)
from eddywatch.stream.store.sizes import Positions, recent
from eddywatch.stream.store.table import Record, Records

FEWEST_PARTS = 3
JUST_UNDER = 0.7
"""A part is from this share of the threshold up to it."""

LARGE = 0.4
"""Whoever also moves sums from this share of the threshold up, as a payroll does, hides nothing."""

_PRIOR_HABIT = 0.1
_SAMPLE = 256  # the latest edges, from which it is judged how rare such amounts are
_RAREST = 4.0


@compiled
def _search(
    edges: Records,
    positions: Positions,
    features: Records,
    horizon_us: int,
    matches: Records,
    threshold: float,
) -> None:
    room, parts = np.empty(LOOKED_AT, np.int64), np.empty(LOOKED_AT, np.int64)
    for row, at in enumerate(positions):
        edge, match = edges[at], matches[row]
        if not _is_part(edge, threshold):
            continue
        for role in (SENDER, RECEIVER):
            hub = features[row].receiver if role == RECEIVER else features[row].sender
            found, large, volume = 0, 0, 0.0
            for leg in recent(edges, at, role, role, LARGE * threshold, horizon_us, room):
                if edges[leg].amount >= LARGE * threshold:
                    large, volume = large + 1, volume + edges[leg].amount
                if _is_part(edges[leg], threshold):
                    parts[found], found = leg, found + 1
            if found < FEWEST_PARTS:
                continue
            habit = large + _earlier(hub, role, large, volume, threshold) + _PRIOR_HABIT
            weight, novelty, rarity = max(maturity(edge.traffic, horizon_us), 0.5), 0.0, math.nan
            for last in range(min(found, BURST_LEGS)):
                oldest = edges[parts[last]]
                novelty += novelty_evidence(oldest.novel, edge.traffic)
                if last + 1 < FEWEST_PARTS:
                    continue
                span = span_between(oldest, edge, horizon_us)
                watched = watched_before(edge, role, span, horizon_us)
                burst = surprise(last + 1, span, habit - last - 1, watched)
                if burst > -math.inf and math.isnan(rarity):
                    rarity = _rarity(edges, at, threshold, horizon_us)
                if improve(match, burst + weight * (min(max(novelty, 0.0), 3.0) + rarity)):
                    for part in range(last + 1):
                        add_leg(match, parts[part])


@compiled
def _is_part(edge: Record, threshold: float) -> bool:
    is_under = JUST_UNDER * threshold <= edge.amount < threshold
    return bool(is_under and takes_part(edge) and not edge.routine)


@compiled
def _earlier(hub: Record, role: int, large: int, volume: float, threshold: float) -> float:
    """About how many large amounts an account has had in this role, besides so many with this
    volume. They are what is left of its month, if the mean of that is near the threshold."""
    count, rest = hub.sums[COUNT, role, MONTH] - large, hub.sums[VOLUME, role, MONTH] - volume
    if count <= 0 or rest <= 0:
        return 0.0
    shortfall = min(math.log(rest / count / threshold), 0.0)
    return float(count * math.exp(-(shortfall**2)))


@compiled
def _rarity(edges: Records, at: int, threshold: float, horizon_us: int) -> float:
    """Of such amounts in this stream. One account's flood of them does not make them common."""
    root = last = edges[at]
    alike = 0
    for other in range(max(at - _SAMPLE, 0), at):
        edge = edges[other]
        if (
            JUST_UNDER * threshold <= edge.amount < threshold
            and edge.ts_us >= root.ts_us - horizon_us
        ):
            alike += _are_apart(edge, root) and _are_apart(edge, last)
            last = edge
    return min(math.log(_SAMPLE / max(alike, 1)), _RAREST)


@compiled
def _are_apart(one: Record, other: Record) -> bool:
    return bool(
        one.ends[SENDER] != other.ends[SENDER] and one.ends[RECEIVER] != other.ends[RECEIVER]
    )


class Structuring(Pattern):
    """A burst of amounts just under the threshold, at an account that rarely has such."""

    name = "structuring"
    search = _search

    class Options(DetectorOptions, frozen=True):
        """The reporting threshold, which --reporting-threshold sets."""

        threshold: float = Field(10_000.0, gt=0, lt=1e30)

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        role = SENDER if len({leg.sender for leg in legs}) == 1 else RECEIVER
        hub, amounts = legs[0].party(role), [leg.amount or 0 for leg in legs]
        text = (
            f"{hub} {'received' if role else 'sent'} {count(len(legs), 'payment')} just under"
            f" {money(self.options.threshold)} within {span_of(legs)}, from {money(min(amounts))}"
            f" to {money(max(amounts))} and {money(sum(amounts))} in all"
        )
        return text, [hub, *(leg.party(1 - role) for leg in legs)]
