"""The charts' geometry, in percent of the plot, so that they fit any width with text unscaled."""

import math
from dataclasses import dataclass

import numpy as np

from eddywatch.consumers.report.precision import OperatingPoint, ScoresByLabel
from eddywatch.consumers.report.text import moment
from eddywatch.consumers.report.time_histogram import TimeHistogram
from eddywatch.stream.times import DAY_US, MINUTE_US

_TIME_TICKS = 4
_LEAST_SLOTS = 12  # so that a single window is a bar and not a wall
_USUAL_BUDGETS = (0.0001, 0.001, 0.005, 0.01, 0.05, 0.25)
_CURVE_POINTS = 160


def ceiling(counts: list[int]) -> int:
    """A round number for the top of an axis."""
    most = max(*counts, 1)
    unit = 10 ** (len(str(most)) - 1)
    return math.ceil(most / unit) * unit


def slot_width(bins: int) -> float:
    return 100 / max(bins, _LEAST_SLOTS)


def time_ticks(histogram: TimeHistogram) -> list[tuple[float, str]]:
    """The time axis's ticks: each one's position in percent, and its label."""
    bins = len(histogram.series("windows"))
    step = math.ceil(max(bins, _LEAST_SLOTS) / _TIME_TICKS)
    if step * histogram.bin_us >= DAY_US:
        part = slice(0, 10)
    else:
        part = slice(5, 16) if step * histogram.bin_us >= MINUTE_US else slice(11, 19)
    return [
        (place * slot_width(bins), moment(histogram.start_us + place * histogram.bin_us)[part])
        for place in range(0, bins, step)
    ]


@dataclass(frozen=True)
class BudgetChart:
    """A chart of precision and recall over a logarithmic axis of budgets that ends at 100%."""

    decades: int
    curve: list[OperatingPoint]
    usual: list[OperatingPoint]

    def x(self, budget: float) -> float:
        return round(100 * max(1 + math.log10(budget) / self.decades, 0), 2)

    def line(self, measure: str) -> str:
        points = ((each.budget, getattr(each, measure)) for each in self.curve)
        return " ".join(f"{self.x(x)},{100 * (1 - y):.2f}" for x, y in points if y is not None)


def budget_chart(scores: ScoresByLabel) -> BudgetChart:
    total = scores.label_counts.total
    decades = min(max(int(math.log10(total)) - 1, 1), 5)  # from about ten alerts
    return BudgetChart(
        decades,
        curve=scores.at(np.logspace(-decades, 0, _CURVE_POINTS)),
        usual=scores.at([budget for budget in _USUAL_BUDGETS if budget * total >= 1]),
    )
