"""The ceiling on alerts."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.consumers.settings import AlertSettings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.stream.state import State
from eddywatch.stream.times import DAY_US

_FIRST_CREDIT = 0.999  # so that the total is rounded up, and a short file can have one alert
_SHARE_MEMORY = 0.95  # about twenty windows, so that a quiet one does not move the bar
_TRUSTED_US = DAY_US  # past the oldest open window, so that a wrong clock earns no more than this


class Budget:
    """A token bucket for both passes. Over any stream, alerts never pass what it has earned,
    rounded up.

    It earns with each transaction, or with event time, and is settled as each window is decided.
    In between, its balance follows from a transaction's number and time alone, and so does not
    depend on how the stream was cut into batches.
    """

    def __init__(self, settings: AlertSettings, window_us: int) -> None:
        self._settings, self._window_us = settings, window_us
        self._tokens, self._spent = _FIRST_CREDIT, 0.0  # at the last settlement, and since
        self._settled = 0  # the transactions until then
        self._settled_window: int | None = None
        self._earned = self._seen = 0.0
        self.strengths = StreamingECDF.of(torch.zeros(1, 0))
        """The past of the window pass of the model in force, on its own scale."""

    @property
    def share(self) -> float:
        """Of recent transactions, the share that the budget would pay for."""
        if self._settings.alerts_per_day is None or not self._seen:
            return self._settings.alert_rate
        return min(self._earned / max(self._seen, 1), 1)

    @property
    def spent(self) -> float:
        """On arrivals, since the last window was settled."""
        return self._spent

    def balance(self, number: int, ts_us: int) -> float:
        """As the transaction with this number and this time arrives."""
        if self._settled_window is not None:
            ts_us = min(ts_us, (self._settled_window + 2) * self._window_us + _TRUSTED_US)
        index, into_us = divmod(ts_us, self._window_us)
        return self._balance(number - self._settled, index, into_us / self._window_us)

    def at_close(self, index: int, transactions: int) -> float:
        """The balance once the next window, with so many transactions, has earned its part."""
        return self._balance(transactions, index, 1)

    def spend(self, balance: float) -> None:
        """On one alert, from this balance. What other settings let through leaves no debt."""
        self._spent += min(max(balance, 0), 1)

    def settle(self, index: int, transactions: int) -> float:
        """Takes in what a window has earned, and gives the balance for its alerts."""
        is_new = self._settled_window is None or index > self._settled_window
        self._earned = self._earned * _SHARE_MEMORY + self._per_window * is_new
        self._seen = self._seen * _SHARE_MEMORY + transactions
        self._tokens, self._spent = self.at_close(index, transactions), 0.0
        self.skip(transactions)
        self._settled_window = index if is_new else self._settled_window
        return self._tokens

    def spend_settled(self, alerts: int) -> None:
        """On the alerts of the window that was just settled."""
        self._tokens -= min(max(self._tokens, 0), alerts)

    def expiring(self) -> int:
        """Of the alerts that the window just settled has, those that cannot be carried over."""
        return max(whole_alerts(self._tokens) - self._settings.alert_carry_over, 0)

    def skip(self, transactions: int) -> None:
        """Passes over transactions of history, which earn nothing."""
        self._settled += transactions

    def state(self) -> State:
        return {
            "totals": [self._tokens, self._earned, self._seen],
            "settled": [self._spent, self._settled, self._settled_window],
            "strengths": self.strengths.counts,
        }

    def restore(self, state: State) -> None:
        self._tokens, self._earned, self._seen = state["totals"]
        self._spent, self._settled, self._settled_window = state["settled"]
        self.strengths = StreamingECDF(state["strengths"])

    @property
    def _per_window(self) -> float:
        return (self._settings.alerts_per_day or 0) * self._window_us / DAY_US

    def _balance(self, transactions: int, index: int, part: float) -> float:
        """After so many more transactions, and this part of the way through this window."""
        passed = 1 if self._settled_window is None else index - self._settled_window
        if self._settings.alerts_per_day is None:
            idle, earned = 0.0, self._settings.alert_rate * transactions
        else:
            idle, earned = (self._per_window * n for n in (max(passed - 1, 0), part * (passed > 0)))
        carried = min(self._tokens + idle, self._settings.alert_carry_over + _FIRST_CREDIT)
        return carried + earned - self._spent


def whole_alerts(balance: float) -> int:
    return max(math.floor(balance + 1e-9), 0)


def share_above(past: StreamingECDF, strength: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each strength, the share of this past that was higher."""
    return past.share_above(torch.from_numpy(strength)[None])[0].numpy()
