"""Why a transaction scored as it did, in order of how much each thing counted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from xxhash import xxh3_128_hexdigest

from eddywatch.consumers.alerts.grounds import Grounds
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.attribution import CAUSES
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.assessment import Assessment, assess
from eddywatch.models.explain.evidence import Account, Leg, Reason, in_time_order, legs_at
from eddywatch.models.explain.facts import FACTS, overview
from eddywatch.models.explain.funds import Funds, amount_at_risk, funds_of
from eddywatch.models.explain.history import Subject
from eddywatch.models.explain.profile_facts import PROFILE_FACTS
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.times import format_instant
from eddywatch.stream.typologies.roles import Role

SCHEMA = 1
MOST_REASONS, MOST_EVIDENCE, MOST_ACCOUNTS, MOST_RECENT = 4, 40, 30, 10

HUB_COUNTERPARTIES = 30
"""An account with more counterparties ties alerts into one case only as their first suspect."""

_LEAST_PART = 0.05  # of the score, for a reason to be worth giving
_PLAIN_EVIDENCE = 10  # a pattern with this much is taken for all that the trees went by
_FACTS = *FACTS, *PROFILE_FACTS
_SPEAKS_FOR = torch.tensor([[float(cause in fact.causes) for fact in _FACTS] for cause in CAUSES])


@dataclass(frozen=True)
class Explanation:
    """A candidate with its reasons, from which an alert is made."""

    details: ScoreDetails
    subject: Subject
    reasons: list[Reason]
    assessment: Assessment

    @property
    def leg(self) -> Leg:
        return self.subject.leg

    @property
    def typology(self) -> str:
        return self.assessment.typology

    @cached_property
    def roles(self) -> dict[Account, Role]:
        """The alert's accounts, most suspicious first."""
        return dict([*self.assessment.roles.items()][:MOST_ACCOUNTS])

    @cached_property
    def amount_at_risk(self) -> float:
        """In the `unit` of its `leg`."""
        return amount_at_risk(self.leg, self.assessment.legs)

    @cached_property
    def funds(self) -> Funds | None:
        return funds_of(self.subject, self.assessment.legs)

    def with_reason(self, reason: Reason, *, first: bool = False) -> Self:
        """With one more reason, such as `cash_out`. The assessment stays as it is."""
        return replace(self, reasons=[reason, *self.reasons] if first else [*self.reasons, reason])

    @property
    def row(self) -> int:
        return self.details.row

    @cached_property
    def alert_id(self) -> str:
        return alert_id_of(self.leg.record)

    @property
    def new_case_id(self) -> str:
        """The id of the case that this would open."""
        return f"case-{self.alert_id[:12]}"

    @cached_property
    def suspects(self) -> list[Account]:
        named = [account for reason in self.reasons for account in reason.suspects]
        return list(dict.fromkeys([*named, self.leg.sender, self.leg.receiver]))[:MOST_ACCOUNTS]

    @property
    def chief_party(self) -> Account:
        """The more suspect of the transaction's two accounts."""
        parties = self.leg.sender, self.leg.receiver
        return next((each for each in self.suspects if each in parties), self.leg.sender)

    @cached_property
    def anchors(self) -> list[int]:
        """The keys of the accounts through which this belongs to a case."""
        first, *others = self.suspects
        anchors = [first, *(each for each in others if each.counterparties <= HUB_COUNTERPARTIES)]
        if self.reasons[0].is_path and len(anchors) > 1:
            anchors = anchors[first.counterparties > HUB_COUNTERPARTIES :]  # only on the way
        return [account.key for account in anchors]

    def alert(
        self,
        case_id: str,
        model_id: str | None,
        stage: str,
        window_us: tuple[int, int],
        warm_up: bool,
    ) -> dict[str, Any]:
        """`window_us` is the start and the end of the window that the transaction is in."""
        legs = {leg.position: leg for reason in self.reasons for leg in reason.evidence}
        evidence = list(({self.leg.position: self.leg} | legs).values())[:MOST_EVIDENCE]
        as_of_us = max(self.subject.latest_us(RECEIVER), window_us[1] * (stage == "window"))
        recent = self.subject.dealings(next(iter(self.roles)), evidence, MOST_RECENT)
        return {
            "schema": SCHEMA,
            "alert_id": self.alert_id,
            "case_id": case_id,
            "model": model_id,
            "stage": stage,
            "window": dict(zip(("start", "end"), map(format_instant, window_us), strict=True)),
            "transaction": self.leg.record,
            "typology": self.typology,
            "accounts": [account.name for account in self.roles],
            "roles": {account.name: role for account, role in self.roles.items()},
            "amount_at_risk": self.amount_at_risk,
            "amount_currency": self.leg.unit,
            "funds": self.funds and self.funds.record(as_of_us),
            "warm_up": warm_up,
            "score": self.details.score,
            "one_in": self.details.one_in,
            "probability": self.details.probability,
            "detectors": {name: round(each, 6) for name, each in self.details.detectors.items()},
            "reasons": [reason.record() for reason in self.reasons],
            "evidence": [leg.record for leg in in_time_order(evidence)],
            "recent": [leg.record for leg in recent],
        }


