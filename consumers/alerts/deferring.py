"""Which cases join the `DeferredAlerts`, and which leave them."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.alerts.cases import Cases
from eddywatch.consumers.alerts.choosing import closes_ring
from eddywatch.consumers.alerts.deferred import WAITING_PERIODS, Deferred
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.issued import released_stage
from eddywatch.consumers.alerts.money import FAR_MORE
from eddywatch.consumers.alerts.policy import Alerted, Policy
from eddywatch.consumers.alerts.ties import chief_party, new_case_id
from eddywatch.stream.times import SECOND_US, format_instant
from eddywatch.stream.transactions import Transactions

TOP_BUDGETS = 1
"""To wait, a score must be one that the budget would pay for in an ordinary window. With 4, as for
other alerts, the late alerts on development streams were less often true than the rest."""

MOST_A_WINDOW, MOST_A_SECOND = 500, 5
"""Transactions that are explained in order to wait. Each takes milliseconds."""

MOST_IN_VAIN = 32
"""Of those, the ones that turn out to be in a case that has an alert, or one that waits."""


def due(
    policy: Policy, index: int, alerted: Alerted | None
) -> tuple[list[Deferred], list[Deferred]]:
    """Those that may alert with this window, best first, and those that a recorded decision has."""
    if not (policy.deferred.moves_on(index) and policy.deferred):
        return [], []
    now = released_stage(format_instant((index + 1) * policy.window_us))
    recorded = [
        each
        for each in (policy.deferred.best_first() if alerted else ())
        if alerted and released_stage("") < alerted.get(each.payment_key, "") <= now
    ]
    tidy(policy, index)
    return policy.deferred.best_first(), recorded


def tidy(policy: Policy, index: int) -> None:
    """Drops those that have alerted, are no longer news, are now allowed, or are too old."""
    cases, waiting = policy.cases, policy.deferred.by_case.values()
    allowed = set[int]()
    if waiting and policy.allowed.allow:
        paid = Transactions.concat([each.transaction for each in waiting])
        allowed = {*paid.payment_keys[policy.allowed.covers(paid)].tolist()}
    policy.deferred.keep(
        lambda each: (
            index - each.index < WAITING_PERIODS * cases.period
            and _would_be_news(cases, each.case_id, each.amount)
            and each.payment_key not in allowed
            and not policy.issued.may_have(each.alert["alert_id"], each.ts_us)
        )
    )


def hold(
    policy: Policy, candidates: WindowCandidates, is_left: NDArray[np.bool_]
) -> dict[int, str]:
    """Of these rows, which have the evidence and no alert, keeps each strong new case's best.

    Its accounts join their case at once, so that the withheld records can name it. Gives the
    case of each row that it kept.
    """
    cases, deferred, held = policy.cases, policy.deferred, dict[int, str]()

    def is_wanted(row: int, case_id: str) -> bool:
        amount, rival = candidates.amounts[row], deferred.by_case.get(case_id)
        if not _would_be_news(cases, case_id, amount):
            return False
        if not rival or amount > FAR_MORE * rival.amount:
            return True
        priority = policy.chooser.usual.priority(candidates.strength[row], amount)
        return rival.index < candidates.index and bool(priority > deferred.priority(rival)[0])

    for each in _strong(policy, candidates, is_left, cases, is_wanted):
        case_id = candidates.case_of(each.row, cases) or new_case_id(each)
        if policy.issuer.is_new(each):
            cases.admit(case_id, candidates.ties(each.row), candidates.index)
            alert = policy.issuer.draft(candidates, each, case_id)
            deferred.add(Deferred.of(candidates, each, alert))
            held[each.row] = case_id
    deferred.trim()
    policy.feedback.hold(candidates, [*held])
    return held


def prepare_to_hold(
    policy: Policy, candidates: WindowCandidates, wanted: NDArray[np.bool_]
) -> None:
    """Explains those that `hold` is likely to. It reads nothing that arrivals change."""
    cases = Cases()
    for each in _strong(policy, candidates, wanted, cases, lambda *_: False):
        cases.admit(new_case_id(each), candidates.ties(each.row), candidates.index)


def _strong(
    policy: Policy,
    candidates: WindowCandidates,
    chosen: NDArray[np.bool_],
    cases: Cases,
    is_wanted: Callable[[int, str], bool],
) -> Iterator[Explanation]:
    """Those of these rows that are sure, and in no case or wanted for theirs, best first.

    A ring's last payment comes before the others, since its alert shows them all.
    """
    chooser, rows = policy.chooser, np.flatnonzero(chosen)
    priority = chooser.usual.priority(candidates.strength[rows], candidates.amounts[rows])
    rows = rows[chooser.are_sure(candidates, rows) & (priority > policy.deferred.least_priority)]
    if not len(rows):
        return
    is_strong = np.zeros_like(chosen)
    is_strong[rows] = True
    rows = np.array(chooser.eligible_of_window(candidates, is_strong, TOP_BUDGETS), np.int64)
    ranked = rows[np.argsort(~closes_ring(candidates, rows), kind="stable")].tolist()
    candidates.expect(ranked)
    left = max(min(MOST_A_WINDOW, MOST_A_SECOND * policy.window_us // SECOND_US), 1)
    covered, in_vain = set[int](), 0
    for row, ends in zip(ranked, candidates.ends[:, ranked].T.tolist(), strict=True):
        if not left or in_vain >= MOST_IN_VAIN:
            return
        if covered.isdisjoint(ends) and all(
            is_wanted(row, each) for each in cases.of_accounts(ends)
        ):
            left -= 1
            if not (case_id := candidates.case_of(row, cases)) or is_wanted(row, case_id):
                yield candidates.explain(row)
            else:
                covered.add(chief_party(candidates.explain(row)).key)
                in_vain += 1


def _would_be_news(cases: Cases, case_id: str, amount: float) -> bool:
    return not cases.has_model_alert(case_id) or amount > FAR_MORE * cases.largest(case_id)
