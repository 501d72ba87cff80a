"""A model's detectors that score on arrival."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import ArrivalDetector, Evidence
from eddywatch.models.base_detector import BaseDetector, Signal
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.store.batch import Batch


class ArrivalEnsemble:
    """Those among some detectors that score on arrival. It has no state."""

    def __init__(self, detectors: Sequence[BaseDetector], timer: Timer = untimed) -> None:
        self.detectors = {d.name: d for d in detectors if isinstance(d, ArrivalDetector)}
        self.patterns = [name for name, each in self.detectors.items() if each.kind == "evidence"]
        self._timer = timer

    @property
    def signals(self) -> tuple[Signal, ...]:
        return tuple(each.signal for each in self.detectors.values())

    def score(self, batch: Batch) -> NDArray[np.float32]:
        """[rows, detectors]: each one's raw score."""
        with self._timer("patterns"):
            patterns = self.evidence(batch)
        with self._timer("arrival"):
            found = {**patterns, **{d.name: _checked(d, batch, patterns) for d in self._others}}
        raw = np.empty((len(self.detectors), len(batch)), np.float32)
        for row, name in zip(raw, self.detectors, strict=True):
            row[:] = found[name]
        return raw.T

    def evidence(self, batch: Batch) -> Evidence:
        return {name: _checked(self.detectors[name], batch, {}) for name in self.patterns}

    def evidence_in(self, raw: NDArray[np.float32]) -> Evidence:
        """The same from what `score` gave."""
        columns = dict(zip(self.detectors, raw.T, strict=True))
        return {name: columns[name] for name in self.patterns}

    def completed(self, batch: Batch, raw: NDArray[np.float32] | None) -> NDArray[np.float32]:
        """`score`, given what it gave on arrival, with NaN for the rows that came before the model.

        Such a row scores 0 if its edge has left the log.
        """
        if raw is None:
            raw = np.full((len(batch), len(self.detectors)), np.nan, np.float32)
        if np.isnan(raw).any():
            rows = np.flatnonzero(np.isnan(raw).any(1) & (batch.positions >= 0))
            raw = np.where(np.isnan(raw), np.float32(0), raw)
            raw[rows] = self.score(batch if len(rows) == len(batch) else batch.take(rows))
        return raw

    @cached_property
    def _others(self) -> list[ArrivalDetector]:
        return [each for name, each in self.detectors.items() if name not in self.patterns]


def _checked(detector: ArrivalDetector, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
    scores = detector.score(batch, patterns if detector.reads_patterns else {})
    if not isinstance(scores, np.ndarray) or scores.shape != (len(batch),):
        came = list(scores.shape) if isinstance(scores, np.ndarray) else type(scores).__name__
        raise EddywatchError(
            f"The detector {detector.name} must give a NumPy array of shape [{len(batch)}], with a"
            f" score for each transaction, and gave {came}."
        )
    return scores
