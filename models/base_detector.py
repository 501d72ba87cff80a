"""What all detectors have in common, in either pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor

from eddywatch.models.explain.evidence import Leg, Reason
from eddywatch.stream.features import FeatureSet
from eddywatch.stream.state import State


class DetectorOptions(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base of a detector's parameters. Users set them with --detector-options."""


@dataclass(frozen=True)
class Signal:
    """A description of a detector's scores, for the score fusion."""

    name: str
    kind: Literal["anomaly", "log_odds", "evidence"] = "anomaly"
    """`anomaly`: higher is odder, on any scale. `log_odds`: likewise, but in a model with labels
    it is the log-odds of fraud. `evidence`: the log-likelihood ratio of a pattern, or 0."""

    vote: str | None = None
    """Without labels, detectors that mostly agree share the vote that they name."""

    is_primary: bool = False
    """With labels, the primary detectors share the say until the labels clearly say otherwise."""


class Attribution(NamedTuple):
    """A feature attribution: how much each feature raised some transactions' scores."""

    features: tuple[tuple[str, str], ...]
    """For each column, `sender`, `receiver` or `transaction`, and the name of a feature.
    The columns of any other party are left out of the reasons."""

    values: Tensor
    """[rows, features]."""


class BaseDetector:
    """A detector's name, options and weights. Subclass `StreamDetector` or `ArrivalDetector`.

    The model calibrates its scores, and saves its options and weights, so no stored format knows of
    any one detector.

    Args:
        features: The features that the model reads.
        options: An instance of the class's `Options`.
    """

    name: str
    Options: ClassVar[type[DetectorOptions]] = DetectorOptions

    kind: Literal["anomaly", "log_odds", "evidence"] = "anomaly"
    vote: str | None = None
    is_primary = False
    """These three are as in `Signal`."""

    needs_labels = False
    """If so, a model without labels goes without it."""

    learns_from_schemes = False
    """If so, then without labels it learns from schemes that are planted in the history."""

    reads_patterns = False
    """If so, it is given the patterns' evidence, and a model drops it with them."""

    reads: tuple[str, ...] = ()
    """The other detectors whose scores on arrival it reads. A model drops it with them. One that
    reads them in `sample` must name them here by then."""

    stage = "custom"
    """Its label in the metric of time spent."""

    def __init__(self, features: FeatureSet, options: Any) -> None:
        self.features, self.options = features, options

    @property
    def signal(self) -> Signal:
        return Signal(self.name, self.kind, self.vote, self.is_primary)

    def weights(self) -> State:
        """All that it has learned, as tensors and JSON values. Nothing else of `fit` is saved."""
        return {}

    def load(self, weights: State, device: torch.device) -> None:
        """Takes what `weights` gave, with its tensors on the CPU, to score on this device."""

    def reason(self, leg: Leg, signal: float, legs: Sequence[Leg]) -> Reason | None:
        """Its own words for an alert to which it contributed.

        Args:
            leg: The transaction that alerts.
            signal: Its score for that transaction. For an `AccountDetector`, it is the one that
                the transaction got from its two accounts.
            legs: An `ArrivalDetector`'s `supporting_legs`.
        """
        return None
