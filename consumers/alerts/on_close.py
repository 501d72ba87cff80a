"""Which transactions alert when their window closes, which wait, and which are withheld."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.budget import whole_alerts
from eddywatch.consumers.alerts.candidates import WindowCandidates, rows_named
from eddywatch.consumers.alerts.causes import Cause
from eddywatch.consumers.alerts.deferred import Deferred
from eddywatch.consumers.alerts.deferring import due, hold, prepare_to_hold, tidy
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.policy import Alerted, Policy
from eddywatch.consumers.alerts.swaps import NEAR_MISS_ODDS
from eddywatch.consumers.alerts.withheld import HeldBack
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Decision:
    """One window's alerts, and what did not alert, as in `Result`."""

    alerts: list[dict[str, Any]]
    released: Transactions | None
    held_back: HeldBack
    suppressed: int
    queued: int


def prepare(policy: Policy, candidates: WindowCandidates) -> None:
    """Explains those that `decide_window` is likely to ask about, so that it will be quick.

    It changes no decision, and only looks cases up. So it may run beside `decide_arrivals`.
    """
    if not (wanted := policy.has_evidence(candidates)).any():
        return
    wanted &= ~policy.allows(candidates)
    if policy.has_budget(candidates):
        balance = policy.budget.at_close(candidates.index, len(candidates.batch))
        policy.chooser.of_window(candidates, wanted, whole_alerts(balance))
        prepare_to_hold(policy, candidates, wanted)
    else:
        candidates.explain_all(policy.flood.of_window(candidates, wanted))


def decide_window(
    policy: Policy, candidates: WindowCandidates, alerted: Alerted | None
) -> Decision:
    """`alerted` is as in `decide_arrivals`."""
    index, batch = candidates.index, candidates.batch
    balance = policy.budget.settle(index, len(batch))
    policy.cases.expire(index)
    policy.screener.expire(index)
    policy.chooser.usual.learn(candidates.amounts)
    policy.flood.refill()
    policy.deferred.follow_money(candidates)
    candidates.cash_outs |= policy.cash_outs.find(batch)

    decision = _WindowDecider(policy, candidates, alerted).decide(balance)

    policy.budget.spend_settled(len(decision.alerts))
    policy.budget.strengths = policy.budget.strengths.learned(candidates.scored.scores.histogram)
    policy.cash_outs.expire(batch, (index + 1) * policy.window_us)
    return decision


