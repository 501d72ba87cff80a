"""One worker's reading of its partitions, live and in a replay."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from operator import attrgetter

from eddywatch.consumers.kafka.interface import Consumer, Offsets, Record
from eddywatch.consumers.kafka.reader import Batch, Read, Reader
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.processor import BatchSummary


@dataclass(frozen=True)
class PollResult:
    summaries: list[BatchSummary] = field(default_factory=list)
    positions: Offsets = field(default_factory=dict)
    is_stopping: bool = False
    """This worker has been told to stop, so all should."""


class Fetcher:
    """The leader calls its methods on all workers, about all partitions. Each picks its own."""

    def __init__(
        self,
        context: Context,
        connect: Callable[[], AbstractContextManager[Consumer]],
        read_ahead: Callable[[], AbstractContextManager[Read]] | None = None,
    ) -> None:
        self._context, self._share = context, context.share
        self._connect, self._read_ahead = connect, read_ahead
        self._clients = ExitStack()

    def open(self) -> None:
        self._source = self._clients.enter_context(self._connect())
        if self._read_ahead:
            self._read = self._clients.enter_context(self._read_ahead())
        else:
            self._read = Reader(self._source, self._context.settings)
        self._is_assigned = False

    def close(self) -> None:
        self._context.metrics.health.ready = False
        self._clients.close()

    def read(
        self, added: Offsets, paused: Collection[str], busy: set[int], closed: int
    ) -> PollResult:
        """One poll. While others are `busy` with a backlog, it does not make them wait for that."""
        added, metrics = self._own(added), self._context.metrics
        metrics.health.ready = True
        self._is_assigned |= bool(added)
        if not added and (not self._is_assigned or (busy and self._share.group.rank not in busy)):
            return PollResult(is_stopping=self._context.stop.is_set())
        poll = self._read(added, paused)
        metrics.observe("decode", poll.decoding_s)
        now_us = self._context.now_us()
        summaries = [self._share.take(batch, closed, now_us, None) for batch in poll.batches]
        return PollResult(summaries, poll.positions, self._context.stop.is_set())

    def rewind(self, start: Offsets) -> None:
        own = self._own(start)
        self._fetched: dict[str, list[Record]] = {partition: [] for partition in own}
        if own:
            self._source.seek(own)

    def fetch_towards(self, offsets: Offsets) -> bool:
        """One poll, unless it is there. It goes by positions, since the offset before a cut may be
        a marker that no poll returns."""
        positions = self._source.positions() if self._fetched else {}
        enough = {name for name, at in positions.items() if at >= offsets.get(name, 0)}
        if len(enough) == len(self._fetched):
            return True
        for partition, records in self._source.poll(paused=enough).items():
            self._fetched[partition] += records
        return False

    def retake(
        self, offsets: Offsets, from_future: dict[str, list[int]], closed: int
    ) -> list[BatchSummary]:
        """What it has fetched, up to these offsets."""
        summaries = []
        for partition, end in self._own(offsets).items():
            records = self._fetched[partition]
            if count := bisect_left(records, end, key=attrgetter("offset")):
                batch = Batch.of(partition, records[:count])
                summaries.append(self._share.take(batch, closed, 0, from_future.get(partition, ())))
                del records[:count]
        return summaries

    def _own(self, offsets: Offsets) -> Offsets:
        rank = self._share.group.rank
        return {name: at for name, at in offsets.items() if self._share.reads(name) == rank}
