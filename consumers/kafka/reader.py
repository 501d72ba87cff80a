"""Fetching and decoding. It imports no torch, so that it can have a light process of its own."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from time import perf_counter
from typing import TypeAlias

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.interface import Consumer, Offsets, topic_of
from eddywatch.consumers.settings import Settings
from eddywatch.stream.reading import DecodedTransactions, InputProfile, TransactionDecoder

FEW_RECORDS = 100
"""A batch of fewer is left undecoded, since several cost little more than one once joined."""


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
        batches = [*map(self._decoded, polled)]
        has_decoded = any(each.decoded for each in batches)
        return Poll(batches, self._positions, perf_counter() - start_s if has_decoded else 0)

    def _decoded(self, batch: Batch) -> Batch:
        if topic_of(batch.partition) != self._topic or len(batch) < FEW_RECORDS:
            return batch
        return replace(batch, decoded=self._decoder.decode(*batch.messages))


def decode_together(decoder: TransactionDecoder, batches: Sequence[Batch]) -> list[Batch]:
    """Decodes batches of transactions in one call. The first is given the profile of them all."""
    columns = zip(*(batch.messages for batch in batches), strict=True)
    values, positions, times_us = ([*chain(*column)] for column in columns)
    whole = decoder.decode(values, positions, times_us)
    ends = accumulate(len(batch) for batch in batches)
    return [
        replace(batch, decoded=_part_of(whole, end - len(batch), end))
        for batch, end in zip(batches, ends, strict=True)
    ]


def _part_of(whole: DecodedTransactions, start: int, end: int) -> DecodedTransactions:
    kept, rejected, skipped = (
        slice(*inputs.searchsorted((start, end)).tolist())
        for inputs in (whole.kept, whole.rejected, whole.skipped)
    )
    return DecodedTransactions(
        whole.transactions[kept],
        whole.kept[kept] - start,
        whole.rejects[rejected],
        whole.rejected[rejected] - start,
        whole.skipped[skipped] - start,
        whole.is_update[kept],
        whole.is_snapshot[kept],
        InputProfile() if start else whole.profile,
    )
