"""The interface of the detectors that score on arrival: the patterns and the arrival model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.base_detector import Attribution, BaseDetector
from eddywatch.stream.store.batch import Batch

if TYPE_CHECKING:
    from eddywatch.models.arrival.examples import ArrivalExamples

Evidence: TypeAlias = Mapping[str, NDArray[np.float32]]
"""Each pattern's score for each row of a batch, by the pattern's name."""

LEAST_EVIDENCE = 3.0
"""For a pattern to be named: it is then twenty times likelier than chance."""


class ArrivalDetector(BaseDetector, ABC):
    """A detector that scores each transaction as it arrives, on the CPU.

    A row's score must follow from that row's features, and from the edges that its own edge leads
    back to. It is then the same however the stream is cut into batches, and at any later time.

    Example:
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.stream.store.store import GraphStore
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class Haste(ArrivalDetector):
        ...     name = "haste"
        ...     def score(self, batch, patterns):
        ...         return -batch.features["sender"]["pause_s"]
        >>> paid = Transactions.of(["t1", "t2"], [*"AB"], [*"BC"], [0, 2_000_000], 50.0)
        >>> batch = GraphStore(60_000_000).push(Window(0, paid)).batch
        >>> float(Haste(ALL_FEATURES, Haste.Options()).score(batch, {})[1])
        -2.0
    """

    @abstractmethod
    def score(self, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
        """[rows]: higher is more suspicious. `patterns` is empty unless it `reads_patterns`."""

    def fit(self, examples: "ArrivalExamples") -> None:
        """Learns from a sample of the whole history, less the part that validates."""

    def catch_up(self, examples: "ArrivalExamples") -> None:
        """With labels, once the fusion is fixed: learns from the part that validates too."""

    def attribute(self, batch: Batch, patterns: Evidence) -> Attribution | None:
        """The features behind these rows' scores. Reasons then state those features' figures."""
        return None

    def supporting_legs(self, batch: Batch) -> list[list[int]]:
        """For each row, the positions in the log of the transactions that its `reason` tells of."""
        return [[] for _ in range(len(batch))]
