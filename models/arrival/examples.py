"""What the detectors of the arrival pass learn from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import Evidence
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.profile_inputs import ProfileInputs
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import ARRIVAL_FEATURES, as_rows
from eddywatch.stream.typologies.roles import PaymentKind

_CPU = torch.device("cpu")


class PlantedRows(NamedTuple):
    """Planted payments among real ones."""

    rows: LabelledRows
    kinds: list[PaymentKind]
    """Of the rows that have the label 1, in order."""


@dataclass(frozen=True)
class ArrivalExamples:
    """Transactions sampled from a whole history, as `tabulate` gives them.

    Each kind of sample is drawn when it is first asked for.
    """

    patterns: list[str]
    """The names of the columns after the `ARRIVAL_FEATURES`."""

    profiles: ProfileInputs
    """The last columns."""

    labelled: bool
    seed: int
    draw_real: Callable[[], tuple[LabelledRows, LabelledRows | None]]
    draw_planted: Callable[[], PlantedRows]

    @property
    def teaching(self) -> LabelledRows:
        """Without labels, all count as clean."""
        return self._real[0]

    @property
    def validation(self) -> LabelledRows | None:
        """The later ones, if there are labels."""
        return self._real[1]

    @property
    def planted(self) -> LabelledRows:
        """The payments of planted schemes as fraud, and real ones as clean."""
        return self._planted.rows

    @property
    def planted_kinds(self) -> list[PaymentKind]:
        """Of those payments, in order."""
        return self._planted.kinds

    @cached_property
    def _planted(self) -> PlantedRows:
        return self.draw_planted()

    @cached_property
    def _real(self) -> tuple[LabelledRows, LabelledRows | None]:
        return self.draw_real()


def tabulate(
    batch: Batch,
    patterns: Evidence,
    profiles: ProfileInputs,
    features: tuple[str, ...] = ARRIVAL_FEATURES,
) -> NDArray[np.float32]:
    """A row for each transaction: these features, each pattern's evidence, the strongest's, and
    these profiles.

    Through the strongest, what is learned of common patterns holds for rare ones too.
    """
    evidence = np.array([*patterns.values(), np.zeros(len(batch), np.float32)])
    evidence[-1] = evidence.max(0)
    of_fields = (each.numpy() for each in profiles.parts(batch.profiles, len(batch), _CPU))
    return np.concatenate([as_rows(batch.features, features), evidence.T, *of_fields], 1)
