"""From the input partitions to the window buffer: fetch, decode, and account for each record."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

from eddywatch.consumers.kafka.interface import Consumer, Offsets, topic_of
from eddywatch.consumers.kafka.outcomes import RecordOutcomes, account
from eddywatch.consumers.kafka.reader import Batch, Read, Reader
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.replay_fetcher import ReplayFetcher
from eddywatch.consumers.settings import Settings
from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.reading import InputProfile, TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.buffer import RecordTimes, Trigger, WindowBuffer, held_in


@dataclass(frozen=True)
class BatchSummary:
    """A summary of one batch of transactions or of labels: all that the pipeline needs of it."""

    partition: str
    outcomes: RecordOutcomes
    times: RecordTimes | None = None
    profile: InputProfile = field(default_factory=InputProfile)
    labels: LabelBatch | None = None


@dataclass(frozen=True)
class PollResult:
    """One poll's batches, and where the partitions that moved go on."""

    summaries: list[BatchSummary] = field(default_factory=list)
    positions: Offsets = field(default_factory=dict)


class PartitionProcessor:
    """The reader of the input partitions, which decodes their records into a window buffer.

    `sharded.processor.ShardedProcessor` shares the partitions out among several workers.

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

    def new_buffer(self, window_us: int) -> WindowBuffer:
        """An empty one, which takes the records from now on."""
        grace_us, idle_us = self._settings.grace, self._settings.idle_timeout
        self._buffer = WindowBuffer(window_us, grace_us, idle_us, self._settings.max_waiting)
        return self._buffer

    def poll(self, added: Offsets, paused: set[str], lagging: set[str]) -> PollResult:
        """Takes on the `added` partitions, and processes what is next on all but the `paused`.

        It waits a moment if there is nothing, which cannot be while any partition is `lagging`.
        """
        poll = self._read(added, paused)
        self._metrics.observe("decode", poll.decoding_s)
        now_us = self._now_us()
        return PollResult(
            [self.process(each, now_us, None) for each in poll.batches], poll.positions
        )

    def process(
        self, batch: Batch, now_us: int, from_future: Collection[int] | None
    ) -> BatchSummary:
        """A replay gives `from_future`, the offsets that were then ahead of the clock."""
        outcomes, partition = RecordOutcomes(), batch.partition
        latest_us = now_us + self._settings.max_clock_skew
        if topic_of(partition) != self._settings.transactions_topic:
            labels = self._label_decoder.decode(*batch.messages)
            usable = account(outcomes, batch, labels, latest_us, from_future)
            return BatchSummary(partition, outcomes, labels=labels.batch.take(usable))
        decoded = batch.decoded or self._decoder.decode(*batch.messages)
        usable = account(outcomes, batch, decoded, latest_us, from_future)
        self._buffer.hold(transactions := decoded.transactions.take(usable))
        times = RecordTimes(
            transactions["ts_us"], decoded.is_update[usable], decoded.is_snapshot[usable]
        )
        return BatchSummary(partition, outcomes, times, decoded.profile)

    def close_windows(self, trigger: Trigger, *, whole: bool) -> list[Window]:
        """The windows to push into the engine. Unless they must be `whole`, as for training, any
        records that other workers hold stay there."""
        return self._buffer.close(trigger)

    # Recovery.

    def rewind(self, start: Offsets) -> None:
        self._fetcher = ReplayFetcher(self._consumer, start)

    def fetch_towards(self, offsets: Offsets) -> bool:
        """After `rewind`: see `ReplayFetcher.fetch_towards`."""
        return self._fetcher.fetch_towards(offsets)

    def replay(self, offsets: Offsets, from_future: dict[str, list[int]]) -> list[BatchSummary]:
        """Processes what has been fetched before these offsets, as it was processed then."""
        batches = self._fetcher.take(offsets)
        return [self.process(each, 0, from_future.get(each.partition, ())) for each in batches]

    def restore(self, state: State) -> None:
        """Fills the new buffer from a saved one."""
        self._buffer.restore(state)

    def inherit(self, state: State, others: list[Transactions]) -> None:
        """Takes over a saved buffer's records and these others, whatever windows they were in."""
        for transactions in *others, held_in(state):
            self._buffer.hold(transactions)
            self._buffer.count(transactions["ts_us"])
