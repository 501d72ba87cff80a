"""Which of the transactions that have the evidence get a share of the budget, in either pass."""

from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.budget import Budget, share_above, whole_alerts
from eddywatch.consumers.alerts.candidates import ArrivalCandidates, Candidates, WindowCandidates
from eddywatch.consumers.alerts.cases import ALERTS_PER_CASE, MOST_ACCOUNTS, Cases
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.models.explain.evidence import Reason
from eddywatch.stream.state import State
from eddywatch.stream.store.store import BLOCK

FOLLOW_UP_ODDS = 20
"""A further alert on an open case needs evidence this many times stronger than the first does."""

CONCLUSIVE, UNFINISHED = "cycle", ("pass_through", "chain")
"""A ring shows as the unfinished patterns while it is paid. So on arrival those leave the last
token, and until its period ends a case keeps its last alert for the conclusive one."""

BANDIT_SHARE = 0.2
"""Once there are verdicts, GraphUCB may swap this share of the alerts for picks of its own."""

NEAR_MISS_ODDS = 0.05
"""It picks among transactions with at least this much of the evidence that an alert needs."""

MOST_IN_VAIN = 16
"""Explaining is costly. In each window, and each of the store's blocks, only so many arrivals may
be explained and then not alert. Further ones wait for their window."""

TOP_BUDGETS = {"arrival": (1, 4), "window": (2, 6)}
"""A score must be among the top so many budgets' worth of its past, or whatever came first would
use the budget up. The first figure is with no budget saved, and the second with all. The window
pass is the less strict, since it takes the best of a whole window first."""


