"""From the input partitions to transactions and labels, with an account of each record."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.interface import Consumer, Offsets, topic_of
from eddywatch.consumers.kafka.outcomes import RecordOutcomes, account
from eddywatch.consumers.kafka.reader import Read, Reader, decode_together
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.settings import Settings
from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.reading import InputProfile, TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.windowing.buffer import RecordTimes


@dataclass(frozen=True)
class BatchSummary:
    """A summary of one batch of transactions or of labels: all that the pipeline needs of it."""

    partition: str
    outcomes: RecordOutcomes
    transactions: Transactions | None = None
    times: RecordTimes | None = None
    published_us: NDArray[np.int64] | None = None
    """Kafka's timestamp for each transaction."""

    profile: InputProfile = field(default_factory=InputProfile)
    labels: LabelBatch | None = None


@dataclass(frozen=True)
class PollResult:
    """One poll's batches, and where the partitions that moved go on."""

    summaries: list[BatchSummary] = field(default_factory=list)
    positions: Offsets = field(default_factory=dict)


class PartitionProcessor:
    """The reader of the input partitions, which decodes their records.

    Args:
        read_ahead: Starts a process that fetches and decodes while this one scores.
    """

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        now_us: Callable[[], int],
        read_ahead: Callable[[], AbstractContextManager[Read]] | None = None,
    ) -> None:
        self._settings, self._metrics, self._now_us = settings, metrics, now_us
        self._decoder, self._label_decoder = TransactionDecoder(settings), LabelDecoder(settings)
        self._read_ahead, self._resources = read_ahead, ExitStack()

    def connect(self, consumer: Consumer) -> None:
        self._consumer = consumer
        if self._read_ahead:
            self._read = self._resources.enter_context(self._read_ahead())
        else:
            self._read = Reader(consumer, self._settings)

    def disconnect(self) -> None:
        self._metrics.health.ready = False
        self._resources.close()

    def poll(self, added: Offsets, paused: set[str]) -> PollResult:
        """Takes on the `added` partitions, and processes what is next on all but the `paused`.

        It waits a moment if there is nothing.
        """
        poll = self._read(added, paused)
        self._metrics.observe("decode", poll.decoding_s)
        return PollResult(self.process(poll.batches), poll.positions)

    def process(
        self, batches: Sequence[Batch], from_future: Mapping[str, list[int]] | None = None
    ) -> list[BatchSummary]:
        """A replay gives `from_future`, the offsets that were then ahead of the clock."""
        topic = self._settings.transactions_topic
        batches = [*batches]
        places = [
            n for n, b in enumerate(batches) if not b.decoded and topic_of(b.partition) == topic
        ]
        if places:
            with self._metrics.timer("decode"):
                decoded = decode_together(self._decoder, [batches[each] for each in places])
            for place, batch in zip(places, decoded, strict=True):
                batches[place] = batch
        return [
            self._summary(
                each, None if from_future is None else from_future.get(each.partition, ())
            )
            for each in batches
        ]

    def _summary(self, batch: Batch, from_future: Collection[int] | None) -> BatchSummary:
        outcomes, partition = RecordOutcomes(), batch.partition
        latest_us = self._now_us() + self._settings.max_clock_skew
        if not (decoded := batch.decoded):
            labels = self._label_decoder.decode(*batch.messages)
            usable = account(outcomes, batch, labels, latest_us, from_future)
            return BatchSummary(partition, outcomes, labels=labels.batch.take(usable))
        usable = account(outcomes, batch, decoded, latest_us, from_future)
        transactions = decoded.transactions if usable.all() else decoded.transactions.take(usable)
        times = RecordTimes(
            transactions["ts_us"], decoded.is_update[usable], decoded.is_snapshot[usable]
        )
        published_us = batch.times_us[decoded.kept[usable]]
        return BatchSummary(partition, outcomes, transactions, times, published_us, decoded.profile)
