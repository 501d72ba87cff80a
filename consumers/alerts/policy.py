"""Which of a window's transactions alert."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eddywatch.consumers.alerts.budget import Budget
from eddywatch.consumers.alerts.cases import Cases
from eddywatch.consumers.alerts.explaining import Explanation, explain
from eddywatch.consumers.settings import AlertSettings
from eddywatch.models.scorer import Scored, Scorer
from eddywatch.stream.state import State
from eddywatch.stream.transactions import keys_of

ALERTS_PER_CASE = 3
"""In one window, under a budget."""


@dataclass
class Decision:
    alerts: list[dict[str, Any]] = field(default_factory=list)
    withheld: int = 0
    """Had the evidence, but not the budget."""


class Policy:
    def __init__(self, settings: AlertSettings, window_us: int, device: torch.device) -> None:
        self._settings = settings
        self._budget = Budget(settings, window_us, device)
        self._cases = Cases()

    def decide(
        self, scorer: Scorer, scored: Scored, alerted: Collection[str] | None, *, warm_up: bool
    ) -> Decision:
        """With `alerted`, those ids alert and no others: it repeats a decision that was made."""
        snapshot, strength = scored.found.snapshot, scored.verdict.strength
        self._budget.earn(len(strength), snapshot.elapsed)
        self._cases.expire(snapshot.index)
        evident = self._evident(scorer, scored)
        if alerted is not None:
            chosen = [explain(scorer, scored, row) for row in _rows_of(alerted, scored)]
        elif self._settings.alert_threshold is not None:
            chosen = [explain(scorer, scored, row) for row in _strongest_first(evident, strength)]
        else:
            chosen = self._within_budget(scorer, scored, evident & self._budget.worth_it(strength))
        self._budget.spend(len(chosen), strength)

        decision = Decision(withheld=max(int(evident.sum()) - len(chosen), 0))
        for each in sorted(chosen, key=lambda each: each.row):
            case_id = _file(self._cases, each, snapshot.index)
            decision.alerts.append(each.alert(scored, case_id, scorer.model.id, warm_up))
        return decision

    def state(self) -> State:
        return {"budget": self._budget.state(), "cases": self._cases.state()}

    def restore(self, state: State) -> None:
        self._budget.restore(state["budget"])
        self._cases.restore(state["cases"])

    def _evident(self, scorer: Scorer, scored: Scored) -> Tensor:
        if self._settings.alert_threshold is not None:
            return scored.verdict.score >= self._settings.alert_threshold
        return scored.verdict.strength >= scorer.blend.least_strength(self._budget.share)

    def _within_budget(self, scorer: Scorer, scored: Scored, eligible: Tensor) -> list[Explanation]:
        """Each new case's strongest transaction first. Further alerts on a case may then have half
        of what is left, so that one large case never uses up the budget."""
        left, now = self._budget.left, scored.found.snapshot.index
        opening: list[Explanation] = []
        following: list[Explanation] = []
        tentative, counts = Cases(), Counter[str]()
        for row in _strongest_first(eligible, scored.verdict.strength)[: 10 * left + 50]:
            if len(opening) >= left:
                break
            each = explain(scorer, scored, row)
            known = self._cases.find(each.anchors) or tentative.find(each.anchors)
            tentative.file(case_id := known or _case_id(each), each.anchors, now)
            counts[case_id] += 1
            if counts[case_id] <= ALERTS_PER_CASE:
                (following if known else opening).append(each)
        return opening + following[: (left - len(opening)) // 2]


def _strongest_first(chosen: Tensor, strength: Tensor) -> list[int]:
    rows = chosen.nonzero().flatten()
    return rows[strength[rows].argsort(descending=True, stable=True)].tolist()


def _rows_of(ids: Collection[str], scored: Scored) -> list[int]:
    keys = scored.found.snapshot.transactions["id_key"]
    return np.flatnonzero(np.isin(keys, keys_of(list(ids)))).tolist()


def _case_id(first: Explanation) -> str:
    return f"case-{first.alert_id[:12]}"


def _file(cases: Cases, explanation: Explanation, now: int) -> str:
    case_id = cases.find(explanation.anchors) or _case_id(explanation)
    cases.file(case_id, explanation.anchors, now)
    return case_id
