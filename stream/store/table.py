"""A hash table of records by 64-bit key, whose rows expire, for compiled loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import AHEAD, fetch, in_place, inlined
from eddywatch.stream.state import State
from eddywatch.stream.store.records import Record, Records, as_type, moved, room_for, with_room
from eddywatch.stream.times import NEVER

_HEADER = [("key", "i8"), ("expires_us", "i8"), ("last_us", "i8"), ("next", "i4")]
_HEAD = np.dtype(_HEADER, align=True)
_BOOKS = ("size", "free", "hand", "capacity", "clock_us", "shortfall_us", "changed")
_FREE = NEVER  # as a row's expiry

_SWEPT = 2  # for each new key, so that expired rows are freed faster than rows are taken
_SAMPLED = 8  # in a full table, the row that expires soonest among so many gives way
_GROWTH = 4  # of the buckets, since to link all rows afresh holds up arrivals


class _Lookup(NamedTuple):
    """A table without the type of its rows, so that its loops are compiled once for all tables.

    Each bucket heads a chain of rows, and so do the free rows. Row 0 ends every chain, and stays
    blank.
    """

    heads: Records
    words: NDArray[np.int64]
    """These two are views of the rows: their `_HEADER`, and all their bytes."""

    buckets: NDArray[np.int32]
    books: Records
    """One record, of `_BOOKS`."""

    notes: NDArray[np.int64]
    """While a copy is being made: the `words` of each row before a change, and then its place."""


class Table(NamedTuple):
    """A `HashTable`'s arrays, as `claim` takes them."""

    rows: Records
    lookup: _Lookup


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
        self._rows = np.zeros(2, np.dtype([*_HEADER, *columns], align=True))
        self._make_room(1)
        self._undo_logs: dict[object, list[NDArray[np.int64]]] = {}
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
            if not self._undo_logs:
                yield self._table
                return
            rows, lookup = self._table
            notes = np.empty((claims * (_SWEPT + 1), lookup.notes.shape[1]), np.int64)
            yield Table(rows, lookup._replace(notes=notes))
            count, self._books["changed"] = self._book("changed"), 0
            for undo_log in self._undo_logs.values():
                undo_log.append(notes[:count])

    @contextmanager
    def editing(self, keys: NDArray[np.int64], until_us: NDArray[np.int64]) -> Iterator[Records]:
        """A copy of these keys' rows, each kept until its time, that is then written back."""
        with self.open(len(keys)) as table:
            _claim_all(table.lookup, keys, until_us)
            places = _places(table, keys)  # 0 for any that had to make room for a later one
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
            had_row = _places(table, keys) > 0
        with self.open(int(had_row.sum())) as table:
            _remove_all(table.lookup, keys[had_row])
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
            for notes in reversed(undo_log):
                _undo(_words_of(copy), notes)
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
        buckets = np.zeros(1 << self._linkable.bit_length(), np.int32)
        heads, words = np.ndarray(len(rows), _HEAD, rows, 0, rows.strides), _words_of(rows)
        no_notes = np.empty((0, words.shape[1] + 1), np.int64)
        self._table = Table(rows, _Lookup(heads, words, buckets, self._books, no_notes))
        _link_all(self._table.lookup)

    def _moved(self, rows: Records, needed: int) -> Records:
        wanted = room_for(needed, rows.dtype)
        return moved(rows, max(min(wanted, self._book("capacity") + 1), needed), at_random=True)


def _words_of(rows: Records) -> NDArray[np.int64]:
    return rows.view(np.int64).reshape(len(rows), -1)


def _places(table: Table, keys: NDArray[np.int64]) -> NDArray[np.int64]:
    _find_all(table.lookup, keys, places := np.empty(len(keys), np.int64))
    return places


@inlined
def look_ahead(table: Table, keys: NDArray[np.int64], at: int) -> None:
    """For a loop that has reached this key, has the rows of the next ones brought into the cache.

    Otherwise each step would wait for memory twice: for its bucket, and then for its row.
    """
    if at + 2 * AHEAD < len(keys):
        buckets = table.lookup.buckets
        fetch(buckets, _bucket(buckets, keys[at + 2 * AHEAD]), 1)
        fetch(table.rows, buckets[_bucket(buckets, keys[at + AHEAD])], table.rows.itemsize)


@inlined
def find(table: Table, key: int) -> int:
    """The index of the key's row, which may have expired, or 0."""
    return _find(table.lookup, key)


@inlined
def claim(table: Table, key: int, now_us: int, until_us: int) -> Record:
    """The key's row, which is kept until then at least. It is blank if it had expired by now."""
    return table.rows[_claim(table.lookup, key, now_us, until_us)]


