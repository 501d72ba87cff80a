"""What an explanation is drawn from, fetched for several transactions at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import ArrivalDetector, Evidence
from eddywatch.models.arrival.model import ArrivalModel
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.attribution import CAUSES, share_out
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.history import Appearance, Subject, subjects_of
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.typologies.roles import Chances


@dataclass(frozen=True)
class Grounds:
    """All that a candidate's reasons are drawn from."""

    subject: Subject
    details: ScoreDetails
    causes: NDArray[np.float32]
    """The part of each of `CAUSES` in its score."""

    legs: dict[str, list[int]]
    """The `supporting_legs` of each detector that scored it on arrival."""

    kinds: Chances
    """Empty if no detector learned from planted schemes."""


def grounds_of(
    batch: Batch,
    details: Sequence[ScoreDetails],
    latest: Sequence[tuple[Appearance, ...]],
    detectors: Mapping[str, BaseDetector],
) -> list[Grounds]:
    """For each row of a batch. `latest` has each one's `Subject.latest`."""
    on_arrival = [each for each in detectors.values() if isinstance(each, ArrivalDetector)]
    patterns = {
        each.name: np.array([row.signals[each.name] for row in details], np.float32)
        for each in on_arrival
        if each.kind == "evidence"
    }
    # Most patterns match nothing, and each would search again to find that out.
    telling = (e for e in on_arrival if e.name not in patterns or patterns[e.name].any())
    legs = {each.name: each.supporting_legs(batch) for each in telling}
    causes, kinds = _interpreted(on_arrival, batch, details, patterns)
    return [
        Grounds(subject, details[at], causes[at], {n: e[at] for n, e in legs.items()}, kinds[at])
        for at, subject in enumerate(subjects_of(batch, latest))
    ]


def _interpreted(
    detectors: Sequence[ArrivalDetector],
    batch: Batch,
    details: Sequence[ScoreDetails],
    patterns: Evidence,
) -> tuple[NDArray[np.float32], Sequence[Chances]]:
    """Each row's causes, which are those of the window pass and these detectors', and its kinds."""
    total, kinds = np.zeros((len(batch), len(CAUSES)), np.float32), list[Chances]()
    total[:] = [each.causes for each in details] if details[0].causes else 0
    for each in detectors:
        found, own = (
            each.interpret(batch, patterns)
            if isinstance(each, ArrivalModel)
            else (each.attribute(batch, patterns), [])
        )
        if found:
            parts = torch.tensor([row.drivers[each.name] for row in details])
            share_out(found, parts, torch.from_numpy(total))
        kinds = kinds or own
    return total, kinds or [{}] * len(batch)
