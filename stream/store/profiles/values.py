"""A column's values as keys and as numbers, straight from Arrow's buffers.

Going through Python's strings would take as long as all else that a profile does.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, inlined

MISSING = 0
"""The key of a missing value."""

_MINUS, _POINT, _ZERO = b"-.0"


class Values(NamedTuple):
    """For each row of a text column."""

    keys: NDArray[np.int64]
    numbers: NDArray[np.float64]
    """NaN for all but a plain decimal."""


def values_of(column: pa.ChunkedArray) -> Values:
    """Empty text is missing too.

    >>> keys, numbers = values_of(pa.chunked_array([["web", "-1.5", None]], pa.large_string()))
    >>> (keys == MISSING).tolist(), numbers.tolist()
    ([False, False, True], [nan, -1.5, nan])
    """
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _, offsets, text = (array := array.fill_null("") if array.null_count else array).buffers()
    starts = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1].copy()
    own_text = np.frombuffer(text or b"", np.uint8)[starts[0] : starts[-1]].copy()
    values = Values(np.zeros(len(array), np.int64), np.full(len(array), np.nan))
    _read(own_text, starts - starts[0], *values)
    return values


@inlined
def mixed(key: int, part: int) -> int:
    """A key from another and a number. Each step is a bijection, as in SplitMix."""
    key = (key ^ part) * 0x5851F42D4C957F2D
    return (key ^ (key >> 32 & 0xFFFFFFFF)) * 0x2545F4914F6CDD1D + 1


@compiled
def _read(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    keys: NDArray[np.int64],
    numbers: NDArray[np.float64],
) -> None:
    for row in range(len(keys)):
        key, number, scale, digits, is_number = 0, 0.0, 0.0, 0, True
        for at in range(starts[row], starts[row + 1]):
            byte = np.int64(text[at])
            key = mixed(key, int(byte) + 1)
            if 0 <= byte - _ZERO <= 9:
                number, scale, digits = 10 * number + (byte - _ZERO), 10 * scale, digits + 1
            elif byte == _POINT and not scale:
                scale = 1.0
            else:
                is_number &= bool(byte == _MINUS and at == starts[row])
        keys[row] = key
        if is_number and 0 < digits <= 30:  # so that it fits single precision
            numbers[row] = math.copysign(number / max(scale, 1), text[starts[row]] - _MINUS - 0.5)
