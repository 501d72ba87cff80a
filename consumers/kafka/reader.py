"""Fetching and decoding. It imports no torch, so that it can have a light process of its own."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from time import perf_counter
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.kafka.interface import Consumer, Offsets, Record, topic_of
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import DecodedTransactions, InputProfile, TransactionDecoder
from eddywatch.stream.transactions import Transactions

FEW_RECORDS = 100
"""A batch of fewer is left undecoded, since several cost little more than one once joined."""

_RECORD_BYTES = 100  # in memory, besides its value


@dataclass(frozen=True)
class Batch:
    """A partition's next records."""

    partition: str
    offsets: NDArray[np.int64]
    values: list[bytes | None]
    times_us: list[int]
    decoded: DecodedTransactions | None = None
    """Their transactions, where that work is done already."""

    @classmethod
    def of(cls, partition: str, records: Sequence[Record]) -> Self:
        offsets = np.array([record.offset for record in records])
        times_us = [record.timestamp * 1000 for record in records]
        return cls(partition, offsets, [record.value for record in records], times_us)

    @property
    def messages(self) -> tuple[list[bytes | None], list[str], list[int]]:
        """As decoders take them: values, positions and Kafka's times."""
        return self.values, [*map(self.position, self.offsets.tolist())], self.times_us

    @cached_property
    def size(self) -> int:
        """In bytes, roughly."""
        return sum(map(len, filter(None, self.values))) + _RECORD_BYTES * len(self.values)

    def followed_by(self, later: "Batch") -> "Batch":
        """Both, undecoded."""
        offsets = np.concatenate([self.offsets, later.offsets])
        values, times_us = self.values + later.values, self.times_us + later.times_us
        return Batch(self.partition, offsets, values, times_us)

    def position(self, offset: int) -> str:
        return f"{self.partition}:{offset}"


@dataclass(frozen=True)
class Poll:
    """The result of one poll."""

    batches: list[Batch] = field(default_factory=list)
    positions: Offsets = field(default_factory=dict)
    """Where these partitions go on after the batches. Any others have not moved."""

    decoding_s: float = 0.0


Read: TypeAlias = Callable[[Offsets, Collection[str]], Poll]
"""Takes on some more partitions, and gives what is next from all but the paused ones."""


class Reader:
    """A `Read` that polls a consumer and decodes the records, in the caller's thread."""

    def __init__(self, source: Consumer, settings: Settings) -> None:
        self._consumer, self._topic = source, settings.transactions_topic
        self._decoder = TransactionDecoder(settings)
        self._positions: Offsets = {}

    def __call__(self, added: Offsets, paused: Collection[str]) -> Poll:
        if added:
            self._consumer.seek(self._positions | added)
        polled = self._consumer.poll(paused)
        self._positions, start_s = self._consumer.positions(), perf_counter()
        batches = [self._decoded(Batch.of(*each)) for each in polled.items()]
        has_decoded = any(each.decoded for each in batches)
        return Poll(batches, self._positions, perf_counter() - start_s if has_decoded else 0)

    def _decoded(self, batch: Batch) -> Batch:
        if topic_of(batch.partition) != self._topic or len(batch.values) < FEW_RECORDS:
            return batch
        return replace(batch, decoded=self._decoder.decode(*batch.messages))


def decode_together(decoder: TransactionDecoder, batches: Sequence[Batch]) -> list[Batch]:
    """Decodes batches of transactions in one call. The first is given the profile of them all."""
    columns = zip(*(batch.messages for batch in batches), strict=True)
    values, positions, times_us = ([*chain(*column)] for column in columns)
    whole = decoder.decode(values, positions, times_us)
    ends = accumulate(len(batch.values) for batch in batches)
    return [
        replace(batch, decoded=_part_of(whole, end - len(batch.values), end))
        for batch, end in zip(batches, ends, strict=True)
    ]


def _part_of(whole: DecodedTransactions, start: int, end: int) -> DecodedTransactions:
    kept, rejected, skipped = (
        slice(*inputs.searchsorted((start, end)).tolist())
        for inputs in (whole.kept, whole.rejected, whole.skipped)
    )
    return DecodedTransactions(
        Transactions(whole.transactions.table[kept]),
        whole.kept[kept] - start,
        whole.rejects[rejected],
        whole.rejected[rejected] - start,
        whole.skipped[skipped] - start,
        whole.is_update[kept],
        whole.is_snapshot[kept],
        InputProfile() if start else whole.profile,
    )
