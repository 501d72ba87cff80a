"""Arrays of records, as the store's compiled loops take them."""

import mmap
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.disposable import move_into

Records: TypeAlias = NDArray[np.void]
Record: TypeAlias = Any
"""One item of `Records`. Compiled code reads and writes its fields as attributes."""

_SMALL_PAGES_BYTES = 32 << 20
"""Past this, an array gets huge pages, since its rows are read at random. Before it they gain
little, and the first write to one can hold up arrivals for a millisecond in a virtual machine."""


def reserved(length: int, dtype: np.dtype[np.void]) -> Records:
    """Blank records that take no memory until they are written, and give it back once dropped."""
    memory = mmap.mmap(-1, length * dtype.itemsize, access=mmap.ACCESS_COPY)
    if len(memory) > _SMALL_PAGES_BYTES:
        with suppress(AttributeError, OSError):  # only Linux has them, and not each build of it
            memory.madvise(mmap.MADV_HUGEPAGE, _SMALL_PAGES_BYTES)
    return np.frombuffer(memory, dtype)


def copy_into(target: Records, source: Records) -> None:
    """To the start of the target. NumPy itself would copy them a field at a time."""
    target[: len(source)].view(np.uint8)[:] = source.view(np.uint8)


def as_type(saved: Records, dtype: np.dtype[np.void]) -> Records:
    """Saved records have lost their type's mark of alignment, and Numba would compile anew."""
    return saved.astype(dtype, copy=False).view(dtype)


def with_room(records: Records, length: int) -> Records:
    """A copy, with blank records after it up to this length."""
    copy_into(copy := reserved(length, records.dtype), records)
    return copy


def moved(records: Records, length: int) -> Records:
    """The same, but records that were read from a checkpoint are used up, and so not held twice."""
    move_into(copy := reserved(length, records.dtype), records)
    return copy
