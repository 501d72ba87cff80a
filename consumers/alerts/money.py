"""How much the money at stake counts in the choice of alerts."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # it imports torch, which the report does without
    from eddywatch.stream.state import State

FAR_MORE = 10
"""So many times an amount is of another order, which fees and split payments do not explain."""

_EXPONENT = 0.1
"""Ten times the money counts as 26% more strength. On real transfers with planted schemes, that
caught as many schemes as strength alone."""

_KEPT = 0.95  # by each window, so that the usual amount is that of about the last twenty
_LEAST_MULTIPLE = 1e-3  # so that strength still ranks payments of nothing, as in card testing
_MOST_MULTIPLE = 1e300  # so that a priority is finite


def is_far_more(amounts: Any, than: Any) -> Any:
    """For numbers or arrays. It is false where either is NaN."""
    return amounts > FAR_MORE * than


class UsualAmount:
    """The geometric mean of the stream's recent amounts. Money is measured against it, so that the
    currency does not matter."""

    def __init__(self) -> None:
        self._log_sum = self._count = 0.0

    def learn(self, amounts: NDArray[np.float64]) -> None:
        """Takes in a window's."""
        logs = np.log(amounts[amounts > 0])
        self._log_sum = self._log_sum * _KEPT + float(logs.sum())
        self._count = self._count * _KEPT + len(logs)

    def priority(
        self, strength: NDArray[np.float64], amounts: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """strength * (amount / the usual amount) ** 0.1, or the strength if either is unknown."""
        multiples = np.minimum(np.maximum(amounts / self._value, _LEAST_MULTIPLE), _MOST_MULTIPLE)
        return strength * np.where(np.isnan(multiples), 1, multiples) ** _EXPONENT

    def is_ordinary(self, amounts: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each is known to be less than `FAR_MORE` times the usual amount."""
        return amounts < FAR_MORE * self._value

    def state(self) -> "State":
        return {"log_sum": self._log_sum, "count": self._count}

    def restore(self, state: "State") -> None:
        self._log_sum, self._count = state["log_sum"], state["count"]

    @property
    def _value(self) -> float:
        return float(np.exp(self._log_sum / self._count)) if self._count else np.nan
