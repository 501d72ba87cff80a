"""From a transaction that has been chosen to its alert."""

from itertools import chain
from typing import Any

from eddywatch.consumers.alerts.candidates import (
    ArrivalCandidates,
    Candidates,
    Stage,
    WindowCandidates,
)
from eddywatch.consumers.alerts.cases import Cases, Span
from eddywatch.consumers.alerts.cash_outs import CashOuts, as_cash_out
from eddywatch.consumers.alerts.closed_rings import with_closed_ring
from eddywatch.consumers.alerts.deferred import Deferred
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.rule_reasons import RuleExplanation
from eddywatch.consumers.alerts.ties import new_case_id
from eddywatch.stream.edges import SENDER


class Issuer:
    """The writer of alerts. It notes each, so that it can get a verdict and is never repeated."""

    def __init__(
        self,
        issued: IssuedAlerts,
        feedback: Feedback,
        cases: Cases,
        cash_outs: CashOuts,
        window_us: int,
    ) -> None:
        self._issued, self._feedback, self._cases = issued, feedback, cases
        self._cash_outs, self._window_us = cash_outs, window_us

    def is_new(self, each: Explanation) -> bool:
        return not self._issued.may_have(each.alert_id, each.leg.ts_us)

    def by_model(
        self, candidates: Candidates, each: Explanation, case_id: str, has_evidence: bool
    ) -> dict[str, Any]:
        """For one that has been filed in this case. Its money is followed from now on, and any
        cash-outs among the candidates join their `cash_outs`."""
        if receipt := candidates.cash_outs.get(each.row):
            each = as_cash_out(each, receipt, has_evidence=has_evidence)
        batch, senders = candidates.batch, candidates.ends[SENDER]
        candidates.cash_outs |= self._cash_outs.follow(each, case_id, batch, senders)
        self._feedback.remember(each, candidates.strongest_pattern(each.row))
        self._issued.add([(each.alert_id, each.leg.ts_us)])
        return self.draft(candidates, each, case_id)

    def by_rule(
        self, index: int, candidates: ArrivalCandidates | None, found: RuleExplanation
    ) -> dict[str, Any]:
        """For an arrival in this window. It joins a case, and leaves that case's room as it is."""
        self._feedback.remember(each := found.explanation, None)
        self._issued.add([(each.alert_id, each.leg.ts_us)])
        cases = (self._cases.find(ties, index) for ties in found.ties)
        case_id = next(filter(None, cases), new_case_id(each))
        self._cases.admit(case_id, [*chain(*found.ties)], index)
        return self._write(each, case_id, "arrival", index, candidates)

    def draft(self, candidates: Candidates, each: Explanation, case_id: str) -> dict[str, Any]:
        """The alert, with no note of it."""
        if isinstance(candidates, WindowCandidates):
            each = with_closed_ring(each, candidates)
        return self._write(each, case_id, candidates.stage, candidates.index, candidates)

    def release(self, each: Deferred, index: int) -> dict[str, Any]:
        """For one that has waited until this window."""
        self._cases.file(each.case_id, each.ties, Span(index, index), each.amount)
        self._feedback.release(each.alert["alert_id"])
        self._issued.add([(each.alert["alert_id"], each.ts_us)])
        return each.released(*((at + 1) * self._window_us for at in (each.index, index)))

    def _write(
        self, each: Explanation, case_id: str, stage: Stage, index: int, scores: Candidates | None
    ) -> dict[str, Any]:
        window_us = index * self._window_us, (index + 1) * self._window_us
        warm_up = bool(scores and scores.was_trained_on[each.row])
        return each.alert(case_id, scores.model.id if scores else None, stage, window_us, warm_up)
