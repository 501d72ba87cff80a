"""The ceiling on alerts."""

import math

import torch
from torch import Tensor

from eddywatch.consumers.settings import AlertSettings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.stream.state import State
from eddywatch.stream.times import DAY_US

_FIRST_CREDIT = 0.999  # so that the total is rounded up, and a short file can have one alert
_SHARE_MEMORY = 0.95


class Budget:
    """A token bucket. Over any stream, alerts never pass what it has earned, rounded up."""

    def __init__(self, settings: AlertSettings, window_us: int) -> None:
        self._settings, self._window_us = settings, window_us
        self._tokens = _FIRST_CREDIT
        self._earned = self._seen = 0.0
        self.strengths = StreamingECDF.of(torch.zeros(1, 0))
        """The past of the model in force, on its own scale."""

    @property
    def left(self) -> int:
        return math.floor(self._tokens + 1e-9)

    @property
    def share(self) -> float:
        """Of recent transactions, the share that the budget would pay for."""
        return min(self._earned / max(self._seen, 1), 1)

    def earn(self, transactions: int, windows: int) -> None:
        per_day, carry_over = self._settings.alerts_per_day, self._settings.alert_carry_over
        if per_day is None:
            earned, idle = self._settings.alert_rate * transactions, 0.0
        else:
            each = per_day * self._window_us / DAY_US
            earned, idle = each * min(windows, 1), each * max(windows - 1, 0)
        self._tokens = min(self._tokens + idle, carry_over + _FIRST_CREDIT) + earned
        self._earned = self._earned * _SHARE_MEMORY + earned
        self._seen = self._seen * _SHARE_MEMORY + transactions

    def worth_it(self, strength: Tensor) -> Tensor:
        """Whether each would be among the best that this budget can pay for, going by the past.

        Without this, where there is more evidence than budget, whatever came first would use it up.
        It relaxes as unspent budget builds up.
        """
        saved = min(self._tokens / (self._settings.alert_carry_over + 1), 1)
        return self.strengths.share_above(strength[None])[0] <= self.share * (2 + 4 * saved)

    def spend(self, alerts: int, strengths: Tensor) -> None:
        """`strengths` is the `histogram` of the whole window's."""
        self._tokens = max(self._tokens - alerts, 0)  # no debt for what other settings let through
        self.strengths = self.strengths.learned(strengths)

    def state(self) -> State:
        totals = [self._tokens, self._earned, self._seen]
        return {"totals": totals, "strengths": self.strengths.counts}

    def restore(self, state: State) -> None:
        self._tokens, self._earned, self._seen = state["totals"]
        self.strengths = StreamingECDF(state["strengths"])
