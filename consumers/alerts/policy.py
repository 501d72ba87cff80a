"""Which transactions alert, as they arrive and when their window closes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.budget import Budget, whole_alerts
from eddywatch.consumers.alerts.candidates import (
    ALERTED,
    HELD_BACK,
    OUTCOME,
    OVER_LIMIT,
    SUPPRESSED,
    ArrivalCandidates,
    Candidates,
    WindowCandidates,
    rows_named,
)
from eddywatch.consumers.alerts.cases import ALERTS_PER_CASE, Cases
from eddywatch.consumers.alerts.causes import Cause
from eddywatch.consumers.alerts.choosing import Chooser
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.alerts.flood import FloodLimit
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.issuing import Issuer
from eddywatch.consumers.alerts.rule_reasons import RuleExplanation, explain_matches
from eddywatch.consumers.alerts.screening import RuleCount, Screener, Screening
from eddywatch.consumers.alerts.swaps import NEAR_MISS_ODDS, Swaps
from eddywatch.consumers.alerts.threshold import Threshold
from eddywatch.consumers.alerts.withheld import HeldBack
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.model import Model
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch

Alerted: TypeAlias = Mapping[int, str]
"""A recorded decision: the payment keys that alerted, each with its stage."""


@dataclass(frozen=True)
class Decision:
    """One window's alerts, and what did not alert, as in `Result`."""

    alerts: list[dict[str, Any]]
    held_back: HeldBack
    suppressed: int


@dataclass(frozen=True)
class ArrivalDecision:
    """What came of one batch of arrivals. But for the `notes`, these are as in `Arrivals`."""

    alerts: list[dict[str, Any]] = field(default_factory=list)
    notes: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """[rows] by name, to keep among the batch's `scores` for the window pass."""

    rules: dict[str, RuleCount] = field(default_factory=dict)
    alerted_early: list[dict[str, Any]] = field(default_factory=list)


