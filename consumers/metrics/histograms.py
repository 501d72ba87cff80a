"""Histograms with a value for each transaction, which are too many to observe one by one."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry
from prometheus_client.core import HistogramMetricFamily

from eddywatch.stream.times import MINUTE_US, SECOND_US

LATENCY_BOUNDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 60.0)

PLAUSIBLE_DELAY_US = MINUTE_US
"""The longest that a record is believed to take from its producer to its partition."""


class ArrayHistogram:
    """A histogram that takes a whole array at once."""

    def __init__(
        self, registry: CollectorRegistry, name: str, meaning: str, bounds: Sequence[float]
    ) -> None:
        self._name, self._meaning, self._bounds = f"eddywatch_{name}", meaning, np.array(bounds)
        self._tally = (np.zeros(len(bounds) + 1, np.int64), 0.0)
        registry.register(self)

    def observe(self, values: NDArray[np.floating]) -> None:
        counts, total = self._tally
        added = np.bincount(self._bounds.searchsorted(values), minlength=len(counts))
        self._tally = (counts + added, total + float(values.sum()))

    def collect(self) -> Iterable[HistogramMetricFamily]:
        counts, total = self._tally
        bounds = [*map(str, self._bounds.tolist()), "+Inf"]
        buckets = list(zip(bounds, counts.cumsum().tolist(), strict=True))
        yield HistogramMetricFamily(self._name, self._meaning, buckets, total)


class ArrivalLatency:
    """The histogram of the time from publishing a transaction to having scored it on arrival.

    Transactions count as scored in the order in which they were read. On a live stream they are,
    and in a backlog that still gives the right sum.
    """

    def __init__(self, registry: CollectorRegistry) -> None:
        meaning = "From publishing to the score on arrival, and the commit of any output."
        self._seconds = ArrayHistogram(registry, "arrival_latency_seconds", meaning, LATENCY_BOUNDS)
        self.begin(0, 0)

    def begin(self, unscored: int, now_us: int) -> None:
        """After a recovery, which has found so many waiting."""
        self._started_us, self._unscored = deque([np.full(unscored, now_us)]), unscored

    def start(self, published_us: NDArray[np.int64], caught_up_us: int, now_us: int) -> None:
        """For transactions that have just been read, with Kafka's timestamps.

        A producer may set any timestamp. So the time of reading stands in for one in the future, or
        from long before `caught_up_us`, when the partition did not yet have the record.
        """
        is_plausible = (caught_up_us - PLAUSIBLE_DELAY_US < published_us) & (published_us < now_us)
        self._started_us.append(np.where(is_plausible, published_us, now_us))
        self._unscored += len(published_us)

    def finish(self, unscored: int, now_us: int) -> None:
        """All but so many have been scored."""
        while (count := self._unscored - unscored) > 0:
            started_us = self._started_us.popleft()
            if len(started_us) > count:
                self._started_us.appendleft(started_us[count:])
            self._seconds.observe((now_us - started_us[:count]) / SECOND_US)
            self._unscored -= min(count, len(started_us))
