"""Counts over time, in bins that widen as the stream grows."""

from collections import Counter, defaultdict

from eddywatch.consumers.report.precision import LabelCounts

MOST_BINS = 120


class TimeHistogram:
    """A histogram over time of transactions and alerts, whose bins double to stay few."""

    def __init__(self, window_us: int) -> None:
        self.window_us = window_us
        self.totals = Counter[str]()
        self._first = self._last = 0
        self._width = 1  # in windows
        self._bins = defaultdict[int, Counter[str]](Counter)

    @property
    def start_us(self) -> int:
        return self._first * self.window_us

    @property
    def end_us(self) -> int:
        return (self._last + 1) * self.window_us

    @property
    def bin_us(self) -> int:
        return self._width * self.window_us

    def add(self, index: int, transactions: int, alerts: LabelCounts, withheld: int) -> None:
        if not self._bins:
            self._first = index
        self._last = index
        while (index - self._first) // self._width >= MOST_BINS:
            self._widen()
        counts = {
            "windows": 1,
            "transactions": transactions,
            "alerts": alerts.total,
            "fraud": alerts.fraud,
            "withheld": withheld,
        }
        self._bins[(index - self._first) // self._width].update(counts)
        self.totals.update(counts)

    def series(self, name: str) -> list[int]:
        """The count in every bin from the first to the last, including the empty ones."""
        return [self._bins[place][name] for place in range(max(self._bins) + 1)]

    def _widen(self) -> None:
        narrow, self._bins = self._bins, defaultdict(Counter)
        self._width *= 2
        for place, counts in narrow.items():
            self._bins[place // 2].update(counts)