class Policy:
    """The alert policy, with one budget and one set of cases for both passes.

    A transaction alerts if its strength is at least `ScoreFusion.least_strength`, none of its
    accounts is on the allow-list, and the `Chooser` finds room in the budget and its case. With
    --alert-threshold, only its score, the allow-list and the `FloodLimit` decide. One that does not
    alert on arrival has a second chance when its window closes.

    One that the `Screener` chooses alerts on arrival whatever those say, and uses none of them up.
    """

    def __init__(self, settings: EngineSettings, window_us: int) -> None:
        self.allowed, self.screener = AllowList(), Screener(window_us)
        self.feedback = Feedback(settings.seed)
        self.threshold = Threshold(settings.alert_threshold)
        self.budget = Budget(settings, window_us)
        self.issued = IssuedAlerts()
        self.cases = Cases()
        self._chooser, self._flood = Chooser(self.budget, self.cases), FloodLimit(window_us)
        self._swaps = Swaps(self.feedback, self.cases, is_on=settings.graphucb_swaps)
        self._issuer = Issuer(self.issued, self.feedback, self.cases, window_us)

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
        self,
        index: int,
        batch: Batch,
        candidates: ArrivalCandidates | None,
        alerted: Alerted | None,
    ) -> ArrivalDecision:
        """Takes them one after another.

        Args:
            index: That of their window.
            batch: The arrivals.
            candidates: Their scores, unless no model has scored them.
            alerted: Repeats a decision: those alert, and no others.
        """
        return self._decide(batch, self.screener.screen(index, batch), candidates, alerted)

    def decide_early(self, index: int, batch: Batch, alerted: Alerted | None) -> ArrivalDecision:
        """By the rules alone, for arrivals that will come again once there is a model."""
        return self._decide(batch, self.screener.screen_early(index, batch), None, alerted)

    def decide_window(self, candidates: WindowCandidates, alerted: Alerted | None) -> Decision:
        """`alerted` is as in `decide_arrivals`."""
        balance = self.budget.settle(candidates.index, len(candidates.batch))
        self.cases.expire(candidates.index)
        self.screener.expire(candidates.index)
        self._chooser.usual.learn(candidates.amounts)
        self._flood.refill()
        evident, allowed = self._has_evidence(candidates), self._allows(candidates)
        causes = np.zeros(len(candidates.batch), np.int8)
        if has_budget := self._has_budget(candidates):
            evident |= self._chooser.escalations(candidates)
            chosen = self._chooser.of_window(candidates, evident & ~allowed, balance)
            near = candidates.strength >= self._chooser.least_strength(candidates, NEAR_MISS_ODDS)
            causes[[each.row for each in chosen]] = Cause.VERDICTS
            chosen = self._swaps.apply(candidates, chosen, near & ~allowed)
        else:
            chosen = candidates.explain_all(self._flood.of_window(candidates, evident & ~allowed))
        causes[[each.row for each in chosen]] = 0
        causes[[each.row for each in chosen if not self._issuer.is_new(each)]] = Cause.REPEAT
        chosen = [each for each in chosen if not causes[each.row]]
        if alerted is not None:
            chosen = candidates.explain_all(rows_named(candidates.batch, alerted, "window"))

        filed = self._file_best_first(candidates, chosen, is_limited=has_budget and alerted is None)
        chosen = sorted((each for each in chosen if each.row in filed), key=lambda each: each.row)
        alerts = [self._issuer.by_model(candidates, each, filed[each.row]) for each in chosen]
        self.budget.spend_settled(len(alerts))
        has_alerted = candidates.has_alerted.copy()
        has_alerted[[each.row for each in chosen]] = True
        self.feedback.add_contexts(candidates, np.flatnonzero(has_alerted).tolist())
        missed, by_rule = evident | candidates.was_evident, candidates.over_limit
        is_withheld = (missed & ~allowed | by_rule) & ~has_alerted
        held_back = self._held_back(candidates, is_withheld, evident, causes)
        self.budget.strengths = self.budget.strengths.learned(candidates.scored.scores.histogram)
        return Decision(alerts, held_back, int((missed & ~(has_alerted | is_withheld)).sum()))

    def change_model(self, old: Model, new: Model, strengths: StreamingECDF) -> StreamingECDF:
        """Takes the new model's past strengths, and gives the old one's. All else carries over."""
        self.feedback.change_model(old, new)
        before, self.budget.strengths = self.budget.strengths, strengths
        return before

    def erase(self, keys: list[int], waiting: int) -> None:
        """Forgets these accounts, of whose transactions so many will now be in no window."""
        self.budget.skip(waiting)
        self.feedback.erase({*keys})
        for key in keys:
            self.cases.remove(key)

    def state(self) -> State:
        return {
            "allowed": self.allowed.saved,
            "screener": self.screener.state(),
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
        self.screener.restore(state["screener"])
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

    def _held_back(
        self,
        candidates: WindowCandidates,
        is_withheld: NDArray[np.bool_],
        evident: NDArray[np.bool_],
        known: NDArray[np.int8],
    ) -> HeldBack:
        rows, causes = np.flatnonzero(is_withheld), np.zeros_like(known)
        senders, receivers = map(self.cases.of_each, candidates.ends[:, rows].tolist())
        case_ids = [one or other for one, other in zip(senders, receivers, strict=True)]
        has_budget = self._has_budget(candidates)
        causes[rows] = (
            self._chooser.causes(candidates, rows, case_ids) if has_budget else Cause.FLOOD
        )
        causes[~candidates.is_open] = Cause.CAPACITY
        causes[~evident] = Cause.RESCORED
        causes[candidates.over_limit] = Cause.RULE_LIMIT
        return HeldBack.of(candidates, np.where(known, known, causes) * is_withheld, case_ids)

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
        allowed = self.allowed.covers(candidates.batch.transactions)
        if isinstance(candidates, WindowCandidates):
            allowed |= candidates.suppressed
        return allowed

    def _decide(
        self,
        batch: Batch,
        screening: Screening | None,
        candidates: ArrivalCandidates | None,
        alerted: Alerted | None,
    ) -> ArrivalDecision:
        """`decide_arrivals`, given what the rules make of them."""
        none, recorded = np.zeros(len(batch), bool), _recorded_rows(batch, screening, alerted)
        evident = self._has_evidence(candidates) if candidates else none
        if not (screening or recorded or evident.any()):
            return ArrivalDecision()
        wanted = evident & ~self._allows(candidates) if candidates else none
        by_rule = {}
        if screening:
            wanted = wanted & ~screening.suppressed
            by_rule = self._by_rule(screening, candidates, wanted, recorded)
            wanted &= ~(screening.chosen | screening.has_alerted)
        eligible = self._eligible(candidates, wanted) if candidates else set()
        alerts = {}
        for row in sorted({*eligible, *by_rule, *(recorded or ())}):
            if screening and row in by_rule:
                alerts[row] = self._issuer.by_rule(screening.index, candidates, by_rule[row])
            elif candidates:
                did_alert = None if recorded is None else row in recorded
                if alert := self._raise_by_model(candidates, row, row in eligible, did_alert):
                    alerts[row] = alert
        return _arrival_decision(alerts, evident, screening, [*by_rule])

    def _by_rule(
        self,
        screening: Screening,
        candidates: ArrivalCandidates | None,
        evident: NDArray[np.bool_],
        recorded: set[int] | None,
    ) -> dict[int, RuleExplanation]:
        """Those that the rules alert on, by row. `recorded` has the rows of a repeated decision."""
        rows = np.flatnonzero(screening.chosen).tolist()
        if recorded is not None:
            return explain_matches(screening, sorted(recorded & {*rows}), candidates, evident)
        explained = explain_matches(screening, rows, candidates, evident)
        return {
            row: each for row, each in explained.items() if self._issuer.is_new(each.explanation)
        }

    def _eligible(self, candidates: ArrivalCandidates, wanted: NDArray[np.bool_]) -> set[int]:
        if self._has_budget(candidates):
            return {*self._chooser.eligible_arrivals(candidates, wanted)}
        return {*self._flood.take_arrivals(candidates, wanted)}

    def _raise_by_model(
        self, candidates: ArrivalCandidates, row: int, is_eligible: bool, recorded: bool | None
    ) -> dict[str, Any] | None:
        """Its alert, if it gets one. `recorded` is whether it did in a repeated decision."""
        batch, has_budget = candidates.batch, self._has_budget(candidates)
        ts_us = int(batch.log.edges["ts_us"][batch.numbers[row] - batch.log.first])
        balance = self.budget.balance(int(batch.numbers[row]), ts_us)
        is_taken = is_eligible and (not has_budget or self._takes(candidates, row, balance))
        if recorded is None:
            recorded = is_taken and self._issuer.is_new(candidates.explain(row))
        if not recorded:
            return None
        self.budget.spend(balance)
        each = candidates.explain(row)
        return self._issuer.by_model(candidates, each, candidates.file(each, self.cases))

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


def _recorded_rows(
    batch: Batch, screening: Screening | None, alerted: Alerted | None
) -> set[int] | None:
    """Those that a repeated decision has yet to alert on. None if the decision is a new one."""
    if alerted is None:
        return None
    rows = rows_named(batch, alerted, "arrival")
    return {row for row in rows if not (screening and screening.has_alerted[row])}


def _arrival_decision(
    alerts: dict[int, dict[str, Any]],
    evident: NDArray[np.bool_],
    screening: Screening | None,
    by_rule: list[int],
) -> ArrivalDecision:
    """From the alerts by their rows, and those of the rows that the rules raised."""
    outcomes = (evident * HELD_BACK).astype(np.float32)
    outcomes[[*alerts]] = ALERTED
    if not screening:
        return ArrivalDecision([*alerts.values()], {OUTCOME: outcomes})
    outcomes[early := screening.has_alerted] = ALERTED
    notes = {OUTCOME: outcomes, SUPPRESSED: screening.suppressed, OVER_LIMIT: screening.over_limit}
    return ArrivalDecision(
        [*alerts.values()],
        {name: each.astype(np.float32) for name, each in notes.items() if each.any()},
        screening.counts(by_rule),
        screening.batch.transactions.take(early).records() if early.any() else [],
    )
