"""What an explanation is drawn from, fetched for several transactions at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eddywatch.models.arrival.detector import ArrivalDetector
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.attribution import CAUSES, share_out
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.history import Appearance, Subject, subjects_of
from eddywatch.stream.store.batch import Batch


@dataclass(frozen=True)
class Grounds:
    """All that a candidate's reasons are drawn from."""

    subject: Subject
    details: ScoreDetails
    causes: Tensor
    """The part of each of `CAUSES` in its score."""

    legs: dict[str, list[int]]
    """The `supporting_legs` of each detector that scored it on arrival."""


def grounds_of(
    batch: Batch,
    details: Sequence[ScoreDetails],
    latest: Sequence[tuple[Appearance, ...]],
    detectors: Mapping[str, BaseDetector],
) -> list[Grounds]:
    """For each row of a batch. `latest` has each one's `Subject.latest`."""
    on_arrival = [each for each in detectors.values() if isinstance(each, ArrivalDetector)]
    legs = {each.name: each.supporting_legs(batch) for each in on_arrival}
    causes = _causes(on_arrival, batch, details)
    return [
        Grounds(subject, details[at], causes[at], {name: each[at] for name, each in legs.items()})
        for at, subject in enumerate(subjects_of(batch, latest))
    ]


def _causes(
    detectors: Sequence[ArrivalDetector], batch: Batch, details: Sequence[ScoreDetails]
) -> Tensor:
    """[rows, `CAUSES`]: those of the window pass, if any, and these detectors' own."""
    total = torch.tensor([each.causes or [0.0] * len(CAUSES) for each in details])
    patterns = {
        each.name: np.array([row.signals[each.name] for row in details], np.float32)
        for each in detectors
        if each.kind == "evidence"
    }
    for each in detectors:
        if found := each.attribute(batch, patterns):
            share_out(found, torch.tensor([row.drivers[each.name] for row in details]), total)
    return total
