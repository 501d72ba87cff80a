"""The charts' geometry, in percent of the plot, so that they fit any width with text unscaled."""

import math
from dataclasses import dataclass

import numpy as np

from eddywatch.consumers.report.cases import AlertStub
from eddywatch.consumers.report.precision import OperatingPoint, ScoresByLabel
from eddywatch.consumers.report.text import moment
from eddywatch.consumers.report.time_histogram import TimeHistogram
from eddywatch.consumers.report.traffic import Traffic
from eddywatch.consumers.report.withheld import Withheld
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
    bins = histogram.bins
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
class Timeline:
    """The period of a report, and its counts over time."""

    start_us: int
    end_us: int
    histogram: TimeHistogram
    series: dict[str, list[int]]
    """`alerts`, those on `fraud`, `withheld`, and `transactions` where they are known."""


def timeline(
    alerts: list[AlertStub],
    withheld: Withheld,
    traffic: Traffic | None,
    period_us: tuple[int | None, int | None],
) -> Timeline | None:
    """None if there is nothing to count."""
    times_us = {
        "alerts": np.array([each.ts_us for each in alerts], np.int64),
        "fraud": np.array([each.ts_us for each in alerts if each.is_fraud], np.int64),
        "withheld": withheld.ts_us,
    }
    if traffic and traffic.indexes:
        start_us, end_us = traffic.span_us
        histogram = TimeHistogram.over(start_us, end_us, traffic.window_us)
        starts_us = np.multiply(traffic.indexes, traffic.window_us)
        series = {"transactions": histogram.counts(starts_us, traffic.transactions)}
    elif len(every_us := np.concatenate([*times_us.values()])):
        start_us = int(every_us.min()) if period_us[0] is None else period_us[0]
        end_us = int(every_us.max()) + 1 if period_us[1] is None else period_us[1]
        histogram, series = TimeHistogram.over(start_us, end_us, None), {}
    else:
        return None
    series |= {name: histogram.counts(each) for name, each in times_us.items()}
    return Timeline(start_us, end_us, histogram, series)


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