def alert_id_of(record: dict[str, Any]) -> str:
    """From the transaction alone, so that it is the same from a file or a topic."""
    identity = [record["id"], record["src"], record["dst"], record["ts"]]
    identity += ["failed"] if record.get("failed") else []  # its retry may share all the rest
    return xxh3_128_hexdigest(repr(identity).encode())[:24]


def explain(grounds: Grounds, detectors: Mapping[str, BaseDetector]) -> Explanation:
    """The detectors' own reasons, and the facts behind the features that counted."""
    subject, details = grounds.subject, grounds.details
    own = (name for name, each in detectors.items() if not each.reads)  # the rest only echo them
    least = _LEAST_PART * sum(max(details.drivers[name], 0) for name in own)
    parts = (grounds.causes @ _SPEAKS_FOR).tolist()
    reasons = [*_own_reasons(grounds, detectors, least)]
    for part, fact in sorted(zip(parts, _FACTS, strict=True), key=lambda pair: -pair[0]):
        if part > least and (reason := fact.tell(subject)):
            reasons.append((part, reason))
    chosen = _without_repeats([reason for _, reason in sorted(reasons, key=lambda pair: -pair[0])])
    if not any(reason.suspects for reason in chosen):
        chosen = [*chosen[: MOST_REASONS - 1], _overview(grounds)]
    patterns = [each for each in chosen if each.code in grounds.legs and each.evidence]
    return Explanation(details, subject, chosen, assess(subject, patterns))


def _own_reasons(
    grounds: Grounds, detectors: Mapping[str, BaseDetector], least: float
) -> Iterator[tuple[float, Reason]]:
    """Each with its part in the score. The patterns share theirs by their evidence, together with
    that of whatever read them."""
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
                yield part, reason


def _without_repeats(reasons: list[Reason]) -> list[Reason]:
    """Leaves out a reason whose transactions a stronger one has mostly shown, or has no room."""
    chosen: list[Reason] = []
    shown: set[int] = set()
    for reason in reasons:
        legs = {leg.position for leg in reason.evidence}
        repeats = len(legs & shown) > len(legs) / 2 or any(reason.text == r.text for r in chosen)
        if not repeats and len(legs | shown) < MOST_EVIDENCE:
            chosen.append(reason)
            shown |= legs
    return chosen[:MOST_REASONS]


def _overview(grounds: Grounds) -> Reason:
    subject, details, causes = grounds.subject, grounds.details, grounds.causes.tolist()
    driver = max(details.drivers, key=details.drivers.__getitem__)
    sender, receiver = details.odds.get(driver) or (
        sum(part for (who, _), part in zip(CAUSES, causes, strict=True) if who == party)
        for party in ("sender", "receiver")
    )
    role = int(receiver > sender)
    return overview(subject, role, f"No single figure stands out for {subject.leg.party(role)}")