class _WindowDecider:
    """One window's decision, while it is being taken. Each array has the shape [rows].

    A repeated decision takes the same steps, and keeps of each only what was recorded. So it leaves
    the same state, and where a score has changed it still raises the same alerts.
    """

    def __init__(
        self, policy: Policy, candidates: WindowCandidates, alerted: Alerted | None
    ) -> None:
        self._policy, self._candidates, self._alerted = policy, candidates, alerted
        self._has_budget = policy.has_budget(candidates)
        self._evident, self._allowed = policy.has_evidence(candidates), policy.allows(candidates)
        self._plausible = self._evident  # enough for a cash-out
        if self._has_budget:
            self._evident |= policy.chooser.escalations(candidates)
            self._plausible = candidates.strength >= policy.chooser.least_plausible(candidates)
        self._recorded = {*rows_named(candidates.batch, alerted or {}, "window")}
        self._causes = np.zeros(len(candidates.batch), np.int8)  # those that only a step can know
        self._alerts: dict[int, dict[str, Any]] = {}

    def decide(self, balance: float) -> Decision:
        policy, candidates = self._policy, self._candidates
        waiting, recorded = due(policy, candidates.index, self._alerted)
        is_noted = self._evident | candidates.was_evident | candidates.over_limit
        is_recorded = recorded or self._recorded
        if not (is_noted.any() or candidates.cash_outs or policy.deferred or is_recorded):
            policy.feedback.keep_held(set())
            return Decision([], None, HeldBack.none(), 0, 0)
        left = whole_alerts(balance)
        left -= left > 1 and candidates.model.scores_on_arrival  # for an arrival that needs it
        chosen, released = self._choose(waiting, left)
        released = released if self._alerted is None else recorded
        late = [policy.issuer.release(each, candidates.index) for each in released]
        self._raise(chosen, is_limited=self._has_budget)
        if self._has_budget:
            self._raise_cash_outs(left - len(late))
        self._raise(candidates.explain_all(sorted(self._recorded - {*self._alerts})))

        has_alerted = candidates.has_alerted.copy()
        has_alerted[[*self._alerts]] = True
        policy.feedback.add_contexts(candidates, np.flatnonzero(has_alerted).tolist())
        policy.deferred.has_turn = not late and bool(policy.deferred.has_turn or has_alerted.any())
        if late or self._alerts or not waiting:  # otherwise nothing has changed since `due`
            tidy(policy, candidates.index)
        is_left = self._evident & ~(self._allowed | has_alerted) & (self._causes == 0)
        waits_in = hold(policy, candidates, is_left) if self._has_budget else {}
        policy.feedback.keep_held(policy.deferred.alert_ids)

        wanted = (self._qualifies() | candidates.was_evident) & ~self._allowed
        is_withheld = (wanted | candidates.over_limit) & ~has_alerted
        is_suppressed = (self._evident | candidates.was_evident) & ~(has_alerted | is_withheld)
        return Decision(
            alerts=[*late, *(self._alerts[row] for row in sorted(self._alerts))],
            released=Transactions.concat([each.transaction for each in released]) if late else None,
            held_back=self._held_back(is_withheld, waits_in),
            suppressed=int(is_suppressed.sum()),
            queued=len(policy.deferred),
        )

    def _qualifies(self) -> NDArray[np.bool_]:
        qualifies = self._evident.copy()
        qualifies[[*self._candidates.cash_outs]] = True
        return qualifies

    def _choose(
        self, waiting: list[Deferred], left: int
    ) -> tuple[list[Explanation], list[Deferred]]:
        """Those of the window and those of the `waiting` that are to alert, at most `left`."""
        policy, candidates = self._policy, self._candidates
        if not self._has_budget:
            rows = policy.flood.of_window(candidates, self._evident & ~self._allowed)
            return candidates.explain_all(rows), waiting
        wanted = self._qualifies() & self._plausible & ~self._allowed
        news, follow_ups = policy.chooser.of_window(candidates, wanted, left)
        waiting = [each for each in waiting if each.case_id not in news]
        chosen, released = self._share([*news.values()], waiting, left)
        if len(released) == len(waiting):
            chosen += follow_ups[: (left - len(chosen) - len(released) + 1) // 2]
        if not policy.swaps.is_active:
            return chosen, released
        near = candidates.strength >= policy.chooser.least_strength(candidates, NEAR_MISS_ODDS)
        swapped = policy.swaps.apply(candidates, chosen, near & ~self._allowed)
        self._causes[[*{each.row for each in chosen} - {each.row for each in swapped}]] = (
            Cause.VERDICTS
        )
        return swapped, released

    def _share(
        self, news: list[Explanation], waiting: list[Deferred], left: int
    ) -> tuple[list[Explanation], list[Deferred]]:
        """The highest priorities. Those that waited get at most half, so that some is saved for
        news, or else what would be lost. Both come best first."""
        turn = min(left, self._policy.deferred.has_turn)
        unused = min(left, self._policy.budget.expiring()) - len(news)
        if not (waiting := waiting[: max(left // 2, unused, turn)]):
            return news, []
        fresh = self._priority([each.row for each in news])
        priority = np.concatenate([fresh, self._policy.deferred.priority(*waiting)])
        taken = int(((-priority).argsort(kind="stable")[:left] >= len(news)).sum())
        return news[: left - taken], waiting[:taken]

    def _raise_cash_outs(self, left: int) -> None:
        """Those of the receipts that have only now alerted, for as long as the money moves on."""
        candidates, cases, tried = self._candidates, self._policy.cases, set[int]()
        while rows := sorted(candidates.cash_outs.keys() - tried):
            tried.update(rows)
            for row in rows:
                is_open = candidates.is_open[row] and not (self._allowed[row] or self._causes[row])
                has_room = row not in self._alerts and len(self._alerts) < left
                if is_open and has_room and self._plausible[row]:
                    case_id = candidates.cash_outs[row].case_id
                    if self._policy.chooser.is_news(cases, case_id, candidates, row):
                        self._raise([candidates.explain(row)])

    def _raise(self, chosen: list[Explanation], *, is_limited: bool = False) -> None:
        """Files the best first. Each alert adds accounts to its case, so a later one may land in
        another than the chooser foresaw. If that is full, and they are limited, it is left out."""
        candidates, cases, issuer = self._candidates, self._policy.cases, self._policy.issuer
        priority = self._priority([each.row for each in chosen]).tolist()
        for _, each in sorted(zip(priority, chosen, strict=True), key=lambda e: (-e[0], e[1].row)):
            row = each.row
            if self._alerted is None and not issuer.is_new(each):
                self._causes[row] = Cause.REPEAT
            elif is_limited and not candidates.has_room(row, candidates.case_of(row, cases), cases):
                self._causes[row] = Cause.CASE_LIMIT
            elif self._alerted is None or row in self._recorded:
                case_id = candidates.file(each, cases)
                self._alerts[row] = issuer.by_model(candidates, each, case_id, self._evident[row])

    def _priority(self, rows: list[int]) -> NDArray[np.float64]:
        strength, amounts = self._candidates.strength[rows], self._candidates.amounts[rows]
        return self._policy.chooser.usual.priority(strength, amounts)

    def _held_back(self, is_withheld: NDArray[np.bool_], waits_in: dict[int, str]) -> HeldBack:
        policy, candidates = self._policy, self._candidates
        rows, causes = np.flatnonzero(is_withheld), np.zeros_like(self._causes)
        if not len(rows):
            return HeldBack.none()
        case_ids = candidates.likely_cases(rows, policy.cases, waits_in)
        if self._has_budget:
            causes[rows] = policy.chooser.causes(candidates, rows, case_ids)
        else:
            causes[rows] = Cause.FLOOD
        causes[~self._plausible] = Cause.LOW_SCORE
        causes[~candidates.is_open] = Cause.CAPACITY
        causes[~self._qualifies()] = Cause.RESCORED
        causes[candidates.over_limit] = Cause.RULE_LIMIT
        causes = np.where(self._causes, self._causes, causes) * is_withheld
        return HeldBack.of(candidates, causes, case_ids)
