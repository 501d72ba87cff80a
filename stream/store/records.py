"""Arrays of records, as the store's compiled loops take them."""

import mmap
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, cast
from weakref import WeakValueDictionary

import numpy as np
import psutil
from numpy.typing import NDArray

from eddywatch.stream.disposable import move_into

Records: TypeAlias = NDArray[np.void]
Record: TypeAlias = Any
"""One item of `Records`. Compiled code reads and writes its fields as attributes."""

_SMALL_PAGES_BYTES = 32 << 20
"""Past this, an array that is read at random gets huge pages. Any other gains little by them,
and the first write to one can hold up arrivals for milliseconds in a virtual machine."""


_HUGE_PAGE_BYTES = 2 << 20
_FEW = 1 << 11  # records. A table that stays so small, as many do, needs no great room
_LEAST_GROWTH, _MOST_GROWTH = 3, 4096
_STRICT_ROOM_BYTES = 128 << 20


class _Memory(mmap.mmap):
    """The memory of an array whose front may be dropped."""

    def __init__(self, *_: object, **__: object) -> None:
        self._arrays = WeakValueDictionary[int, Records]()
        self._released = 0

    def array(self, dtype: np.dtype[np.void], offset: int) -> Records:
        """From this byte on. Pages that lie before every array still in use go back to the system.

        A slice keeps the array that it was cut from in use.
        """
        length = (len(self) - offset) // dtype.itemsize
        array = self._arrays.setdefault(offset, np.ndarray(length, dtype, self, offset))
        if (unused := min(self._arrays) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES) > self._released:
            with suppress(AttributeError, OSError):
                self.madvise(mmap.MADV_DONTNEED, self._released, unused - self._released)
            self._released = unused
        return array


@cache
def _most_room_bytes() -> int:
    """Linux refuses an array larger than its memory. If it is set not to overcommit, or under
    `ulimit -v` or `-d`, and perhaps on other systems, all room counts as used."""
    with suppress(OSError):
        overcommits = Path("/proc/sys/vm/overcommit_memory").read_text().strip() != "2"
        limits = map(psutil.Process().rlimit, (psutil.RLIMIT_AS, psutil.RLIMIT_DATA))
        if overcommits and all(soft == psutil.RLIM_INFINITY for soft, _ in limits):
            return int(psutil.virtual_memory().total) // 8
    return _STRICT_ROOM_BYTES


def room_for(needed: int, dtype: np.dtype[np.void]) -> int:
    """The length to give an array that must grow. Room that is not yet used takes no memory, while
    a move holds the records twice, and faults in every page anew."""
    ample = min(needed * _MOST_GROWTH, _most_room_bytes() // dtype.itemsize) if needed > _FEW else 0
    return max(needed * _LEAST_GROWTH, ample)


def reserved(length: int, dtype: np.dtype[np.void], *, at_random: bool = False) -> Records:
    """Blank records that take no memory until they are written, and give it back once dropped."""
    memory = _Memory(-1, length * dtype.itemsize, access=mmap.ACCESS_COPY)
    if at_random and len(memory) > _SMALL_PAGES_BYTES:
        with suppress(AttributeError, OSError):  # only Linux has them, and not each build of it
            memory.madvise(mmap.MADV_HUGEPAGE, _SMALL_PAGES_BYTES)
    return memory.array(dtype, 0)


def without_first(records: Records, count: int) -> Records:
    """For an array from `reserved` or from here. Their memory goes once nothing can read them."""
    if not count:
        return records
    memory = cast(_Memory, records.base)
    return memory.array(records.dtype, len(memory) - records[count:].nbytes)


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


def moved(records: Records, length: int, *, at_random: bool = False) -> Records:
    """The same, but records that were read from a checkpoint are used up, and so not held twice."""
    move_into(copy := reserved(length, records.dtype, at_random=at_random), records)
    return copy