class Chooser:
    """The choice of alerts under a budget. New cases come first, so that one large case never uses
    the budget up: further alerts on open cases get at most half of what is left."""

    def __init__(self, budget: Budget, cases: Cases, feedback: Feedback) -> None:
        self._budget, self._cases, self._feedback = budget, cases, feedback
        self._swaps = 0.0  # what GraphUCB has left of its share
        self._in_vain = [0, 0, 0]  # a block, a window, and their arrivals explained for nothing

    def least_strength(self, candidates: Candidates, odds: float = 1) -> float:
        return candidates.fusion.least_strength(self._budget.share, odds)

    def takes_arrival(
        self, candidates: ArrivalCandidates, row: int, rank: float, balance: float
    ) -> bool:
        """Whether it alerts now. `rank` is the share of past arrivals that were stronger.

        It follows up an open case only with a pattern that is news there, as when a chain closes to
        a ring. More of the same waits for the window's close, which can tell the strongest. So does
        a pattern that analysts mostly reject, since GraphUCB has its say only then.
        """
        if not whole_alerts(balance) or rank > self._top_share(candidates, balance):
            return False
        kind = candidates.strongest_pattern(row)
        if self._feedback.doubts(kind) or (whole_alerts(balance) == 1 and kind in UNFINISHED):
            return False
        stretch = [int(candidates.batch.numbers[row]) // BLOCK, candidates.index]
        self._in_vain = self._in_vain if self._in_vain[:2] == stretch else [*stretch, 0]
        of_parties = self._cases.of_accounts(candidates.ends[:, row].tolist())
        if self._in_vain[2] >= MOST_IN_VAIN or not all(
            self._follows_up(case, candidates, row, balance) for case in of_parties
        ):
            return False
        case = self._cases.find(candidates.explain(row).anchors)
        is_taken = not case or self._follows_up(case, candidates, row, balance)
        self._in_vain[2] += not is_taken
        self._swaps += BANDIT_SHARE * (is_taken and self._feedback.ready)
        return is_taken

    def of_window(
        self,
        candidates: WindowCandidates,
        evident: NDArray[np.bool_],
        permitted: NDArray[np.bool_],
        balance: float,
    ) -> list[Explanation]:
        """Each new case's strongest transaction first, then further ones, then GraphUCB's picks."""
        left = whole_alerts(balance)
        left -= (
            left > 1 and candidates.model.scores_on_arrival
        )  # for the next arrival that needs it
        rows = candidates.strongest_first(evident & permitted)
        rows = self.among_the_top(candidates, rows, balance)
        return self._with_bandit_picks(candidates, self._by_case(candidates, rows, left), permitted)

    def among_the_top(
        self, candidates: WindowCandidates, rows: list[int], balance: float
    ) -> list[int]:
        """Those of these rows that are within `TOP_BUDGETS`."""
        ranks = share_above(self._budget.strengths, candidates.strength[rows])
        return [*compress(rows, ranks <= self._top_share(candidates, balance))]

    def state(self) -> State:
        return {"swaps": self._swaps, "in_vain": [*self._in_vain]}

    def restore(self, state: State) -> None:
        self._swaps, self._in_vain = state["swaps"], [*state["in_vain"]]

    def _top_share(self, candidates: Candidates, balance: float) -> float:
        least, most = TOP_BUDGETS[candidates.stage]
        return self._budget.share * (least + (most - least) * self._budget.saved(balance))

    def _follows_up(
        self, case: str, candidates: ArrivalCandidates, row: int, balance: float
    ) -> bool:
        kinds, kind = (
            self._cases.recent_kinds(case, candidates.index),
            candidates.strongest_pattern(row),
        )
        if kind in kinds or candidates.strength[row] < self.least_strength(
            candidates, FOLLOW_UP_ODDS
        ):
            return False
        if kind == CONCLUSIVE:
            return len(kinds) < ALERTS_PER_CASE
        has_budget = whole_alerts(balance) >= self._cases.recent_follow_ups(candidates.index) + 2
        return has_budget and len(kinds) < ALERTS_PER_CASE - 1

    def _by_case(
        self, candidates: WindowCandidates, rows: list[int], left: int
    ) -> list[Explanation]:
        stronger = self.least_strength(candidates, FOLLOW_UP_ODDS)
        opening: list[Explanation] = []
        following: list[Explanation] = []
        counts = _CaseCounts(self._cases, candidates.index)
        covered: set[int] = set()  # the accounts behind cases that have candidates enough
        most = 5 * left + 100  # explaining is costly
        for row, ends in zip(rows, candidates.ends[:, rows].T.tolist(), strict=True):
            if not covered.isdisjoint(ends):
                continue
            if len(opening) >= left or counts.total >= most or len(covered) >= most + MOST_ACCOUNTS:
                break
            is_open, count = counts.add(each := candidates.explain(row))
            if count >= ALERTS_PER_CASE:
                covered.add(each.chief_party.key)
            if not is_open:
                opening.append(each)
            elif count <= self._limit(candidates, each) and candidates.strength[row] >= stronger:
                following.append(each)
        return opening + following[: (left - len(opening)) // 2]

    def _limit(self, candidates: WindowCandidates, each: Explanation) -> int:
        is_ending = (candidates.index + 1) % self._cases.period == 0
        takes_last = is_ending or candidates.strongest_pattern(each.row) == CONCLUSIVE
        return ALERTS_PER_CASE - (not takes_last)

    def _with_bandit_picks(
        self, candidates: WindowCandidates, chosen: list[Explanation], permitted: NDArray[np.bool_]
    ) -> list[Explanation]:
        """The alerts that GraphUCB rates lowest give way to the near misses it rates highest."""
        feedback = self._feedback
        if not (feedback.ready and chosen):
            return chosen
        self._swaps = min(self._swaps, 5) + BANDIT_SHARE * len(chosen)
        rows = [each.row for each in chosen]
        near = permitted & (candidates.strength >= self.least_strength(candidates, NEAR_MISS_ODDS))
        near[rows] = False
        pool = candidates.strongest_first(near)[: 10 * len(rows) + 20]
        promise = dict(zip(rows + pool, feedback.promise(candidates, rows + pool), strict=True))
        kept = sorted(chosen, key=lambda each: -promise[each.row])
        picks, counts = [], _CaseCounts(self._cases, candidates.index)
        for each in kept:
            counts.add(each)
        why = f"GraphUCB picked this for review, going by {feedback.verdicts:,} verdicts so far"
        for row in sorted(pool, key=lambda row: -promise[row]):
            if self._swaps < 1 or not kept or promise[row] < promise[kept[-1].row] + 0.2:
                break
            if counts.add(each := candidates.explain(row))[1] <= ALERTS_PER_CASE:
                picks.append(replace(each, reasons=[*each.reasons, Reason("verdicts", why, [])]))
                kept.pop()
                self._swaps -= 1
        return kept + picks


class _CaseCounts:
    """The counts of a window's candidates, by the case that each would be in. It files none."""

    def __init__(self, open_cases: Cases, now: int) -> None:
        self._open, self._now = open_cases, now
        self._tentative, self._counts = Cases(), Counter[str]()
        self.total = 0
        """The candidates that are within their case's limit."""

    def add(self, candidate: Explanation) -> tuple[bool, int]:
        """Whether its case exists already, and how many alerts and candidates that now has."""
        known = self._open.find(candidate.anchors) or self._tentative.find(candidate.anchors)
        self._tentative.file(case := known or candidate.new_case_id, candidate.anchors, 0)
        self._counts[case] += 1
        count = self._counts[case] + len(self._open.recent_kinds(case, self._now))
        self.total += count <= ALERTS_PER_CASE
        return known is not None, count
