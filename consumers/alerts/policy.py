"""The alert policy's parts and state. `on_arrival` and `on_close` take its decisions."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.budget import Budget
from eddywatch.consumers.alerts.candidates import Candidates, WindowCandidates
from eddywatch.consumers.alerts.cases import Cases
from eddywatch.consumers.alerts.cash_outs import CashOuts
from eddywatch.consumers.alerts.choosing import Chooser
from eddywatch.consumers.alerts.deferred import DeferredAlerts
from eddywatch.consumers.alerts.feedback import Feedback
from eddywatch.consumers.alerts.flood import FloodLimit
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.issuing import Issuer
from eddywatch.consumers.alerts.screening import Screener
from eddywatch.consumers.alerts.swaps import Swaps
from eddywatch.consumers.alerts.threshold import Threshold
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.model import Model
from eddywatch.stream.state import State

Alerted: TypeAlias = Mapping[int, str]
"""A recorded decision: the payment keys that alerted, each with its `Issued.stage`."""


class Policy:
    """The alert policy, with one budget and one set of cases for both passes.

    A transaction alerts if its strength is at least `ScoreFusion.least_strength` or it is a
    plausible cash-out, none of its accounts is on the allow-list, and the `Chooser` finds room in
    the budget and its case. With --alert-threshold, only its score, the allow-list and the
    `FloodLimit` decide. One that does not alert on arrival has a second chance when its window
    closes, and a strong new case then waits among the `DeferredAlerts`.

    One that the `Screener` chooses alerts on arrival whatever those say, and uses none of them up.
    """

    def __init__(self, settings: EngineSettings, window_us: int) -> None:
        self.window_us = window_us
        self.allowed, self.screener = AllowList(), Screener(window_us)
        self.feedback = Feedback(settings.seed)
        self.threshold = Threshold(settings.alert_threshold)
        self.budget = Budget(settings, window_us)
        self.issued = IssuedAlerts()
        self.cases, self.cash_outs = Cases(), CashOuts()
        self.chooser, self.flood = Chooser(self.budget, self.cases), FloodLimit(window_us)
        self.deferred = DeferredAlerts(self.chooser.usual)
        self.swaps = Swaps(self.feedback, self.cases, is_on=settings.graphucb_swaps)
        self.issuer = Issuer(self.issued, self.feedback, self.cases, self.cash_outs, window_us)

    def has_budget(self, candidates: Candidates) -> bool:
        return self.threshold.under(candidates.model) is None

    def has_evidence(self, candidates: Candidates) -> NDArray[np.bool_]:
        """[rows]: whether each scores high enough to alert."""
        if (threshold := self.threshold.under(candidates.model)) is None:
            return candidates.strength >= self.chooser.least_strength(candidates)
        return -np.expm1(-candidates.strength) >= threshold

    def allows(self, candidates: Candidates) -> NDArray[np.bool_]:
        """[rows]: whether the allow-list, or a rule that suppresses, keeps each from alerting."""
        allowed = self.allowed.covers(candidates.batch.transactions)
        if isinstance(candidates, WindowCandidates):
            allowed |= candidates.suppressed
        return allowed

    def change_model(self, old: Model, new: Model, strengths: StreamingECDF) -> StreamingECDF:
        """Takes the new model's past strengths, and gives the old one's.

        After a refit, only cases with a pattern go on waiting. The others rest on what the old
        model took for usual. On a young stream of real transfers, nearly all of those were false.
        """
        if new.refit_of == old.id:
            self.deferred.keep(lambda each: each.has_pattern)
            self.feedback.keep_held(self.deferred.alert_ids)
        self.feedback.change_model(old, new)
        before, self.budget.strengths = self.budget.strengths, strengths
        tops = [each.top(self.budget.share) for each in (strengths, before)]
        if all(0 < each < math.inf for each in tops):
            self.deferred.rescale(tops[0] / tops[1])
        return before

    def erase(self, keys: list[int], waiting: int) -> None:
        """Forgets these accounts, of whose transactions so many will now be in no window."""
        self.budget.skip(waiting)
        self.feedback.erase(accounts := {*keys})
        self.cash_outs.erase(accounts)
        self.deferred.keep(lambda each: accounts.isdisjoint(each.accounts))
        self.feedback.keep_held(self.deferred.alert_ids)
        for key in keys:
            self.cases.remove(key)

    def state(self) -> State:
        parts = {name: getattr(self, name).state() for name in _SAVED}
        return parts | {"allowed": self.allowed.saved}

    def restore(self, state: State) -> None:
        self.allowed = AllowList.model_validate(state["allowed"])
        for name in _SAVED:
            getattr(self, name).restore(state[name])


_SAVED = (
    *("screener", "feedback", "threshold", "budget", "issued", "cases", "cash_outs"),
    *("chooser", "flood", "deferred", "swaps"),
)
