"""What the detectors of the arrival pass learn from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import Evidence
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import ARRIVAL_FEATURES, as_rows


@dataclass(frozen=True)
class ArrivalExamples:
    """Transactions sampled from a whole history, as `tabulate` gives them."""

    patterns: list[str]
    """The names of the columns after the `ARRIVAL_FEATURES`."""

    teaching: LabelledRows
    """Without labels, real rows count as clean. If any detector `learns_from_schemes`, there are
    planted rows too, which count as fraud."""

    validation: LabelledRows | None
    """The later ones, if there are labels."""

    seed: int


def tabulate(
    batch: Batch, patterns: Evidence, features: tuple[str, ...] = ARRIVAL_FEATURES
) -> NDArray[np.float32]:
    """A row for each transaction: these features, and then each pattern's evidence."""
    return np.column_stack([as_rows(batch.features, features), *patterns.values()])
