"""The log of edges, in the order in which they arrived."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.io.arrow import concat_tables, copied, from_ipc, to_ipc
from eddywatch.stream.state import State
from eddywatch.stream.store.edge import EDGE
from eddywatch.stream.store.records import (
    Records,
    as_type,
    copy_into,
    moved,
    reserved,
    room_for,
    without_first,
)
from eddywatch.stream.store.scales import MOST_UNITS, UNIT, record_money
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions

_NO_TEXT = Transactions.concat([]).shown
_MOST_CHUNKS = 16  # of an Arrow table, each of which costs a call whenever it is read
_MOVED = 8  # edges for each new one, so that a move ends before the last quarter has filled


@dataclass(frozen=True)
class _Segment:
    """Some edges that leave the log together."""

    first: int
    """The number of the first."""

    text: pa.Table
    """Their `Transactions.shown`, as they came."""

    latest_us: int
    needs_from: int
    """The number of the oldest edge on any of their trails."""

    @cached_property
    def columns(self) -> list[tuple[str, pa.ChunkedArray]]:
        """Those of the text, by name. Asking Arrow for them takes longer than reading a row."""
        return [*zip(self.text.schema.names, self.text.columns, strict=True)]


class _Move(NamedTuple):
    """A move of the edges to a new array, which is made bit by bit so that it holds nothing up."""

    array: Records
    first: int
    """The number of the edge that goes to its start."""

    done_until: int


@dataclass(frozen=True)
class EdgeLog:
    """The latest edges. It never changes, so any thread may read it: `extended` gives the next one.

    An edge's *number* counts all edges ever, from 1. Its *position* is its place in `edges`.
    Successive logs share one array, of which each sees only its own part.
    """

    first: int = 1
    """The number of the edge at position 0."""

    length: int = 0
    _array: Records = field(default_factory=lambda: np.zeros(0, EDGE))
    _sealed: tuple[_Segment, ...] = ()
    _open: pa.Table = field(default_factory=lambda: _NO_TEXT)
    """The text of the edges after those."""

    _move: _Move | None = None
    _units: Records = field(default_factory=lambda: np.zeros(MOST_UNITS, UNIT))
    """What the next edge's scale follows from."""

    @cached_property
    def edges(self) -> Records:
        """Records of the type `edge.EDGE`."""
        return self._array[: self.length]

    @property
    def end(self) -> int:
        """The next edge's number."""
        return self.first + self.length

    def extended(self, transactions: Transactions, latest_us: int) -> "EdgeLog":
        """With an edge for each of these, which has no links yet. Extend a log only once.

        A time after `latest_us` is taken for a wrong clock, and its edge has `latest_us` instead.
        """
        log = self._with_room(len(transactions))
        length, ts_us = log.length + len(transactions), np.minimum(transactions["ts_us"], latest_us)
        new = log._array[log.length : length]
        before_us = log._array["clock_us"][log.length - 1] if log.length else NEVER
        new["ts_us"], new["clock_us"] = ts_us, np.maximum.accumulate(np.maximum(ts_us, before_us))
        new["ends"][:, 0], new["ends"][:, 1] = transactions["src_key"], transactions["dst_key"]
        units = record_money(new, transactions, self._units)
        text = concat_tables([self._open, transactions.shown])
        text = text.combine_chunks() if text[0].num_chunks > _MOST_CHUNKS else text
        return replace(log, length=length, _open=text, _units=units)

    def sealed(self) -> "EdgeLog":
        """With the edges since the last call as a segment."""
        if not (count := self._open.num_rows):
            return self
        first, edges = self.end - count, self.edges[-count:]
        needs_from = first + int((np.arange(count) - edges["trail_start"]).min())
        text = copied(self._open)
        segment = _Segment(first, text, int(edges["ts_us"].max()), needs_from)
        # One wrong clock must not keep the segment before for good.
        median_us, earlier = int(np.median(edges["ts_us"])), self._sealed[-1:]
        capped = (replace(each, latest_us=min(each.latest_us, median_us)) for each in earlier)
        return replace(self, _sealed=(*self._sealed[:-1], *capped, segment), _open=_NO_TEXT)

    def needed_from(self, since_us: int) -> int:
        """The number of the oldest edge that is so recent, or on the trail of one that is."""
        recent = (each.needs_from for each in self._sealed if each.latest_us >= since_us)
        return max(min(recent, default=self.end), self.first)

    def dropping_before(self, number: int) -> "EdgeLog":
        """Without the segments that end before this edge."""
        kept = self._sealed[max(self._segment_of(number), 0) :]
        dropped = kept[0].first - self.first if kept else 0
        first, array = self.first + dropped, without_first(self._array, dropped)
        return replace(self, first=first, length=self.length - dropped, _array=array, _sealed=kept)

    def rewritten(self, array: Records, is_blank: NDArray[np.bool_]) -> "EdgeLog":
        """With its edges at the start of this array, and no text for those that are blank."""

        def text_from(first: int, text: pa.Table) -> pa.Table:
            mask = is_blank[first - self.first :][: text.num_rows]
            return text.take(pa.array(np.arange(text.num_rows), mask=mask))

        sealed = (replace(each, text=text_from(each.first, each.text)) for each in self._sealed)
        opened = text_from(self.end - self._open.num_rows, self._open)
        return EdgeLog(self.first, self.length, array, (*sealed,), opened, _units=self._units)

    def is_blank(self, position: int) -> bool:
        """Whether this edge has been erased."""
        return not self.edges["ends"][position].any()

    @property
    def text(self) -> pa.Table:
        """The `Transactions.shown` of all its edges."""
        return concat_tables([*(each.text for each in self._sealed), self._open])

    def rows(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        """Each of these edges as it came: its row of `Transactions.shown`."""
        found, opened = [], self._opened
        for number in (self.first + position for position in positions):
            segment = opened if number >= opened.first else self._sealed[self._segment_of(number)]
            at = number - segment.first
            found.append({name: column[at].as_py() for name, column in segment.columns})
        return found

    @cached_property
    def _opened(self) -> _Segment:
        return _Segment(self.end - self._open.num_rows, self._open, NEVER, self.first)

    def state(self) -> State:
        """It is slow to call, and holds up nobody, since a log never changes."""
        segments = [[each.first, each.latest_us, each.needs_from] for each in self._sealed]
        return {
            "first": self.first,
            "edges": self.edges,
            "text": to_ipc(self.text),
            "segments": segments,
            "open": self._open.num_rows,
            "units": self._units,
        }

    @classmethod
    def restored(cls, state: State) -> "EdgeLog":
        first, edges, text = state["first"], state["edges"], from_ipc(state["text"])
        saved = state["segments"]
        starts = [*(each[0] - first for each in saved), len(edges) - state["open"]]
        sealed = tuple(
            _Segment(number, text[start:end], *rest)
            for (number, *rest), (start, end) in zip(saved, pairwise(starts), strict=True)
        )
        array = moved(as_type(edges, EDGE), room_for(len(edges) + 1, EDGE))
        units = as_type(state["units"], UNIT)
        return cls(first, len(edges), array, sealed, text[starts[-1] :], _units=units)

    def _with_room(self, count: int) -> "EdgeLog":
        """Begins a move when the array is nearly full, and goes on."""
        move, room = self._move, len(self._array) - self.length - count
        if not move:
            if room >= self.length // 4:
                return self
            length = room_for(self.length + count + 1, EDGE)
            move = _Move(reserved(length, EDGE), self.first, self.first)
        start = max(move.done_until, self.first)
        until = self.end if room < 0 else min(start + _MOVED * count, self.end)
        if self.end + count - move.first > len(move.array):
            return replace(self, _move=None)._with_room(count)
        copy_into(
            move.array[start - move.first :], self.edges[start - self.first : until - self.first]
        )
        if until < self.end:
            return replace(self, _move=move._replace(done_until=until))
        return replace(self, _array=without_first(move.array, self.first - move.first), _move=None)

    def _segment_of(self, number: int) -> int:
        return bisect_right(self._sealed, number, key=attrgetter("first")) - 1
