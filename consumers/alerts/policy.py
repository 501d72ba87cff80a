"""Which of a window's transactions alert."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.budget import Budget
from eddywatch.consumers.alerts.candidates import Candidates
from eddywatch.consumers.alerts.cases import MOST_ACCOUNTS, Cases
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.threshold import Threshold
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.ensemble.fusion import ScoreFusion
from eddywatch.models.explain.evidence import Reason
from eddywatch.models.model import Model
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.stream.state import State

ALERTS_PER_CASE = 3
"""In one window, under a budget."""

FOLLOW_UP_ODDS = 20
"""A further alert on an open case needs evidence this many times stronger than the first does."""

BANDIT_SHARE = 0.2
"""Once there are verdicts, GraphUCB may swap this share of the alerts for picks of its own."""

NEAR_MISS_ODDS = 0.05
"""It picks among transactions with at least this much of the evidence that an alert needs."""


@dataclass(frozen=True)
class Decision:
    """One window's alerts, and the counts of those that were held back, as in `Result`."""

    alerts: list[dict[str, Any]] = field(default_factory=list)
    withheld: int = 0
    suppressed: int = 0


class Policy:
    """The alert policy: from one window's scores to its alerts.

    A transaction alerts if its strength is at least `ScoreFusion.least_strength`, none of its
    accounts is on the allow-list, and the budget and its case have room. With --alert-threshold,
    only its score and the allow-list decide.
    """

    def __init__(self, settings: EngineSettings, window_us: int) -> None:
        self.allowed = AllowList()
        self.feedback = Feedback(settings.seed)
        self.threshold = Threshold(settings.alert_threshold)
        self.budget = Budget(settings, window_us)
        self.issued = IssuedAlerts()
        self._cases = Cases()
        self._swaps = 0.0  # what GraphUCB has left of its share

    def decide(
        self, scored: ScoredWindow, alerted: Collection[int] | None, *, warm_up: bool
    ) -> Decision:
        """With `alerted` it repeats a decision: those payment keys alert, and no others."""
        self.budget.earn(scored.snapshot.arrived, scored.snapshot.elapsed)
        self._cases.expire(scored.snapshot.index)
        odds = NEAR_MISS_ODDS if self.feedback.ready else 1
        threshold = self.threshold.under(scored.model)
        least = threshold or -math.expm1(-0.999 * self._least(scored.fusion, odds))
        decision = Decision()
        if listed := scored.shortlist(least, list(alerted or ())):
            decision = self._decide(Candidates(scored, listed), alerted, warm_up)
        self.budget.spend(len(decision.alerts), scored.strengths)
        return decision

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
            "cases": self._cases.state(),
            "swaps": self._swaps,
            "threshold": self.threshold.state(),
        }

    def restore(self, state: State) -> None:
        self.allowed, self._swaps = AllowList.model_validate(state["allowed"]), state["swaps"]
        self.feedback.restore(state["feedback"])
        self.budget.restore(state["budget"])
        self.issued.restore(state["issued"])
        self._cases.restore(state["cases"])
        self.threshold.restore(state["threshold"])

    def _least(self, fusion: ScoreFusion, odds: float = 1) -> float:
        return fusion.least_strength(self.budget.share, odds)

    def _decide(
        self, candidates: Candidates, alerted: Collection[int] | None, warm_up: bool
    ) -> Decision:
        model, fusion = candidates.scored.model, candidates.scored.fusion
        allowed = self.allowed.covers(candidates.edges.ends, candidates.edges.ts_us).any(0)
        if (threshold := self.threshold.under(model)) is None:
            evident = candidates.strength >= self._least(fusion)
            chosen = self._within_budget(fusion, candidates, evident & ~allowed)
            chosen = self._with_bandit_picks(fusion, candidates, chosen, ~allowed)
        else:
            evident = -(-candidates.strength).expm1() >= threshold
            chosen = list(map(candidates.explain, candidates.strongest_first(evident & ~allowed)))
        chosen = [
            each for each in chosen if not self.issued.may_have(each.alert_id, each.leg.ts_us)
        ]
        if alerted is not None:
            chosen = list(map(candidates.explain, candidates.rows_of(alerted)))

        chosen.sort(key=lambda each: each.row)
        self.issued.add((each.alert_id, each.leg.ts_us) for each in chosen)
        self.feedback.remember(candidates, chosen)
        alerts = [each.alert(self._file(each), model.id, warm_up) for each in chosen]
        evident[[each.row for each in chosen]] = False
        return Decision(alerts, int((evident & ~allowed).sum()), int((evident & allowed).sum()))

    def _within_budget(
        self, fusion: ScoreFusion, candidates: Candidates, evident: Tensor
    ) -> list[Explanation]:
        """Each new case's strongest transaction first. Further alerts on a case may then have half
        of what is left, so that one large case never uses up the budget."""
        left, stronger = self.budget.left, self._least(fusion, FOLLOW_UP_ODDS)
        opening: list[Explanation] = []
        following: list[Explanation] = []
        counts = _CaseCounts(self._cases)
        rows = candidates.strongest_first(evident & self.budget.worth_it(candidates.strength))
        covered: set[int] = set()  # the accounts behind cases that have candidates enough
        most = 5 * left + 100  # explaining is costly
        for row, ends in zip(rows, candidates.edges.ends[:, rows].T.tolist(), strict=True):
            if not covered.isdisjoint(ends):
                continue
            if len(opening) >= left or counts.total >= most or len(covered) >= most + MOST_ACCOUNTS:
                break
            is_open, count = counts.add(each := candidates.explain(row))
            if count >= ALERTS_PER_CASE:
                covered.add(each.chief_party.key)
            if not is_open:
                opening.append(each)
            elif count <= ALERTS_PER_CASE and candidates.strength[row] >= stronger:
                following.append(each)
        return opening + following[: (left - len(opening)) // 2]

    def _with_bandit_picks(
        self,
        fusion: ScoreFusion,
        candidates: Candidates,
        chosen: list[Explanation],
        permitted: Tensor,
    ) -> list[Explanation]:
        """The alerts that GraphUCB rates lowest give way to the near misses it rates highest."""
        if not (self.feedback.ready and chosen):
            return chosen
        self._swaps = min(self._swaps, 5) + BANDIT_SHARE * len(chosen)
        rows = [each.row for each in chosen]
        near = permitted & (candidates.strength >= self._least(fusion, NEAR_MISS_ODDS))
        near[rows] = False
        pool = candidates.strongest_first(near)[: 10 * len(rows) + 20]
        promise = dict(
            zip(rows + pool, self.feedback.promise(candidates, rows + pool), strict=True)
        )
        kept = sorted(chosen, key=lambda each: -promise[each.row])
        picks, counts = [], _CaseCounts(self._cases)
        for each in kept:
            counts.add(each)
        verdicts = f"{self.feedback.verdicts:,} verdicts"
        why = f"GraphUCB picked this for review, going by {verdicts} so far"
        for row in sorted(pool, key=lambda row: -promise[row]):
            if self._swaps < 1 or not kept or promise[row] < promise[kept[-1].row] + 0.2:
                break
            if counts.add(each := candidates.explain(row))[1] <= ALERTS_PER_CASE:
                picks.append(replace(each, reasons=[*each.reasons, Reason("verdicts", why, [])]))
                kept.pop()
                self._swaps -= 1
        return kept + picks

    def _file(self, alert: Explanation) -> str:
        case_id = self._cases.find(alert.anchors) or alert.new_case_id
        self._cases.file(case_id, alert.anchors, alert.leg.sender.subgraph.index)
        return case_id


class _CaseCounts:
    """The counts of a window's candidates, by the case that each would be in. It files none."""

    def __init__(self, open_cases: Cases) -> None:
        self._open, self._tentative, self._counts = open_cases, Cases(), Counter[str]()
        self.total = 0
        """The candidates that are within their case's limit."""

    def add(self, candidate: Explanation) -> tuple[bool, int]:
        """Whether its case exists already, and how many candidates that now has."""
        known = self._open.find(candidate.anchors) or self._tentative.find(candidate.anchors)
        self._tentative.file(case_id := known or candidate.new_case_id, candidate.anchors, 0)
        self._counts[case_id] += 1
        self.total += self._counts[case_id] <= ALERTS_PER_CASE
        return known is not None, self._counts[case_id]
