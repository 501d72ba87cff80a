"""A column of a batch: a list of Python values, or an Arrow array where a file gave one.

A long list of one type becomes an array too. An array is parsed in two steps. Arrow takes the
values that are plainly canonical, with no Python object for each, and only the rest go to the rule
that reads one value.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import repeat
from operator import is_
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eddywatch.stream.reading.logical_types import Instant, WallClock
from eddywatch.stream.reading.rejects import MAX_NAME_CHARS

Column: TypeAlias = Sequence[Any] | pa.Array
Mask: TypeAlias = NDArray[np.bool_]

TEXT = pa.large_string()
"""The type of every array of text here."""

_FEWEST_FOR_ARROW = 128  # values; for fewer, the calls to Arrow cost more than they save
_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset({str}): TEXT,
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
    frozenset({Instant}): pa.timestamp("us", "UTC"),
    frozenset({WallClock}): pa.timestamp("us"),
}


def as_array(column: Column, fewest: int = _FEWEST_FOR_ARROW) -> pa.Array | None:
    """The column as an array. None for a list that is short, or that no array holds exactly."""
    if isinstance(column, pa.Array):
        return column
    if len(column) < fewest:
        return None
    if (kind := _TYPES.get(frozenset(map(type, column)) - {NoneType})) is None:
        return None
    if pa.types.is_timestamp(kind):
        column = [each and each.ts_us for each in column]
    try:
        return pa.array(column, kind)
    except (UnicodeEncodeError, OverflowError, pa.ArrowInvalid):
        return None


def as_list(column: Column) -> Sequence[Any]:
    """Its Python values. Times become text, which holds any year and shows any zone."""
    if not isinstance(column, pa.Array):
        return column
    if pa.types.is_timestamp(column.type) and column.type.tz:
        naive = column.cast(pa.int64()).cast(pa.timestamp(column.type.unit))
        return [text and text + "Z" for text in as_list(naive)]
    if pa.types.is_temporal(column.type):
        column = column.cast(TEXT)
    if pa.types.is_nested(column.type):
        return list(column.to_pylist(maps_as_pydicts="lossy"))
    values: list[Any] = column.to_pylist()
    return values


def as_texts(array: pa.Array) -> pa.Array | None:
    """Text as it is, and whole numbers as their digits. Otherwise None."""
    return array.cast(TEXT) if array.type == TEXT or pa.types.is_integer(array.type) else None


def as_mask(flags: pa.Array) -> Mask:
    """False for a null."""
    mask: Mask = (flags.fill_null(False) if flags.null_count else flags).to_numpy(False)
    return mask


def are_null(column: Column) -> Mask:
    if isinstance(column, pa.Array):
        return as_mask(column.is_null())
    return np.fromiter(map(is_, column, repeat(None)), bool, len(column))


def matching(texts: pa.Array, pattern: re.Pattern[str], longest: int = MAX_NAME_CHARS) -> Mask:
    """Whether the pattern matches the whole of each, if that has at most so many bytes.

    RE2 runs it, so it cannot look ahead. It sees bytes, so it should be ASCII.
    """
    matches = pc.match_substring_regex(texts.view(pa.large_binary()), f"^(?:{pattern.pattern})$")
    return as_mask(matches) & (np.diff(_offsets(texts)) <= longest)


def joined(texts: pa.Array) -> tuple[bytes, NDArray[np.int64]]:
    """All their bytes, and the number that each has."""
    offsets, data = _offsets(texts), memoryview(texts.buffers()[2] or b"")
    return bytes(data[offsets[0] : offsets[-1]]), np.diff(offsets)


def _offsets(texts: pa.Array) -> NDArray[np.int64]:
    return np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]


def among(column: Column, texts: Collection[str]) -> Mask:
    """For a column of text, whether each is one of these."""
    if isinstance(column, pa.Array):
        return as_mask(pc.is_in(column, pa.array(texts, TEXT)))
    return np.fromiter(map(texts.__contains__, column), bool, len(column))


def only(array: pa.Array, mask: Mask) -> pa.Array:
    """With nulls where the mask is false."""
    return array if mask.all() else pc.if_else(mask, array, None)


def take(column: Column, rows: Sequence[int]) -> Column:
    if isinstance(column, pa.Array):
        return column.take(pa.array(rows, pa.int64()))
    return [column[row] for row in rows]


def replaced(column: Column, mask: Mask, values: Column) -> Column:
    """With these values where the mask is true. It becomes a list if one is not valid Unicode."""
    if not len(values):
        return column
    if isinstance(column, pa.Array):
        with suppress(UnicodeEncodeError):
            if not isinstance(values, pa.Array):
                values = pa.array(values, column.type)
            return pc.replace_with_mask(column, mask, values)
    merged = list(as_list(column))
    for row, value in zip(np.flatnonzero(mask).tolist(), as_list(values), strict=True):
        merged[row] = value
    return merged


def map_distinct(rule: Callable[[Any], Any], column: Column, kind: pa.DataType = TEXT) -> Column:
    """The rule's result for each value, from one call for each distinct one, in their order."""
    if not isinstance(column, pa.Array):
        results = {value: rule(value) for value in dict.fromkeys(column)}
        return list(map(results.__getitem__, column))
    encoded = column.dictionary_encode(null_encoding="encode")
    return pa.array(map(rule, as_list(encoded.dictionary)), kind).take(encoded.indices)
