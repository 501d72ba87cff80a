"""Reads a column's recent times through Arrow, where they are epoch numbers or plain ISO 8601."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eddywatch.stream.reading.cells import TEXT, as_mask, matching, only
from eddywatch.stream.times import HOUR_US, SECOND_US

USUAL_FROM_US, USUAL_UNTIL_US = 10**15, 2 * 10**15
"""From 2001 to 2033, an epoch time begins with a 1 in any unit, and cannot be a date in digits."""

_DATE, _CLOCK = r"20\d\d-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_FORMS = {
    re.compile(r"1\d{9,18}", re.ASCII): pa.int64(),
    re.compile(r"1\d{9}(?:\.\d{1,30})?", re.ASCII): pa.float64(),
    re.compile(rf"{_DATE}{_CLOCK}(?:Z|[-+]\d\d(?::?\d\d)?)", re.ASCII): pa.timestamp("ns", "UTC"),
    re.compile(rf"{_DATE}(?:{_CLOCK})?", re.ASCII): pa.timestamp("ns"),
}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def plain_times_us(array: pa.Array, zone: tzinfo) -> pa.Array:
    """Each time in microseconds since 1970, or null unless it is plain and recent.

    Args:
        array: Of any type. Text is taken in the form of its first value.
        zone: That of a time which names none.
    """
    times_us = np.zeros(len(array), np.int64)
    with suppress(pa.ArrowInvalid):  # there is no such day, or no such number
        array = _typed(array) if array.type == TEXT else array
        if pa.types.is_integer(array.type) or array.type == pa.float64():
            times_us = _in_microseconds(array, _PER_SECOND.values())
        elif pa.types.is_timestamp(array.type):
            times_us = _in_microseconds(array, [_PER_SECOND[array.type.unit]])
            if not (array.type.tz or zone is UTC):
                times_us = _from_local(times_us, zone)
    return only(pa.array(times_us), times_us > 0)


def _typed(texts: pa.Array) -> pa.Array:
    first = texts[int(as_mask(pc.not_equal(texts, "")).argmax())].as_py() if len(texts) else ""
    for form, kind in _FORMS.items():
        if form.fullmatch(first or ""):
            return only(texts, matching(texts, form)).cast(kind)
    return texts


def _in_microseconds(array: pa.Array, rates: Iterable[int]) -> NDArray[np.int64]:
    """For each, by the one of these rates a second that makes it recent, or else 0."""
    is_float = array.type == pa.float64()
    numbers = (array if is_float else array.cast(pa.int64())).fill_null(0).to_numpy()
    times_us = np.zeros(len(numbers), np.int64)
    for rate in rates:
        start, end = (each // SECOND_US * rate for each in (USUAL_FROM_US, USUAL_UNTIL_US))
        if (is_recent := (numbers >= start) & (numbers < end)).any():
            recent = numbers[is_recent]
            scaled = recent * (SECOND_US // rate) if rate <= SECOND_US else recent // 1000
            times_us[is_recent] = scaled.round()
    return times_us


def _from_local(local_us: NDArray[np.int64], zone: tzinfo) -> NDArray[np.int64]:
    """The same times in UTC. It keeps a 0, and gives 0 in an hour during which the clocks change.

    Arrow's `assume_timezone` may have another database of zones than Python has.
    """
    hours, places = np.unique(local_us // HOUR_US, return_inverse=True)
    ends = (hours[:, None] * HOUR_US + [0, HOUR_US - 1]).astype("datetime64[us]")
    offsets = map(zone.utcoffset, ends.ravel().tolist())
    seconds = [offset.total_seconds() if offset else 0 for offset in offsets]
    first_s, last_s = np.array(seconds, np.int64).reshape(-1, 2)[places].T
    return np.where((first_s == last_s) & (local_us > 0), local_us - first_s * SECOND_US, 0)
