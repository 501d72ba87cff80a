"""Which reasons an alert gives, in order of how much each thing counted."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from eddywatch.consumers.alerts.grounds import Grounds
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.attribution import CAUSES
from eddywatch.models.explain.evidence import Reason, legs_at
from eddywatch.models.explain.facts import CONTEXT, FACTS, large_amount, overview
from eddywatch.models.explain.flows import FLOWS
from eddywatch.models.explain.profile_facts import PROFILE_CONTEXT, PROFILE_FACTS

MOST_REASONS, MOST_EVIDENCE = 4, 40

_LEAST_PART = 0.05  # of the score, for a reason to be worth giving
_PLAIN_EVIDENCE = 10  # a pattern with this much is taken for all that the trees went by


class Sort(IntEnum):
    """What a reason tells of. Where two show the same transactions, the earlier sort is kept."""

    PATTERN = 0
    FLOW = 1
    FACT = 2
    CONTEXT = 3
    """It is true of much ordinary traffic, so it never leads or stands alone."""


class Chosen(NamedTuple):
    """A reason, with its sort and its part in the score."""

    sort: Sort
    part: float
    reason: Reason


_SORTS = {
    Sort.FLOW: FLOWS,
    Sort.FACT: (*FACTS, *PROFILE_FACTS),
    Sort.CONTEXT: (*CONTEXT, *PROFILE_CONTEXT),
}
_FACTS = [(sort, fact) for sort, facts in _SORTS.items() for fact in facts]
_SPEAKS_FOR = np.array([[cause in f.causes for _, f in _FACTS] for cause in CAUSES], np.float32)


def reasons_for(grounds: Grounds, detectors: Mapping[str, BaseDetector]) -> list[Chosen]:
    """The detectors' own reasons, the flows of money, and the facts behind the features that
    counted. The strongest is first."""
    own = (name for name, each in detectors.items() if not each.reads)  # the rest only echo them
    least = _LEAST_PART * sum(max(grounds.details.drivers[name], 0) for name in own)
    found = [*_own_reasons(grounds, detectors, least), *_facts(grounds, least)]
    found = _without_repeats(sorted(found, key=lambda each: (each.sort, -each.part)))
    if all(each.sort == Sort.CONTEXT for each in found):
        lead = large_amount(grounds.subject) or _overview(grounds)
        unsaid = (each for each in found if f". {each.reason.text}" not in lead.text)
        found = [Chosen(Sort.FACT, 0, lead), *unsaid]
    strongest, *_ = ranked = sorted(found, key=lambda each: (each.sort == Sort.CONTEXT, -each.part))
    others = [each for each in found if each is not strongest][: MOST_REASONS - 1]
    return [strongest, *(each for each in ranked if each in others)]


def _facts(grounds: Grounds, least: float) -> Iterator[Chosen]:
    """A flow is told whatever its part, since the roles and the money rest on it."""
    for (sort, fact), part in zip(_FACTS, (grounds.causes @ _SPEAKS_FOR).tolist(), strict=True):
        if (part > least or sort == Sort.FLOW) and (reason := fact.tell(grounds.subject)):
            yield Chosen(sort, part, reason)


def _own_reasons(
    grounds: Grounds, detectors: Mapping[str, BaseDetector], least: float
) -> Iterator[Chosen]:
    """The patterns share their part by their evidence, together with that of whatever read them."""
    subject, drivers, signals = grounds.subject, grounds.details.drivers, grounds.details.signals
    patterns = [name for name, each in detectors.items() if each.kind == "evidence"]
    readers = [name for name, each in detectors.items() if each.reads_patterns or each.reads]
    of_patterns = sum(max(drivers[name], 0) for name in (*patterns, *readers))
    plain = max([_PLAIN_EVIDENCE, *(signals[name] for name in patterns)])
    for name, detector in detectors.items():
        part, signal = drivers[name], signals[name]
        if is_pattern := name in patterns:
            part = of_patterns * signal / plain
        if part > (0 if is_pattern else least):
            legs = legs_at(subject.log, positions) if (positions := grounds.legs.get(name)) else []
            if reason := detector.reason(subject.leg, signal, legs):
                yield Chosen(Sort.PATTERN if is_pattern else Sort.FACT, part, reason)


def _without_repeats(found: list[Chosen]) -> list[Chosen]:
    """Leaves out a reason whose transactions an earlier one has mostly shown, or has no room."""
    kept, shown = dict[str, Chosen](), set[int]()
    for each in found:
        legs = {leg.position for leg in each.reason.evidence}
        repeats = len(legs & shown) > len(legs) / 2 or each.reason.text in kept
        if not repeats and len(legs | shown) < MOST_EVIDENCE:
            kept[each.reason.text] = each
            shown |= legs
    return [*kept.values()]


def _overview(grounds: Grounds) -> Reason:
    """Of the account that the strongest detector finds odder."""
    details, causes = grounds.details, grounds.causes.tolist()
    driver = max(details.drivers, key=details.drivers.__getitem__)
    sender, receiver = details.odds.get(driver) or (
        sum(part for (who, _), part in zip(CAUSES, causes, strict=True) if who == party)
        for party in ("sender", "receiver")
    )
    return overview(grounds.subject, int(receiver > sender))
