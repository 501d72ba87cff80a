"""Which transactions alert, as they arrive and when their window closes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.budget import Budget, whole_alerts
from eddywatch.consumers.alerts.candidates import (
    ALERTED,
    HELD_BACK,
    ArrivalCandidates,
    Candidates,
    WindowCandidates,
)
from eddywatch.consumers.alerts.cases import ALERTS_PER_CASE, Cases
from eddywatch.consumers.alerts.choosing import Chooser
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.alerts.flood import FloodLimit
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.swaps import NEAR_MISS_ODDS, Swaps
from eddywatch.consumers.alerts.threshold import Threshold
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.model import Model
from eddywatch.stream.state import State

Alerted: TypeAlias = Mapping[int, str]
"""A recorded decision: the payment keys that alerted, each with its stage."""


@dataclass(frozen=True)
class Decision:
    """One window's alerts, and the counts of those that were held back, as in `Result`."""

    alerts: list[dict[str, Any]]
    withheld: int
    suppressed: int


class Policy:
    """The alert policy, with one budget and one set of cases for both passes.

    A transaction alerts if its strength is at least `ScoreFusion.least_strength`, none of its
    accounts is on the allow-list, and the `Chooser` finds room in the budget and its case. With
    --alert-threshold, only its score, the allow-list and the `FloodLimit` decide. One that does not
    alert on arrival has a second chance when its window closes.
    """

    def __init__(self, settings: EngineSettings, window_us: int) -> None:
        self.allowed = AllowList()
        self.feedback = Feedback(settings.seed)
        self.threshold = Threshold(settings.alert_threshold)
        self.budget = Budget(settings, window_us)
        self.issued = IssuedAlerts()
        self.cases = Cases()
        self._chooser, self._flood = Chooser(self.budget, self.cases), FloodLimit(window_us)
        self._swaps = Swaps(self.feedback, self.cases, is_on=settings.graphucb_swaps)
        self._window_us = window_us

    def prepare(self, candidates: WindowCandidates) -> None:
        """Explains those that `decide_window` is likely to ask about, so that it will be quick.

        It changes no decision, and so may run beside `decide_arrivals`.
        """
        wanted = self._has_evidence(candidates) & ~self._allows(candidates)
        if self._has_budget(candidates):
            balance = self.budget.at_close(candidates.index, len(candidates.batch))
            rows = self._chooser.eligible_of_window(candidates, wanted)
            candidates.explain_all(rows[: ALERTS_PER_CASE * whole_alerts(balance)])
        else:
            candidates.explain_all(self._flood.of_window(candidates, wanted))

    def decide_arrivals(
        self, candidates: ArrivalCandidates, alerted: Alerted | None
    ) -> tuple[list[dict[str, Any]], NDArray[np.float32] | None]:
        """Takes them one after another. With `alerted` it repeats a decision: those alert, and no
        others.

        Returns:
            The alerts, and each row's `OUTCOME` if any has one.
        """
        batch, has_budget = candidates.batch, self._has_budget(candidates)
        evident, forced = self._has_evidence(candidates), {*candidates.rows_of(alerted or {})}
        if not (forced or evident.any()):
            return [], None
        select = self._chooser.eligible_arrivals if has_budget else self._flood.take_arrivals
        eligible = {*select(candidates, evident & ~self._allows(candidates))}
        rows = sorted(eligible | forced)
        times_us = batch.log.edges["ts_us"][batch.positions[rows]].tolist()
        alerts, outcomes = [], (evident * HELD_BACK).astype(np.float32)
        for row, ts_us in zip(rows, times_us, strict=True):
            balance = self.budget.balance(int(batch.numbers[row]), ts_us)
            is_taken = row in eligible and (not has_budget or self._takes(candidates, row, balance))
            if row in forced or (is_taken and alerted is None and self._is_new(candidates, row)):
                self.budget.spend(balance)
                self._issue(candidates, [each := candidates.explain(row)])
                alerts.append(self._alert(candidates, each, candidates.file(each, self.cases)))
                outcomes[row] = ALERTED
        return alerts, outcomes

    def decide_window(self, candidates: WindowCandidates, alerted: Alerted | None) -> Decision:
        """`alerted` is as in `decide_arrivals`."""
        balance = self.budget.settle(candidates.index, len(candidates.batch))
        self.cases.expire(candidates.index)
        self._chooser.usual.learn(candidates.amounts)
        self._flood.refill()
        evident, allowed = self._has_evidence(candidates), self._allows(candidates)
        if has_budget := self._has_budget(candidates):
            evident |= self._chooser.escalations(candidates)
            chosen = self._chooser.of_window(candidates, evident & ~allowed, balance)
            near = candidates.strength >= self._chooser.least_strength(candidates, NEAR_MISS_ODDS)
            chosen = self._swaps.apply(candidates, chosen, near & ~allowed)
        else:
            chosen = candidates.explain_all(self._flood.of_window(candidates, evident & ~allowed))
        chosen = [each for each in chosen if self._is_new(candidates, each.row)]
        if alerted is not None:
            chosen = candidates.explain_all(candidates.rows_of(alerted))

        filed = self._file_best_first(candidates, chosen, is_limited=has_budget and alerted is None)
        chosen = sorted((each for each in chosen if each.row in filed), key=lambda each: each.row)
        self._issue(candidates, chosen)
        alerts = [self._alert(candidates, each, filed[each.row]) for each in chosen]
        self.budget.spend_settled(len(alerts))
        self.budget.strengths = self.budget.strengths.learned(candidates.scored.scores.histogram)
        has_alerted = candidates.has_alerted.copy()
        has_alerted[[each.row for each in chosen]] = True
        self.feedback.add_contexts(candidates, np.flatnonzero(has_alerted).tolist())
        held_back = (evident | candidates.was_evident) & ~has_alerted
        return Decision(alerts, int((held_back & ~allowed).sum()), int((held_back & allowed).sum()))

    def change_model(self, old: Model, new: Model, strengths: StreamingECDF) -> StreamingECDF:
        """Takes the new model's past strengths, and gives the old one's. All else carries over."""
        self.feedback.change_model(old, new)
        before, self.budget.strengths = self.budget.strengths, strengths
        return before

    def state(self) -> State:
        return {
            "allowed": self.allowed.model_dump(mode="json"),
            "feedback": self.feedback.state(),
            "budget": self.budget.state(),
            "issued": self.issued.state(),
            "cases": self.cases.state(),
            "chooser": self._chooser.state(),
            "swaps": self._swaps.state(),
            "flood": self._flood.state(),
            "threshold": self.threshold.state(),
        }

    def restore(self, state: State) -> None:
        self.allowed = AllowList.model_validate(state["allowed"])
        self.feedback.restore(state["feedback"])
        self.budget.restore(state["budget"])
        self.issued.restore(state["issued"])
        self.cases.restore(state["cases"])
        self._chooser.restore(state["chooser"])
        self._swaps.restore(state["swaps"])
        self._flood.restore(state["flood"])
        self.threshold.restore(state["threshold"])

    def _has_budget(self, candidates: Candidates) -> bool:
        return self.threshold.under(candidates.model) is None

    def _takes(self, candidates: ArrivalCandidates, row: int, balance: float) -> bool:
        if self._swaps.defers(candidates, row):
            return False
        self._swaps.earn(is_taken := self._chooser.takes_arrival(candidates, row, balance))
        return is_taken

    def _has_evidence(self, candidates: Candidates) -> NDArray[np.bool_]:
        """[rows]: whether each scores high enough to alert."""
        if (threshold := self.threshold.under(candidates.model)) is None:
            return candidates.strength >= self._chooser.least_strength(candidates)
        return -np.expm1(-candidates.strength) >= threshold

    def _allows(self, candidates: Candidates) -> NDArray[np.bool_]:
        ts_us = candidates.batch.transactions["ts_us"]
        return np.logical_or(*self.allowed.covers(candidates.ends, ts_us))

    def _is_new(self, candidates: Candidates, row: int) -> bool:
        each = candidates.explain(row)
        return not self.issued.may_have(each.alert_id, each.leg.ts_us)

    def _issue(self, candidates: Candidates, chosen: list[Explanation]) -> None:
        self.issued.add((each.alert_id, each.leg.ts_us) for each in chosen)
        self.feedback.remember(candidates, chosen)

    def _file_best_first(
        self, candidates: WindowCandidates, chosen: list[Explanation], *, is_limited: bool
    ) -> dict[int, str]:
        """Gives each one's case by its row. Each alert adds accounts to its case, so a later one
        may land in another than the chooser foresaw. If that is full, it is left out."""
        priority, filed = self._chooser.usual.priority(candidates.strength, candidates.amounts), {}
        for each in sorted(chosen, key=lambda each: (-priority[each.row], each.row)):
            case = self.cases.find(each.anchors)
            if not is_limited or candidates.has_room(each.row, case, self.cases):
                filed[each.row] = candidates.file(each, self.cases)
        return filed

    def _alert(self, candidates: Candidates, each: Explanation, case_id: str) -> dict[str, Any]:
        start_us = candidates.index * self._window_us
        window_us = start_us, start_us + self._window_us
        paid = candidates.batch.transactions.take(np.array([each.row]))
        warm_up = bool(candidates.model.was_trained_on(paid)[0])
        return each.alert(case_id, candidates.model.id, candidates.stage, window_us, warm_up)
