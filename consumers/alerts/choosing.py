"""Which of the transactions that have the evidence get a share of the budget, in either pass."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.budget import Budget, share_above, whole_alerts
from eddywatch.consumers.alerts.candidates import ArrivalCandidates, Candidates, WindowCandidates
from eddywatch.consumers.alerts.cases import MOST_ACCOUNTS, Cases, DraftCases, Span, is_new_money
from eddywatch.consumers.alerts.causes import Cause
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.money import FAR_MORE, UsualAmount, is_far_more
from eddywatch.consumers.alerts.ties import chief_party
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.stream.state import State
from eddywatch.stream.store.store import BLOCK

TOP_BUDGETS = 4
"""A score must be among the top so many budgets' worth of its past, or whatever came first would
use the budget up. A few large cases can hold most top scores, so less than 4 loses schemes."""

VERY_TOP_BUDGETS = 1 / 3
"""Scores this high need less evidence. It is the share of the budget that clean traffic can take
by that way."""

ARRIVAL_ODDS = 4
"""Unless it closes a ring, an arrival needs this many times the evidence, since the window pass
ranks better. On development streams, that added ten points of precision, for 1% of schemes."""

CONCLUSIVE, UNFINISHED = "cycle", ("pass_through", "chain")
"""A ring shows as the unfinished patterns while it is paid, and those leave room for its close."""

MOST_IN_VAIN = 16
"""Explaining is costly. In each window, and each of the store's blocks, only so many arrivals may
be explained and then not alert. Further ones wait for their window."""

_top = lru_cache(4)(StreamingECDF.top)  # each batch asks, and its past moves once in a block


class Chooser:
    """The choice of alerts under a budget. News comes first: a new case, a ring that closes, a
    cash-out, or `FAR_MORE` money than its case has seen. Other alerts on open cases are follow-ups.

    Arrivals are taken as they come, so they get only news, and at most half of the balance. The
    window pass can compare, and takes the highest `UsualAmount.priority` first.
    """

    def __init__(self, budget: Budget, cases: Cases) -> None:
        self._budget, self._cases = budget, cases
        self.usual = UsualAmount()
        self._in_vain = [0, 0, 0]  # a block, a window, and their arrivals explained for nothing

    def least_strength(self, candidates: Candidates, odds: float = 1) -> float:
        share = self._budget.share
        top = _top(self._past(candidates), VERY_TOP_BUDGETS * share)
        return candidates.fusion.least_strength(share, odds, top)

    def least_plausible(self, candidates: Candidates) -> float:
        """The strength of a tenth of the evidence, which is enough where a case speaks for it.

        The very top scores may alert on less than that, and are plausible too.
        """
        return min(self.least_strength(candidates, 1 / FAR_MORE), self.least_strength(candidates))

    def eligible_arrivals(
        self, candidates: ArrivalCandidates, chosen: NDArray[np.bool_]
    ) -> list[int]:
        """Those of these rows that are within `TOP_BUDGETS`."""
        return self._among_the_top(candidates, np.flatnonzero(chosen))

    def takes_arrival(self, candidates: ArrivalCandidates, row: int, balance: float) -> bool:
        """Whether one that is eligible alerts now."""
        if whole_alerts(balance) <= self._kept_back(candidates, row):
            return False
        if receipt := candidates.cash_outs.get(row):
            is_plausible = candidates.strength[row] >= self.least_plausible(candidates)
            return bool(is_plausible) and self.is_news(
                self._cases, receipt.case_id, candidates, row
            )
        if not self.are_sure(candidates, row):
            return False
        stretch = [int(candidates.batch.numbers[row]) // BLOCK, candidates.index]
        self._in_vain = self._in_vain if self._in_vain[:2] == stretch else [*stretch, 0]
        of_parties = self._cases.of_accounts(candidates.parties(row))
        if self._in_vain[2] >= MOST_IN_VAIN or not all(
            self.is_news(self._cases, case, candidates, row) for case in of_parties
        ):
            return False
        case = candidates.case_of(row, self._cases)
        is_taken = not case or self.is_news(self._cases, case, candidates, row)
        self._in_vain[2] += not is_taken
        return is_taken

    def are_sure(self, candidates: Candidates, rows: int | NDArray[np.int64]) -> Any:
        """Whether each of these has `ARRIVAL_ODDS` times the evidence, or closes a ring."""
        is_strong = candidates.strength[rows] >= self.least_strength(candidates, ARRIVAL_ODDS)
        return is_strong | candidates.closes_ring[rows]

    def is_news(
        self, cases: Cases | DraftCases, case: str, candidates: Candidates, row: int
    ) -> bool:
        """Whether it tells an open case something new, and that has room for it."""
        if is_new_money(cases, case, candidates.amounts[row]):
            return True
        if not (candidates.closes_ring[row] or row in candidates.cash_outs):
            return False
        kept = 0 if candidates.closes_ring[row] else self._kept_for_news(candidates)
        return cases.room(case, candidates.windows(row)) > kept

    def eligible_of_window(
        self, candidates: WindowCandidates, chosen: NDArray[np.bool_], budgets: float = TOP_BUDGETS
    ) -> list[int]:
        """Those of these rows that are within the top so many budgets' worth, by their priority."""
        rows = np.flatnonzero(chosen & candidates.is_open)
        priority = self.usual.priority(candidates.strength[rows], candidates.amounts[rows])
        return self._among_the_top(candidates, rows[(-priority).argsort(kind="stable")], budgets)

    def escalations(self, candidates: WindowCandidates) -> NDArray[np.bool_]:
        """[rows]: large payments with `FAR_MORE` money than their accounts' case has seen, and a
        tenth of the evidence for an alert. That is enough for them: a ring that is used again
        scores lower, since its accounts are no longer strangers."""
        found = candidates.strength >= self.least_plausible(candidates)
        found &= ~self.usual.is_ordinary(candidates.amounts)
        for row in np.flatnonzero(found).tolist():
            of_parties = self._cases.of_accounts(candidates.parties(row))
            cases = filter(self._cases.has_model_alert, of_parties)
            found[row] = any(candidates.escalates(row, case, self._cases) for case in cases)
        return found

    def of_window(
        self, candidates: WindowCandidates, chosen: NDArray[np.bool_], left: int
    ) -> tuple[dict[str, Explanation], list[Explanation]]:
        """Among these rows, the news of up to `left` cases, and the follow-ups, each best first."""
        rows, cases = self.eligible_of_window(candidates, chosen), DraftCases(self._cases)
        news: dict[str, Explanation] = {}  # by case
        follow_ups: list[Explanation] = []
        covered: set[int] = set()  # the accounts behind cases that need no more follow-ups
        kept_for_news = self._kept_for_news(candidates)
        most, in_vain = 5 * left + 100, 0  # explaining is costly, so it follows the budget

        def is_wanted(row: int) -> bool:
            ends = candidates.parties(row)
            return covered.isdisjoint(ends) or any(
                self.is_news(cases, case, candidates, row) for case in cases.of_accounts(ends)
            )

        for each in candidates.explain_each(rows if left > 0 else [], is_wanted):
            case = candidates.case_of(row := each.row, cases)
            is_news = not case or self.is_news(cases, case, candidates, row)
            if case and not is_news and cases.room(case, candidates.windows(row)) <= kept_for_news:
                covered.add(chief_party(each).key)
                in_vain += 1
            elif (case := candidates.file(each, cases)) in news or not is_news:
                follow_ups.append(each)
            else:
                news[case] = each
            if len(news) >= left or len(follow_ups) >= most or in_vain >= most + MOST_ACCOUNTS:
                break
        return news, follow_ups

    def causes(
        self, candidates: WindowCandidates, rows: NDArray[np.int64], case_ids: list[str | None]
    ) -> NDArray[np.int8]:
        """Why each of these, in such a case, has no alert now that the window's are filed."""
        now, kept = Span(candidates.index, candidates.index), self._kept_for_news(candidates)
        full: dict[str | None, float] = {
            case: self._cases.largest(case)
            for case in {*case_ids}
            if case and self._cases.room(case, now) <= kept
        }
        largest = np.array([*map(full.get, case_ids)], np.float64)  # NaN where there is room
        is_limited = ~np.isnan(largest) & ~is_far_more(candidates.amounts[rows], largest)
        is_top = np.isin(rows, self._among_the_top(candidates, rows))
        return np.select([is_limited, is_top], [Cause.CASE_LIMIT, Cause.BUDGET], Cause.RANK)

    def state(self) -> State:
        return {"usual": self.usual.state(), "in_vain": [*self._in_vain]}

    def restore(self, state: State) -> None:
        self.usual.restore(state["usual"])
        self._in_vain = [*state["in_vain"]]

    def _kept_for_news(self, candidates: Candidates) -> int:
        """Of a case's alerts, until its period ends, for a ring that may yet close."""
        return int(candidates.stage == "arrival" or (candidates.index + 1) % self._cases.period > 0)

    def _past(self, candidates: Candidates) -> StreamingECDF:
        if isinstance(candidates, ArrivalCandidates):
            return candidates.past
        return self._budget.strengths

    def _among_the_top(
        self, candidates: Candidates, rows: NDArray[np.int64], budgets: float = TOP_BUDGETS
    ) -> list[int]:
        """Much money lifts a score in this, and little money does not lower it. A cash-out needs no
        rank."""
        if not len(rows):
            return []
        strength, past = candidates.strength[rows], self._past(candidates)
        lifted = np.maximum(strength, self.usual.priority(strength, candidates.amounts[rows]))
        is_top = share_above(past, lifted) <= budgets * self._budget.share
        if candidates.cash_outs:
            is_top |= np.isin(rows, [*candidates.cash_outs])
        return rows[is_top].tolist()

    def _kept_back(self, candidates: ArrivalCandidates, row: int) -> float:
        """The tokens that an arrival must leave: as many as arrivals have had since the last
        window, one in case more money comes, and what its ring would need to close."""
        is_unfinished = candidates.strongest_pattern(row) in UNFINISHED
        is_ordinary = bool(self.usual.is_ordinary(candidates.amounts[row]))
        return self._budget.spent + is_ordinary + 2 * is_unfinished