@inlined
def touch(row: Record, ts_us: int) -> int:
    """Notes a transaction, and gives the time since the row's latest. A late one's is negative."""
    pause_us = ts_us - row.last_us
    row.last_us = max(row.last_us, ts_us)
    return pause_us


@in_place
def _claim_all(lookup: _Lookup, keys: NDArray[np.int64], until_us: NDArray[np.int64]) -> None:
    for row in range(len(keys)):
        _claim(lookup, keys[row], NEVER, until_us[row])


@in_place
def _find_all(lookup: _Lookup, keys: NDArray[np.int64], places: NDArray[np.int64]) -> None:
    for row in range(len(keys)):
        places[row] = _find(lookup, keys[row])


@in_place
def _remove_all(lookup: _Lookup, keys: NDArray[np.int64]) -> None:
    for key in keys:
        at = _find(lookup, key)
        if at:
            _free(lookup, at)


@in_place
def _undo(words: NDArray[np.int64], notes: NDArray[np.int64]) -> None:
    for note in range(len(notes) - 1, -1, -1):
        if notes[note, -1] < len(words):
            for word in range(words.shape[1]):
                words[notes[note, -1], word] = notes[note, word]


@in_place
def _link_all(lookup: _Lookup) -> None:
    for at in range(1, lookup.books[0].size):
        if lookup.heads[at].expires_us != _FREE:
            _link(lookup, at)


@inlined
def _find(lookup: _Lookup, key: int) -> int:
    at = lookup.buckets[_bucket(lookup.buckets, key)]
    while at and lookup.heads[at].key != key:
        at = lookup.heads[at].next
    return at


@in_place
def _claim(lookup: _Lookup, key: int, now_us: int, until_us: int) -> int:
    found = _find(lookup, key)
    at = found if found else _vacate(lookup, now_us)
    _note_change(lookup, at)
    head = lookup.heads[at]
    if not found or head.expires_us <= now_us:
        following = head.next if found else 0  # to read a new page first would fault it in twice
        _blank(lookup, at)
        head.key, head.next, head.last_us, head.expires_us = key, following, NEVER, NEVER + 1
    if not found:
        _link(lookup, at)
    head.expires_us = max(head.expires_us, until_us)
    return at


@inlined
def _vacate(lookup: _Lookup, now_us: int) -> int:
    """A row for a new key."""
    heads, books = lookup.heads, lookup.books[0]
    for _ in range(min(_SWEPT, books.size - 1)):
        at = _next_in_turn(books)
        if _FREE < heads[at].expires_us <= books.clock_us:
            _free(lookup, at)
    books.shortfall_us = 0
    if books.free:
        at = books.free
        books.free = heads[at].next
    elif books.size <= books.capacity:
        at = books.size
        books.size += 1
    else:
        at = _next_in_turn(books)
        for _ in range(_SAMPLED - 1):
            other = _next_in_turn(books)
            at = other if heads[other].expires_us < heads[at].expires_us else at
        books.shortfall_us = max(heads[at].expires_us - now_us, 0)
        _unlink(lookup, at)
    return at


@inlined
def _free(lookup: _Lookup, at: int) -> None:
    """The row is blanked, so that no checkpoint holds what has been forgotten."""
    head, books = lookup.heads[at], lookup.books[0]
    _note_change(lookup, at)
    _unlink(lookup, at)
    _blank(lookup, at)
    head.expires_us, head.next, books.free = _FREE, books.free, at


@inlined
def _note_change(lookup: _Lookup, at: int) -> None:
    if len(lookup.notes):
        note = lookup.notes[lookup.books[0].changed]
        for word in range(len(note) - 1):
            note[word] = lookup.words[at, word]
        note[-1] = at
        lookup.books[0].changed += 1


@inlined
def _blank(lookup: _Lookup, at: int) -> None:
    words = lookup.words[at]
    for word in range(len(words)):
        words[word] = 0


@inlined
def _next_in_turn(books: Record) -> int:
    books.hand = books.hand + 1 if books.hand + 1 < books.size else 1
    return books.hand


@inlined
def _bucket(buckets: NDArray[np.int32], key: int) -> int:
    return (key ^ key >> 32) & (len(buckets) - 1)


@inlined
def _link(lookup: _Lookup, at: int) -> None:
    head = lookup.heads[at]
    bucket = _bucket(lookup.buckets, head.key)
    head.next, lookup.buckets[bucket] = lookup.buckets[bucket], at


@inlined
def _unlink(lookup: _Lookup, at: int) -> None:
    heads, bucket = lookup.heads, _bucket(lookup.buckets, lookup.heads[at].key)
    before = lookup.buckets[bucket]
    if before == at:
        lookup.buckets[bucket] = heads[at].next
    else:
        while heads[before].next != at:
            before = heads[before].next
        heads[before].next = heads[at].next
