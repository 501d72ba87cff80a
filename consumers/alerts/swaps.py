"""--graphucb-swaps: analysts' verdicts change which transactions alert."""

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import ArrivalCandidates, WindowCandidates
from eddywatch.consumers.alerts.cases import Cases, DraftCases
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.models.explain.evidence import Reason
from eddywatch.stream.state import State

BANDIT_SHARE = 0.2
"""GraphUCB may swap this share of the alerts, so that wrong verdicts can do only so much harm."""

NEAR_MISS_ODDS = 0.05
"""It picks among transactions with at least this much of the evidence that an alert needs."""

_MOST_SAVED = 5  # swaps, so that a quiet spell does not let it replace a whole window's alerts
_LEAST_GAIN = 0.2  # in the chance of fraud; a smaller one is within GraphUCB's own error


class Swaps:
    """GraphUCB's say in the alerts. When a window closes, the alerts that it rates lowest give way
    to the near misses that it rates highest. Their number stays the same."""

    def __init__(self, feedback: Feedback, cases: Cases, *, is_on: bool) -> None:
        self._feedback, self._cases, self._is_on = feedback, cases, is_on
        self._left = 0.0

    @property
    def is_active(self) -> bool:
        return self._is_on and self._feedback.ready

    def defers(self, candidates: ArrivalCandidates, row: int) -> bool:
        """Whether an arrival waits for its window, as analysts mostly reject its pattern."""
        return self.is_active and self._feedback.doubts(candidates.strongest_pattern(row))

    def earn(self, alerts: int) -> None:
        self._left += BANDIT_SHARE * alerts * self.is_active

    def apply(
        self, candidates: WindowCandidates, chosen: list[Explanation], near: NDArray[np.bool_]
    ) -> list[Explanation]:
        """While it `is_active`: the alerts after the swaps. `near` marks those that may step in."""
        if not chosen:
            return chosen
        self._left = min(self._left, _MOST_SAVED)
        self.earn(len(chosen))
        rows, near = [each.row for each in chosen], near.copy()
        near[rows] = False
        pool = candidates.strongest_first(near)[: 10 * len(rows) + 20].tolist()
        ratings = self._feedback.promise(candidates, rows + pool)
        promise = dict(zip(rows + pool, ratings, strict=True))
        kept = sorted(chosen, key=lambda each: -promise[each.row])
        picks, cases = [], DraftCases(self._cases)
        for each in kept:
            candidates.file(each, cases)
        why = (
            "Analysts have tended to confirm alerts like this one, going by"
            f" {self._feedback.verdicts:,} verdicts so far"
        )
        pool.sort(key=lambda row: -promise[row])

        def is_better(row: int) -> bool:
            may_swap = self._left >= 1 and bool(kept)
            return may_swap and promise[row] >= promise[kept[-1].row] + _LEAST_GAIN

        for each in candidates.explain_each(pool, is_better):
            if candidates.has_room(each.row, candidates.case_of(each.row, cases), cases):
                candidates.file(each, cases)
                picks.append(each.with_reason(Reason("verdicts", why, [])))
                kept.pop()
                self._left -= 1
        return kept + picks

    def state(self) -> State:
        return {"left": self._left}

    def restore(self, state: State) -> None:
        self._left = state["left"]
