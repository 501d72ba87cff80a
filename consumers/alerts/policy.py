"""Which of a window's transactions alert."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.budget import Budget
from eddywatch.consumers.alerts.cases import MOST_ACCOUNTS, Cases
from eddywatch.consumers.alerts.dossier import Reason
from eddywatch.consumers.alerts.explaining import Explanation, explain
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.scorer import Scored, Scorer
from eddywatch.stream.state import State
from eddywatch.stream.transactions import keys_of

ALERTS_PER_CASE = 3
"""In one window, under a budget."""

FOLLOW_UP_ODDS = 20
"""A further alert on an open case needs evidence this many times stronger than the first does."""

BANDIT_SHARE = 0.2
"""Once there are verdicts, GraphUCB may swap this share of the alerts for picks of its own."""

NEAR_MISS_ODDS = 0.05
"""It picks among transactions with at least this much of the evidence that an alert needs."""

Explainer: TypeAlias = Callable[[int], Explanation]


@dataclass(frozen=True)
class Decision:
    alerts: list[dict[str, Any]]
    withheld: int
    suppressed: int


class Policy:
    def __init__(self, settings: EngineSettings, window_us: int, device: torch.device) -> None:
        self.allowed = AllowList()
        self.feedback = Feedback(settings.seed)
        self._threshold = settings.alert_threshold
        self._budget = Budget(settings, window_us, device)
        self._cases = Cases()
        self._swaps = 0.0  # what GraphUCB has left of its share

    def decide(
        self, scorer: Scorer, scored: Scored, alerted: Collection[str] | None, *, warm_up: bool
    ) -> Decision:
        """With `alerted`, those ids alert and no others: it repeats a decision that was made."""
        snapshot, strength = scored.found.snapshot, scored.blended.strength
        self._budget.earn(len(strength), snapshot.elapsed)
        self._cases.expire(snapshot.index)
        new = snapshot.edges[snapshot.first_new :]
        allowed = self.allowed.covers(new.ends, new.ts_us).any(0)
        explained = cache(partial(explain, scorer, scored))
        if self._threshold is None:
            evident = strength >= scorer.blend.least_strength(self._budget.share)
            chosen = self._within_budget(scorer, scored, evident & ~allowed, explained)
            chosen = self._with_bandit_picks(scorer, scored, chosen, ~allowed, explained)
        else:
            evident = scored.blended.score >= self._threshold
            chosen = list(map(explained, _strongest_first(evident & ~allowed, strength)))
        if alerted is not None:
            chosen = list(map(explained, _rows_of(alerted, scored)))

        chosen.sort(key=lambda each: each.row)
        self._budget.spend(len(chosen), strength)
        self.feedback.remember(scorer, scored, chosen)
        alerts = [each.alert(scored, self._file(each), scorer.model.id, warm_up) for each in chosen]
        evident[[each.row for each in chosen]] = False
        return Decision(alerts, int((evident & ~allowed).sum()), int((evident & allowed).sum()))

    def state(self) -> State:
        return {
            "allowed": self.allowed.model_dump(mode="json"),
            "feedback": self.feedback.state(),
            "budget": self._budget.state(),
            "cases": self._cases.state(),
            "swaps": self._swaps,
        }

    def restore(self, state: State) -> None:
        self.allowed, self._swaps = AllowList.model_validate(state["allowed"]), state["swaps"]
        self.feedback.restore(state["feedback"])
        self._budget.restore(state["budget"])
        self._cases.restore(state["cases"])

    def _within_budget(
        self, scorer: Scorer, scored: Scored, evident: Tensor, explained: Explainer
    ) -> list[Explanation]:
        """Each new case's strongest transaction first. Further alerts on a case may then have half
        of what is left, so that one large case never uses up the budget."""
        left, strength = self._budget.left, scored.blended.strength
        stronger = scorer.blend.least_strength(self._budget.share, FOLLOW_UP_ODDS)
        opening: list[Explanation] = []
        following: list[Explanation] = []
        tally, snapshot = _Tally(self._cases), scored.found.snapshot
        rows = _strongest_first(evident & self._budget.worth_it(strength), strength)
        ends = snapshot.ends[:, snapshot.first_new :][:, rows].T.tolist()
        covered: set[int] = set()  # the accounts behind cases that have candidates enough
        most = 5 * left + 100  # explaining is costly
        for row, nodes in zip(rows, ends, strict=True):
            if not covered.isdisjoint(nodes):
                continue
            if len(opening) >= left or tally.total >= most or len(covered) >= most + MOST_ACCOUNTS:
                break
            is_open, count = tally.add(each := explained(row))
            if count >= ALERTS_PER_CASE:
                covered.add(each.chief_party.node)
            if not is_open:
                opening.append(each)
            elif count <= ALERTS_PER_CASE and strength[row] >= stronger:
                following.append(each)
        return opening + following[: (left - len(opening)) // 2]

    def _with_bandit_picks(
        self,
        scorer: Scorer,
        scored: Scored,
        chosen: list[Explanation],
        permitted: Tensor,
        explained: Explainer,
    ) -> list[Explanation]:
        """The alerts that GraphUCB rates lowest give way to the near misses it rates highest."""
        if not (self.feedback.ready and chosen):
            return chosen
        self._swaps = min(self._swaps, 5) + BANDIT_SHARE * len(chosen)
        strength, rows = scored.blended.strength, [each.row for each in chosen]
        near = permitted & (
            strength >= scorer.blend.least_strength(self._budget.share, NEAR_MISS_ODDS)
        )
        near[rows] = False
        pool = _strongest_first(near, strength)[: 10 * len(rows) + 20]
        promise = dict(
            zip(rows + pool, self.feedback.promise(scorer, scored, rows + pool), strict=True)
        )
        kept, picks, tally = (
            sorted(chosen, key=lambda each: -promise[each.row]),
            [],
            _Tally(self._cases),
        )
        for each in kept:
            tally.add(each)
        why = (
            f"GraphUCB picked this for review, going by {self.feedback.verdicts:,} verdicts so far"
        )
        for row in sorted(pool, key=lambda row: -promise[row]):
            if self._swaps < 1 or not kept or promise[row] < promise[kept[-1].row] + 0.2:
                break
            if tally.add(each := explained(row))[1] <= ALERTS_PER_CASE:
                picks.append(replace(each, reasons=[*each.reasons, Reason("verdicts", why, [])]))
                kept.pop()
                self._swaps -= 1
        return kept + picks

    def _file(self, alert: Explanation) -> str:
        case_id = self._cases.find(alert.anchors) or alert.new_case_id
        self._cases.file(case_id, alert.anchors, alert.leg.sender.snapshot.index)
        return case_id


class _Tally:
    """Counts a window's candidates by the case that each would be in, without filing any."""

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


def _strongest_first(chosen: Tensor, strength: Tensor) -> list[int]:
    rows = chosen.nonzero().flatten()
    return rows[strength[rows].argsort(descending=True, stable=True)].tolist()


def _rows_of(ids: Collection[str], scored: Scored) -> list[int]:
    keys = scored.found.snapshot.transactions["id_key"]
    return np.flatnonzero(np.isin(keys, keys_of(list(ids)))).tolist()
