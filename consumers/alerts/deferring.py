"""Which cases join the `DeferredAlerts`, and which leave them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.alerts.cases import Cases, DraftCases, is_new_money
from eddywatch.consumers.alerts.deferred import WAITING_PERIODS, Deferred
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.issued import released_stage
from eddywatch.consumers.alerts.money import is_far_more
from eddywatch.consumers.alerts.policy import Alerted, Policy
from eddywatch.consumers.alerts.ties import chief_party, new_case_id
from eddywatch.stream.times import SECOND_US, format_instant
from eddywatch.stream.transactions import Transactions

TOP_BUDGETS = 1
"""To wait, a score must be one that the budget would pay for in an ordinary window. With 4, as for
other alerts, the late alerts on development streams were less often true than the rest."""

MOST_A_WINDOW, MOST_A_SECOND = 500, 5
"""Transactions that are explained in order to wait. Each takes about a millisecond."""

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
            and is_new_money(cases, each.case_id, each.amount)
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
    for each in _strong(policy, candidates, is_left, cases, set()):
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
    """Explains those that `hold` is likely to, by a trial run that changes nothing."""
    cases, taken = DraftCases(policy.cases), set[str]()
    for each in _strong(policy, candidates, wanted, cases, taken):
        taken.add(case_id := candidates.case_of(each.row, cases) or new_case_id(each))
        cases.admit(case_id, candidates.ties(each.row), candidates.index)


def _strong(
    policy: Policy,
    candidates: WindowCandidates,
    chosen: NDArray[np.bool_],
    cases: Cases | DraftCases,
    taken: set[str],
) -> Iterator[Explanation]:
    """Those of these rows that are sure, and in no case or the best yet of theirs, best first.

    The `taken` cases need no more. A ring's last payment comes before the others, since its alert
    shows them all.
    """
    ranked, covered, in_vain = _ranked(policy, candidates, chosen), set[int](), 0

    def is_best(row: int, case_id: str) -> bool:
        is_news = case_id not in taken and is_new_money(cases, case_id, candidates.amounts[row])
        return is_news and _beats(policy, candidates, row, policy.deferred.by_case.get(case_id))

    def is_wanted(row: int) -> bool:
        ends = candidates.parties(row)
        return covered.isdisjoint(ends) and all(is_best(row, e) for e in cases.of_accounts(ends))

    most = max(min(MOST_A_WINDOW, MOST_A_SECOND * policy.window_us // SECOND_US), 1)
    for each in islice(candidates.explain_each(ranked, is_wanted), most):
        if not (case_id := candidates.case_of(each.row, cases)) or is_best(each.row, case_id):
            yield each
        else:
            covered.add(chief_party(each).key)
            if (in_vain := in_vain + 1) == MOST_IN_VAIN:
                return


def _ranked(policy: Policy, candidates: WindowCandidates, chosen: NDArray[np.bool_]) -> list[int]:
    chooser, rows = policy.chooser, np.flatnonzero(chosen)
    if not len(rows):
        return []
    priority = chooser.usual.priority(candidates.strength[rows], candidates.amounts[rows])
    is_strong = np.zeros_like(chosen)
    is_strong[rows] = priority > policy.deferred.least_priority
    is_strong[rows] &= chooser.are_sure(candidates, rows)
    rows = np.array(chooser.eligible_of_window(candidates, is_strong, TOP_BUDGETS), np.int64)
    return rows[np.argsort(~candidates.closes_ring[rows], kind="stable")].tolist()


def _beats(policy: Policy, candidates: WindowCandidates, row: int, rival: Deferred | None) -> bool:
    """Whether it should take the place of the one that waits in its case."""
    if not rival or is_far_more(amount := candidates.amounts[row], rival.amount):
        return True
    if rival.index >= candidates.index:
        return False
    figures = np.array([[candidates.strength[row], rival.strength], [amount, rival.amount]])
    own, theirs = policy.chooser.usual.priority(*figures)
    return bool(own > theirs)
