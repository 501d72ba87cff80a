"""Which transactions alert as they arrive."""

from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import (
    ALERTED,
    HELD_BACK,
    OUTCOME,
    OVER_LIMIT,
    SUPPRESSED,
    ArrivalCandidates,
    rows_named,
)
from eddywatch.consumers.alerts.policy import Alerted, Policy
from eddywatch.consumers.alerts.rule_reasons import RuleExplanation, explain_matches
from eddywatch.consumers.alerts.screening import RuleCount, Screening
from eddywatch.stream.store.batch import Batch


@dataclass(frozen=True)
class ArrivalDecision:
    """What came of one batch of arrivals. But for the `notes`, these are as in `Arrivals`."""

    alerts: list[dict[str, Any]] = field(default_factory=list)
    notes: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """[rows] by name, to keep among the batch's `scores` for the window pass."""

    rules: dict[str, RuleCount] = field(default_factory=dict)
    alerted_early: list[dict[str, Any]] = field(default_factory=list)


def decide_arrivals(
    policy: Policy,
    index: int,
    batch: Batch,
    candidates: ArrivalCandidates | None,
    alerted: Alerted | None,
) -> ArrivalDecision:
    """Takes them one after another.

    Args:
        policy: It is brought up to date.
        index: That of their window.
        batch: The arrivals.
        candidates: Their scores, unless no model has scored them.
        alerted: Repeats a decision: those alert, and no others.
    """
    return _decide(policy, batch, policy.screener.screen(index, batch), candidates, alerted)


def decide_early(
    policy: Policy, index: int, batch: Batch, alerted: Alerted | None
) -> ArrivalDecision:
    """By the rules alone, for arrivals that will come again once there is a model."""
    return _decide(policy, batch, policy.screener.screen_early(index, batch), None, alerted)


def _decide(
    policy: Policy,
    batch: Batch,
    screening: Screening | None,
    candidates: ArrivalCandidates | None,
    alerted: Alerted | None,
) -> ArrivalDecision:
    """`decide_arrivals`, given what the rules make of them."""
    none, recorded = np.zeros(len(batch), bool), _recorded_rows(batch, screening, alerted)
    evident = policy.has_evidence(candidates) if candidates else none
    cash_outs = candidates.cash_outs if candidates else {}
    cash_outs |= policy.cash_outs.find(batch) if candidates else {}
    if not (screening or recorded or cash_outs or evident.any()):
        return ArrivalDecision()
    is_free, by_rule = ~policy.allows(candidates) if candidates else none, {}
    if screening:
        is_free = is_free & ~screening.suppressed
        by_rule = _by_rule(policy, screening, candidates, evident & is_free, recorded)
        is_free &= ~(screening.chosen | screening.has_alerted)
    eligible = _eligible(policy, candidates, evident & is_free) if candidates else set()
    if candidates:  # Those that are sure to be explained are fetched together.
        sure = set() if policy.has_budget(candidates) else eligible
        candidates.explain_all(sorted((sure if recorded is None else recorded) - by_rule.keys()))
    seen = {*eligible, *by_rule, *(recorded or ()), *cash_outs}
    alerts, rows = {}, sorted(seen)
    while rows:
        row = heappop(rows)
        if screening and row in by_rule:
            alerts[row] = policy.issuer.by_rule(screening.index, candidates, by_rule[row])
        elif candidates:
            is_cash_out = row in cash_outs and is_free[row] and policy.has_budget(candidates)
            did_alert = None if recorded is None else row in recorded
            if _is_chosen(policy, candidates, row, row in eligible or is_cash_out, did_alert):
                each = candidates.explain(row)
                case_id = candidates.file(each, policy.cases)
                alerts[row] = policy.issuer.by_model(candidates, each, case_id, evident[row])
                for later in cash_outs.keys() - seen:  # of this very alert
                    seen.add(later)
                    heappush(rows, later)
    return _arrival_decision(alerts, evident, screening, [*by_rule])


def _by_rule(
    policy: Policy,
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
    return {row: each for row, each in explained.items() if policy.issuer.is_new(each.explanation)}


def _eligible(policy: Policy, candidates: ArrivalCandidates, wanted: NDArray[np.bool_]) -> set[int]:
    if policy.has_budget(candidates):
        return {*policy.chooser.eligible_arrivals(candidates, wanted)}
    return {*policy.flood.take_arrivals(candidates, wanted)}


def _is_chosen(
    policy: Policy,
    candidates: ArrivalCandidates,
    row: int,
    is_eligible: bool,
    recorded: bool | None,
) -> bool:
    """Whether a model alerts on it, which spends the budget. `recorded` is whether it did in a
    repeated decision."""
    batch, has_budget = candidates.batch, policy.has_budget(candidates)
    ts_us = int(batch.log.edges["ts_us"][batch.numbers[row] - batch.log.first])
    balance = policy.budget.balance(int(batch.numbers[row]), ts_us)
    is_taken = is_eligible and (not has_budget or _takes(policy, candidates, row, balance))
    if recorded is None:
        recorded = is_taken and policy.issuer.is_new(candidates.explain(row))
    if recorded:
        policy.budget.spend(balance)
    return recorded


def _takes(policy: Policy, candidates: ArrivalCandidates, row: int, balance: float) -> bool:
    if policy.swaps.defers(candidates, row):
        return False
    policy.swaps.earn(is_taken := policy.chooser.takes_arrival(candidates, row, balance))
    return is_taken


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
