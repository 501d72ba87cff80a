"""The log of edges, in the order in which they arrived."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eddywatch.stream.edges import LARGEST_AMOUNT
from eddywatch.stream.io.arrow import from_ipc, to_ipc
from eddywatch.stream.state import State
from eddywatch.stream.store.edge import EDGE
from eddywatch.stream.store.table import Records, grown
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import SCHEMA, Transactions

_TEXT = ["id", "src", "dst", "amount"]
_NO_TEXT = SCHEMA.empty_table().select(_TEXT)
_MOST_CHUNKS = 16  # of an Arrow table, each of which costs a call whenever it is read
_GROWTH = 1.5


class _Segment(NamedTuple):
    """Some edges that leave the log together."""

    first: int
    """The number of the first."""

    text: pa.Table
    """Their ids, accounts and amounts, as they came."""

    latest_us: int
    needs_from: int
    """The number of the oldest edge on any of their trails."""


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

    @property
    def edges(self) -> Records:
        """Records of the type `edge.EDGE`."""
        return self._array[: self.length]

    @property
    def end(self) -> int:
        """The next edge's number."""
        return self.first + self.length

    def extended(self, transactions: Transactions) -> "EdgeLog":
        """With an edge for each of these, which has no links yet. Extend a log only once."""
        array, length = self._array, self.length + len(transactions)
        if length > len(array):
            array = grown(self.edges, int(length * _GROWTH))
        new, ts_us = array[self.length : length], transactions["ts_us"]
        before_us = array["clock_us"][self.length - 1] if self.length else NEVER
        new["ts_us"], new["clock_us"] = ts_us, np.maximum.accumulate(np.maximum(ts_us, before_us))
        new["ends"][:, 0], new["ends"][:, 1] = transactions["src_key"], transactions["dst_key"]
        new["amount"] = np.clip(transactions["amount"], -LARGEST_AMOUNT, LARGEST_AMOUNT)
        text = pa.concat_tables([self._open, transactions.table.select(_TEXT)])
        text = text.combine_chunks() if text[0].num_chunks > _MOST_CHUNKS else text
        return EdgeLog(self.first, length, array, self._sealed, text)

    def sealed(self) -> "EdgeLog":
        """With the edges since the last call as a segment."""
        if not (count := self._open.num_rows):
            return self
        first, edges = self.end - count, self.edges[-count:]
        needs_from = first + int((np.arange(count) - edges["trail_start"]).min())
        text = self._open.take(np.arange(count))  # a copy, so that it holds on to no larger table
        segment = _Segment(first, text, int(edges["ts_us"].max()), needs_from)
        return replace(self, _sealed=(*self._sealed, segment), _open=_NO_TEXT)

    def needed_from(self, since_us: int) -> int:
        """The number of the oldest edge that is so recent, or on the trail of one that is."""
        recent = (each.needs_from for each in self._sealed if each.latest_us >= since_us)
        return max(min(recent, default=self.end), self.first)

    def dropping_before(self, number: int) -> "EdgeLog":
        """Without the segments that end before this edge."""
        kept = self._sealed[max(self._segment_of(number), 0) :]
        dropped = kept[0].first - self.first if kept else 0
        length, array = self.length - dropped, self._array[dropped:]
        return EdgeLog(self.first + dropped, length, array, kept, self._open)

    def records(self, positions: Sequence[int]) -> list[tuple[str, str, str, float]]:
        """The id, the sender, the receiver and the amount of each of these edges, as they came."""
        found, opened = [], self.end - self._open.num_rows
        for number in (self.first + position for position in positions):
            first, text = (
                (opened, self._open) if number >= opened else self._sealed[self._segment_of(number)]
            )[:2]
            found.append(tuple(column[number - first].as_py() for column in text.columns))
        return found

    def state(self) -> State:
        """It is slow to call, and holds up nobody, since a log never changes."""
        text = pa.concat_tables([*(each.text for each in self._sealed), self._open])
        segments = [[each.first, each.latest_us, each.needs_from] for each in self._sealed]
        return {
            "first": self.first,
            "edges": self.edges,
            "text": to_ipc(text),
            "segments": segments,
            "open": self._open.num_rows,
        }

    @classmethod
    def restored(cls, state: State) -> "EdgeLog":
        first, edges, text = state["first"], state["edges"].astype(EDGE), from_ipc(state["text"])
        saved = state["segments"]
        starts = [*(each[0] - first for each in saved), len(edges) - state["open"]]
        sealed = tuple(
            _Segment(number, text[start:end], *rest)
            for (number, *rest), (start, end) in zip(saved, pairwise(starts), strict=True)
        )
        return cls(first, len(edges), edges, sealed, text[starts[-1] :])

    def _segment_of(self, number: int) -> int:
        return bisect_right(self._sealed, number, key=attrgetter("first")) - 1
