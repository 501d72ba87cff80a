"""A partition's records, as columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from eddywatch.stream.reading import DecodedTransactions

_RECORD_BYTES = 100  # in memory, besides its value


class Record(NamedTuple):
    """A record that was read from a partition."""

    offset: int
    timestamp: int
    """Kafka's record time, in milliseconds."""

    value: bytes | None


@dataclass(frozen=True)
class Batch:
    """Some records of a partition, in order. Iterate over it for each `Record`.

    The values stay in one piece of memory, which is quick to send to another process.
    """

    partition: str
    offsets: NDArray[np.int64]
    times_us: NDArray[np.int64]
    data: bytes
    spans: NDArray[np.int64]
    """[2, records]: where each value starts and ends in `data`. Null ends before it starts."""

    decoded: "DecodedTransactions | None" = None
    """Their transactions, where that work is done already."""

    @classmethod
    def of(cls, partition: str, records: Sequence[Record]) -> Self:
        rows = [(r.offset, r.timestamp, len(r.value or b""), r.value is None) for r in records]
        offsets, times_ms, sizes, is_null = np.array(rows, np.int64).reshape(-1, 4).T
        data, ends = b"".join(record.value or b"" for record in records), sizes.cumsum()
        return cls(
            partition, offsets, times_ms * 1000, data, np.stack([ends - sizes, ends - is_null])
        )

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> Self:
        """One after another, undecoded."""
        starts = accumulate((len(each.data) for each in batches), initial=0)
        return cls(
            batches[0].partition,
            np.concatenate([each.offsets for each in batches]),
            np.concatenate([each.times_us for each in batches]),
            b"".join(each.data for each in batches),
            np.hstack([each.spans + start for each, start in zip(batches, starts, strict=False)]),
        )

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Record]:
        return map(Record, self.offsets.tolist(), (self.times_us // 1000).tolist(), self.values)

    def __getitem__(self, rows: slice) -> Self:
        """These records, undecoded."""
        spans = self.spans[:, rows]
        start, end = (spans[0, 0], spans[:, -1].max()) if spans.size else (0, 0)
        offsets, times_us = self.offsets[rows], self.times_us[rows]
        return type(self)(self.partition, offsets, times_us, self.data[start:end], spans - start)

    def count_before(self, offset: int) -> int:
        return int(self.offsets.searchsorted(offset))

    @property
    def values(self) -> list[bytes | None]:
        data, (starts, ends) = self.data, self.spans.tolist()
        return [data[a:b] if a <= b else None for a, b in zip(starts, ends, strict=True)]

    @property
    def messages(self) -> tuple[list[bytes | None], Sequence[str], list[int]]:
        """As decoders take them: values, positions and Kafka's times."""
        return self.values, _Positions(self), self.times_us.tolist()

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        return len(self.data) + _RECORD_BYTES * len(self)

    def position(self, row: int) -> str:
        return f"{self.partition}:{self.offsets[row]}"

    def quote(self, row: int, most_bytes: int) -> bytes:
        """The start of one value."""
        start, end = self.spans[:, row].tolist()
        return self.data[start : min(max(start, end), start + most_bytes)]


@dataclass(frozen=True)
class _Positions(Sequence[str]):
    """Each is written only on demand, since most records are never named."""

    batch: Batch

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, row: Any) -> Any:
        return self.batch.position(row)
