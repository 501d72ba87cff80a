"""Numbers that move from one of an account's payments to the next, such as a balance."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from eddywatch.stream.typologies.background import Floats, Ints, decimals_of
from eddywatch.stream.typologies.record.context import first_where
from eddywatch.stream.typologies.record.field import Field
from eddywatch.stream.typologies.record.ordering import NO_ROW


def moved(rng: Generator, field: Field, rows: Ints, peers: Ints) -> Floats:
    """These rows' numbers, each moved as far as a peer's had since its last payment.

    A real balance is hardly ever the same twice running, so a plain copy would stand out.
    """
    numbers, (before, after) = field.numbers, field.by_account.neighbours()
    steps, peer = np.zeros(len(numbers)), first_where(peers, field.has_past[peers])
    steps[after] = np.nan_to_num(np.arcsinh(numbers[after]) - np.arcsinh(numbers[before]))
    step = steps[np.where(peer == NO_ROW, rng.choice(after, len(peer)), peer)]
    return np.sinh(np.arcsinh(numbers[rows]) + step).clip(np.nanmin(numbers), np.nanmax(numbers))


def covering(numbers: Floats, owed: Floats, ratios: Floats) -> Floats:
    """Raises those that are short to so many times what is owed, and at least to that."""
    return np.where(numbers < owed, owed * np.fmax(ratios, 1), numbers)


def as_text(field: Field, history: pa.ChunkedArray, numbers: Floats) -> Any:
    """Rounded up to the decimals that the field has. NaN is a missing value.

    A number that the history has is spelled as it is there, or it would pass for a new value.
    """
    unit = 10.0 ** decimals_of(field.numbers[~np.isnan(field.numbers)])
    rounded = np.ceil((numbers * unit).round(3)) / unit
    planted = pa.array(rounded, mask=np.isnan(rounded))
    as_there = history.take(pc.index_in(planted, pa.array(field.numbers)))
    return pc.coalesce(as_there, planted.cast(pa.large_string()))
