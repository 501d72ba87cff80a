"""From a transaction that has been chosen to its alert."""

from itertools import chain
from typing import Any

from eddywatch.consumers.alerts.candidates import ArrivalCandidates, Candidates, Stage
from eddywatch.consumers.alerts.cases import Cases
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.rule_reasons import RuleExplanation


class Issuer:
    """The writer of alerts. It notes each, so that it can get a verdict and is never repeated."""

    def __init__(
        self, issued: IssuedAlerts, feedback: Feedback, cases: Cases, window_us: int
    ) -> None:
        self._issued, self._feedback, self._cases = issued, feedback, cases
        self._window_us = window_us

    def is_new(self, each: Explanation) -> bool:
        return not self._issued.may_have(each.alert_id, each.leg.ts_us)

    def by_model(self, candidates: Candidates, each: Explanation, case_id: str) -> dict[str, Any]:
        """For one that has been filed in this case."""
        self._feedback.remember(each, candidates.strongest_pattern(each.row))
        return self._issue(each, case_id, candidates.stage, candidates.index, candidates)

    def by_rule(
        self, index: int, candidates: ArrivalCandidates | None, found: RuleExplanation
    ) -> dict[str, Any]:
        """For an arrival in this window. It joins a case, and leaves that case's room as it is."""
        self._feedback.remember(each := found.explanation, None)
        case_id = next(filter(None, map(self._cases.find, found.ties)), each.new_case_id)
        self._cases.admit(case_id, [*chain(*found.ties)], index)
        return self._issue(each, case_id, "arrival", index, candidates)

    def _issue(
        self, each: Explanation, case_id: str, stage: Stage, index: int, scores: Candidates | None
    ) -> dict[str, Any]:
        self._issued.add([(each.alert_id, each.leg.ts_us)])
        window_us = index * self._window_us, (index + 1) * self._window_us
        warm_up = bool(scores and scores.was_trained_on[each.row])
        return each.alert(case_id, scores.model.id if scores else None, stage, window_us, warm_up)
