"""The Bitcoin OTC and Alpha ratings as windows of transactions. A negative rating is label 1."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eddywatch.stream.transactions import Transactions, Window

NAMES = ("otc", "alpha")
PROTOCOLS = ("stream", "paper")
WINDOW_US = 1_200_000 * 10**6
FIRST_WINDOW = 1000
"""Windows are aligned to the epoch, so the first rating is moved to the start of this one."""

_COUNTS = {  # ratings, users, windows; then the stream protocol's test ratings and negatives
    "otc": (35_592, 5_881, 138, 5_489, 801),
    "alpha": (24_186, 3_783, 137, 3_851, 578),
}


class Split(NamedTuple):
    """The indexes of the windows with which validation and test begin."""

    validation_from: int
    test_from: int


@dataclass(frozen=True)
class Ratings:
    windows: list[Window]
    """The ones that are not empty. The rating is the label only: there is no amount."""

    splits: dict[str, Split]
    """By protocol: `stream` cuts at 70% and 85% of the ratings, `paper` at windows 95 and 109."""


def load(folder: Path | str, name: str) -> Ratings:
    """`otc` or `alpha`, from SNAP's file in the folder's `bitcoin/`."""
    path = Path(folder) / "bitcoin" / f"soc-sign-bitcoin{name}.csv"
    rows = np.loadtxt(path, delimiter=",")
    rater, ratee, rating, seconds = rows[rows[:, 3].argsort(kind="stable")].T
    ts_us = np.round((seconds - seconds[0]) * 1e6).astype(np.int64) + FIRST_WINDOW * WINDOW_US
    indexes, negative = ts_us // WINDOW_US, rating < 0
    splits = {
        "stream": Split(*(int(indexes[int(share * len(rows))]) for share in (0.70, 0.85))),
        "paper": Split(FIRST_WINDOW + 95, FIRST_WINDOW + 95 + 14),
    }

    tested = negative[indexes >= splits["stream"].test_from]
    users, windows = len(np.union1d(rater, ratee)), int(indexes[-1]) - FIRST_WINDOW + 1
    if (counts := (len(rows), users, windows, len(tested), int(tested.sum()))) != _COUNTS[name]:
        raise ValueError(
            f"{path} is not SNAP's file: its ratings, users, windows, test ratings and negative "
            f"test ratings number {counts}, and {_COUNTS[name]} were expected."
        )

    ids, src, dst = (each.astype(int).astype(str) for each in (np.arange(len(rows)), rater, ratee))
    ratings = Transactions.of(
        ids.tolist(), src.tolist(), dst.tolist(), ts_us, label=negative.astype(np.int8)
    )
    return Ratings([Window(int(i), ratings.take(indexes == i)) for i in np.unique(indexes)], splits)
