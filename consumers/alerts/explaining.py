"""An alert's content: its reasons, the scheme that they point to, and its money."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from xxhash import xxh3_128_hexdigest

from eddywatch.consumers.alerts.grounds import Grounds
from eddywatch.consumers.alerts.main_payee import with_main_payee
from eddywatch.consumers.alerts.reasons import MOST_EVIDENCE, Sort, reasons_for
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.assessment import MOST_ACCOUNTS, Assessment, assess
from eddywatch.models.explain.evidence import Account, Leg, Reason, in_time_order
from eddywatch.models.explain.funds import Funds, amount_at_risk, funds_of
from eddywatch.models.explain.history import Subject
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.times import format_instant
from eddywatch.stream.typologies.roles import Role

SCHEMA = 1
MOST_RECENT = 10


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
        """The scheme's accounts, most suspicious first."""
        return dict([*self.assessment.roles.items()][:MOST_ACCOUNTS])

    @cached_property
    def amount_at_risk(self) -> float:
        """In the `unit` of its `leg`."""
        return amount_at_risk(self.leg, self.assessment.legs)

    @cached_property
    def funds(self) -> Funds | None:
        return funds_of(self.subject, self.assessment.legs)

    def with_reason(self, reason: Reason) -> Self:
        """With one more reason, such as `cash_out`. The assessment stays as it is."""
        return replace(self, reasons=[*self.reasons, reason])

    @property
    def row(self) -> int:
        return self.details.row

    @cached_property
    def alert_id(self) -> str:
        return alert_id_of(self.leg.record)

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
        alert = {
            "schema": SCHEMA,
            "alert_id": self.alert_id,
            "case_id": case_id,
            "model": model_id,
            "stage": stage,
            "window": {"start": format_instant(window_us[0]), "end": format_instant(window_us[1])},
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
            "recent": recent,
        }
        return with_main_payee(alert, self.funds.moves if self.funds else [])


def alert_id_of(record: dict[str, Any]) -> str:
    """From the transaction alone, so that it is the same from a file or a topic."""
    identity = [record["id"], record["src"], record["dst"], record["ts"]]
    identity += ["failed"] if record.get("failed") else []  # its retry may share all the rest
    return xxh3_128_hexdigest(repr(identity).encode())[:24]


def explain(grounds: Grounds, detectors: Mapping[str, BaseDetector]) -> Explanation:
    """A flow that turns out to be no part of the scheme is told only if it drove the score."""
    chosen = reasons_for(grounds, detectors)
    patterns, flows = (
        [each.reason for each in chosen if each.sort == sort] for sort in (Sort.PATTERN, Sort.FLOW)
    )
    assessment = assess(grounds.subject, patterns, flows, grounds.kinds)
    strays = [each for each in flows if not {*each.evidence} <= {*assessment.legs}]
    reasons = [chosen[0].reason, *(each.reason for each in chosen[1:] if each.reason not in strays)]
    return Explanation(grounds.details, grounds.subject, reasons, assessment)
