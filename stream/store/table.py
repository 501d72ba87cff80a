"""A hash table of records by 64-bit key, whose rows expire, for compiled loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, in_place, inlined, prefetch
from eddywatch.stream.state import State
from eddywatch.stream.store.records import Record, Records, as_type, moved, with_room
from eddywatch.stream.times import NEVER

_HEADER = [("key", "i8"), ("expires_us", "i8"), ("last_us", "i8"), ("next", "i4")]
_BOOKS = ("size", "free", "hand", "capacity", "clock_us", "shortfall_us", "changed")
_FREE = NEVER  # as a row's expiry

_SWEPT = 2  # for each new key, so that expired rows are freed faster than rows are taken
_SAMPLED = 8  # in a full table, the row that expires soonest among so many gives way
_GROWTH = 4  # of the buckets, since to link all rows afresh holds up arrivals
_AHEAD = 4  # so many claims take longer than a read from memory
_CACHE_LINE = 64
_FEW_ROWS = 1 << 11
_ROOM = 256
"""Past `_FEW_ROWS`, rows move to an array so many times as large. Room that is not yet used takes
no memory, and a move faults in every page anew."""


class Table(NamedTuple):
    """A `HashTable`'s arrays, as `claim` takes them.

    Each bucket heads a chain of rows, and so do the free rows. Row 0 ends every chain, and stays
    blank.
    """

    rows: Records
    buckets: NDArray[np.int32]
    books: Records
    """One record, of `_BOOKS`."""

    changed: NDArray[np.int32]
    before: Records
    """While a copy is being made, these two note each row that changes, and what it was."""


class HashTable:
    """A table of rows that expire, by keys that are hashes already.

    What a key finds depends only on the claims so far, and never on when the arrays grew.

    Args:
        columns: The NumPy fields of a row, besides `key`, `expires_us` and `last_us`.
        capacity: The most rows. Past it, one that is near its expiry gives way to each new key.
    """

    def __init__(self, columns: list[Any], capacity: int) -> None:
        self._books = np.zeros(1, [(name, "i8") for name in _BOOKS])
        self._books[["size", "capacity", "clock_us"]] = 1, capacity, NEVER
        self._rows = np.zeros(1, np.dtype([*_HEADER, *columns], align=True))
        self._make_room(1)
        self._undo_logs: dict[object, list[tuple[NDArray[np.int32], Records]]] = {}
        self._lock = Lock()

    @property
    def shortfall_us(self) -> int:
        """How much too soon a row went, to make room for the latest new key."""
        return self._book("shortfall_us")

    def free_expired_by(self, clock_us: int) -> None:
        """From now on, new keys reuse the rows that have expired by this time."""
        self._books["clock_us"] = clock_us

    @contextmanager
    def open(self, claims: int) -> Iterator[Table]:
        """For a compiled loop that makes up to so many claims."""
        size = self._book("size")
        if (needed := min(size + claims, self._book("capacity") + 1)) > self._linkable:
            self._make_room(needed)
        with self._lock:
            noted = claims * (_SWEPT + 1) if self._undo_logs else 0
            changed, before = np.empty(noted, np.int32), np.empty(noted, self._rows.dtype)
            yield Table(self._rows, self._buckets, self._books, changed, before)
            count, self._books["changed"] = self._book("changed"), 0
            for undo_log in self._undo_logs.values():
                undo_log.append((changed[:count], before[:count]))

    @contextmanager
    def editing(self, keys: NDArray[np.int64], until_us: NDArray[np.int64]) -> Iterator[Records]:
        """A copy of these keys' rows, each kept until its time, that is then written back."""
        with self.open(len(keys)) as table:
            places = _claim_all(table, keys, until_us)
            yield (rows := table.rows[places])
            table.rows[places[places > 0]] = rows[places > 0]

    def keys(self, **values: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of all its rows, or of the rows that have one of these values in that column."""
        rows = self._rows[1 : self._book("size")]
        tests = (np.isin(rows[column], among) for column, among in values.items())
        return rows["key"][np.all([rows["expires_us"] != _FREE, *tests], 0)]

    def remove(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Blanks and frees these keys' rows, and says which of the keys had one."""
        with self.open(0) as table:
            had_row = _find_all(table, keys) > 0
        with self.open(int(had_row.sum())) as table:
            _remove_all(table, keys[had_row])
        return had_row

    def begin_state(self) -> Callable[[], State]:
        """Gives a function that copies the table as it is now. Call it once, on any thread.

        Claims go on meanwhile, and the copy undoes them.
        """
        rows, books, token = self._rows[: self._book("size")], self._books.copy(), object()
        with self._lock:
            self._undo_logs[token] = []

        def finish() -> State:
            copy = with_room(rows, len(rows))
            with self._lock:
                undo_log = self._undo_logs.pop(token)
            for changed, before in reversed(undo_log):
                _undo(copy, changed, before)
            return {"rows": copy, "books": books}

        return finish

    def restore(self, state: State) -> None:
        """It keeps its own capacity. If it is over that, it grows no further."""
        for name in set(_BOOKS) - {"capacity"}:
            self._books[name] = state["books"][name]
        saved = as_type(state["rows"], self._rows.dtype)
        self._rows = self._moved(saved, len(saved))
        self._make_room(len(saved))

    def _book(self, name: str) -> int:
        return int(self._books[name][0])

    def _make_room(self, needed: int) -> None:
        if needed > len(self._rows):
            self._rows = self._moved(self._rows[: self._book("size")], needed)
        self._linkable = min(needed * _GROWTH, len(rows := self._rows))
        self._buckets = np.zeros(1 << self._linkable.bit_length(), np.int32)
        _link_all(Table(rows, self._buckets, self._books, self._buckets[:0], rows[:0]))

    def _moved(self, rows: Records, needed: int) -> Records:
        wanted = needed * (_ROOM if needed > _FEW_ROWS else _GROWTH)
        return moved(rows, max(min(wanted, self._book("capacity") + 1), needed))


@compiled
def _claim_all(
    table: Table, keys: NDArray[np.int64], until_us: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Gives their rows' indexes, or 0 for any that had to make room for a later one."""
    for row in range(len(keys)):
        claim(table, keys[row], NEVER, until_us[row])
    return _find_all(table, keys)


@compiled
def _find_all(table: Table, keys: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.array([find(table, key) for key in keys], np.int64)


@compiled
def _remove_all(table: Table, keys: NDArray[np.int64]) -> None:
    for key in keys:
        at = find(table, key)
        if at:
            _free(table, at)


@compiled
def _undo(rows: Records, changed: NDArray[np.int32], before: Records) -> None:
    for note in range(len(changed) - 1, -1, -1):
        if changed[note] < len(rows):
            rows[changed[note]] = before[note]


@compiled
def _link_all(table: Table) -> None:
    for at in range(1, table.books[0].size):
        if table.rows[at].expires_us != _FREE:
            _link(table, at)


@inlined
def look_ahead(table: Table, keys: NDArray[np.int64], at: int) -> None:
    """For a loop that has reached this key, has the rows of the next ones brought into the cache.

    Otherwise each step would wait for memory twice: for its bucket, and then for its row.
    """
    if at + 2 * _AHEAD < len(keys):
        soon, later = _bucket(table, keys[at + _AHEAD]), _bucket(table, keys[at + 2 * _AHEAD])
        prefetch(np.int64(table.buckets.ctypes.data) + table.buckets.itemsize * later)
        size = table.rows.itemsize
        start = np.int64(table.rows.ctypes.data) + size * table.buckets[soon]
        for offset in range(0, size, _CACHE_LINE):
            prefetch(start + offset)
        prefetch(start + size - 1)


@inlined
def find(table: Table, key: int) -> int:
    """The index of the key's row, which may have expired, or 0."""
    at = table.buckets[_bucket(table, key)]
    while at and table.rows[at].key != key:
        at = table.rows[at].next
    return at


@inlined
def claim(table: Table, key: int, now_us: int, until_us: int) -> Record:
    """The key's row, which is kept until then at least. It is blank if it had expired by now."""
    rows, at = table.rows, find(table, key)
    if at:
        _note_change(table, at)
        if rows[at].expires_us <= now_us:
            _blank(rows, at, key)
    else:
        at = _insert(table, key, now_us)
    rows[at].expires_us = max(rows[at].expires_us, until_us)
    return rows[at]


@inlined
def touch(row: Record, ts_us: int) -> int:
    """Notes a transaction, and gives the time since the row's latest. A late one's is negative."""
    pause_us = ts_us - row.last_us
    row.last_us = max(row.last_us, ts_us)
    return pause_us


@in_place
def _insert(table: Table, key: int, now_us: int) -> int:
    rows, books = table.rows, table.books[0]
    for _ in range(min(_SWEPT, books.size - 1)):
        at = _next_in_turn(books)
        if _FREE < rows[at].expires_us <= books.clock_us:
            _free(table, at)
    books.shortfall_us = 0
    if books.free:
        at = books.free
        books.free = rows[at].next
    elif books.size <= books.capacity:
        at = books.size
        books.size += 1
    else:
        at = _next_in_turn(books)
        for _ in range(_SAMPLED - 1):
            other = _next_in_turn(books)
            at = other if rows[other].expires_us < rows[at].expires_us else at
        books.shortfall_us = max(rows[at].expires_us - now_us, 0)
        _unlink(table, at)
    _note_change(table, at)
    _blank(rows, at, key)
    _link(table, at)
    return at


@inlined
def _free(table: Table, at: int) -> None:
    """The row is blanked, so that no checkpoint holds what has been forgotten."""
    rows, books = table.rows, table.books[0]
    _note_change(table, at)
    _unlink(table, at)
    rows[at] = rows[0]
    rows[at].expires_us, rows[at].next, books.free = _FREE, books.free, at


@inlined
def _note_change(table: Table, at: int) -> None:
    if len(table.changed):
        books = table.books[0]
        table.changed[books.changed], table.before[books.changed] = at, table.rows[at]
        books.changed += 1


@inlined
def _blank(rows: Records, at: int, key: int) -> None:
    following = rows[at].next
    rows[at] = rows[0]
    row = rows[at]
    row.key, row.next, row.last_us, row.expires_us = key, following, NEVER, NEVER + 1


@inlined
def _next_in_turn(books: Record) -> int:
    books.hand = books.hand + 1 if books.hand + 1 < books.size else 1
    return books.hand


@inlined
def _bucket(table: Table, key: int) -> int:
    return (key ^ key >> 32) & (len(table.buckets) - 1)


@inlined
def _link(table: Table, at: int) -> None:
    bucket = _bucket(table, table.rows[at].key)
    table.rows[at].next, table.buckets[bucket] = table.buckets[bucket], at


@inlined
def _unlink(table: Table, at: int) -> None:
    rows, bucket = table.rows, _bucket(table, table.rows[at].key)
    before = table.buckets[bucket]
    if before == at:
        table.buckets[bucket] = rows[at].next
    else:
        while rows[before].next != at:
            before = rows[before].next
        rows[before].next = rows[at].next
