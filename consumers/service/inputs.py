"""Watching the inputs: new topics and partitions, lag, and whether every partition is moving."""

import logging
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial

from eddywatch.consumers.kafka.interface import (
    Client,
    ClusterLost,
    Offsets,
    Topic,
    partitions_of,
    topic_of,
)
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.periodic import Periodic
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.stream.times import MINUTE_US, NEVER, SECOND_US, format_instant

TELL_LATE_EVERY_US = MINUTE_US
MOST_UNREAD_ENDS = 1000
"""For each partition. In a longer backlog, the newest is replaced."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Look:
    """What there was to read at some time, and what the followed files said."""

    at_us: int
    configuration: Configuration
    topics: dict[str, Topic]
    ends: Offsets
    stable: Offsets
    """How far the transactions could be read: only up to a Kafka transaction that is still open."""


class InputTopics:
    """The input topics, read into the pipeline from where its last entry left off."""

    def __init__(self, context: Context, client: Client, pipeline: Pipeline) -> None:
        self._context, self._client, self._pipeline = context, client, pipeline
        self.positions: Offsets = {}
        self.topic_ids = pipeline.entry.topic_ids
        self.snapshot_read_us = NEVER
        """When a row of a database's snapshot was last read."""

        self.caught_up_us = NEVER
        """All transactions that could be read at this time have been."""

        self._added: Offsets = {}  # the partitions that the processor has yet to hear of
        self._paused: set[str] = set()
        self._labels: set[str] = set()  # the partitions of the labels topic
        self._awaited_labels: Offsets = {}  # the ends that a window is waiting for
        self._moved: dict[str, tuple[int, int]] = {}  # each partition's position, and since when
        # Each partition's ends that have yet to be reached, and when they were its ends.
        self._unread_ends: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._caught_up_us: dict[str, int] = {}
        self._unread_looks = deque[tuple[int, Offsets]]()  # each one's time, and its `stable`
        self._late, self._told_late_us = Counter[str](), NEVER
        self._looks = Periodic[_Look](context)
        self._assign(pipeline.entry.offsets)
        self._take_in(self._look(self.topic_ids))

    @property
    def configuration(self) -> Configuration:
        return self._seen.configuration

    @property
    def looked_us(self) -> int:
        return self._seen.at_us

    @property
    def readable(self) -> int:
        """The transactions that could be read at the last look, and have not been."""
        return self._readable_in(self._seen.stable)

    def read(self) -> None:
        """One poll."""
        added, self._added = self._added, {}
        polled, now_us = self._context.processor.poll(added, self._paused), self._context.now_us()
        for summary in polled.summaries:
            self._late[summary.partition] += self._pipeline.add(summary, now_us)
            if summary.times and summary.published_us is not None:
                caught_up_us = self._caught_up_us[summary.partition]
                self._context.metrics.latency.start(summary.published_us, caught_up_us, now_us)
                if summary.times.is_snapshot.any():
                    self.snapshot_read_us = now_us
        self.positions = self.positions | polled.positions

    def tick(self, in_order: bool) -> None:
        """Brings lag and watermarks up to date. `in_order` pauses the partitions that run ahead."""
        if look := self._looks.poll(partial(self._look, self.topic_ids)):
            self._take_in(look)
        self._note_progress()
        self._note_event_time()
        self._paused = self._full_of_labels(NEVER)
        if in_order:
            self._paused |= self._pipeline.buffer.running_ahead()

    def has_labels_for(self, window: int, pause_others: bool) -> bool:
        """Whether the labels have been read to their ends, as far as this window has room for them.

        Any unread label may have an earlier `label_ts`. If there are some, the next polls get them.
        """
        ends = self._awaited_labels or {name: self._seen.ends.get(name, 0) for name in self._labels}
        unread = {name for name, end in ends.items() if self.positions[name] < end}
        unread -= self._full_of_labels(window) if unread else set()
        self._awaited_labels = ends if unread else {}
        self._paused -= unread
        if unread and pause_others:
            self._paused = self.positions.keys() - unread
        return not unread

    def _full_of_labels(self, window: int) -> set[str]:
        return self._pipeline.engine.labels.full_partitions(window, len(self._labels))

    def _lag_of(self, partition: str) -> int:
        return max(0, self._seen.ends.get(partition, 0) - self.positions[partition])

    def _assign(self, offsets: Offsets) -> None:
        self.positions, self._added = self.positions | offsets, self._added | offsets
        for partition, offset in offsets.items():
            self._moved[partition] = offset, self._context.now_us()
            if topic_of(partition) == self._context.settings.labels_topic:
                self._labels.add(partition)
            else:
                self._caught_up_us[partition] = NEVER
                self._pipeline.buffer.watch(partition, self._context.now_us())

    def _look(self, topic_ids: dict[str, str]) -> _Look:
        """Runs on any thread. An open Kafka transaction is lag, except on the labels topic."""
        settings, client = self._context.settings, self._client
        look = _Look(self._context.now_us(), self._context.configuration(), {}, {}, {})
        for name, ends in (
            (settings.transactions_topic, client.ends),
            (settings.labels_topic, partial(client.offsets_at, when="latest")),
        ):
            topic, known_id = client.topic(name), topic_ids.get(name)
            if known_id and (not topic or topic.id != known_id):
                raise ClusterLost(f"The topic {name} has been deleted.")
            if topic:
                look.topics[name] = topic
                look.ends.update(ends(partitions_of(name, topic)))
        if topic := look.topics.get(name := settings.transactions_topic):
            look.stable.update(client.offsets_at(partitions_of(name, topic), "latest"))
        return look

    def _take_in(self, look: _Look) -> None:
        self._seen = look
        for name, topic in look.topics.items():
            if added := [each for each in partitions_of(name, topic) if each not in self.positions]:
                logger.info("Reading new partitions from their start: %s", ", ".join(added))
                if name in self.topic_ids:
                    self._assign(dict.fromkeys(added, 0))
                else:
                    self._assign(self._client.offsets_at(added, "earliest"))
                self.topic_ids = self.topic_ids | {name: topic.id}
        for name in look.ends.keys() - self._labels:
            if len(ends := self._unread_ends[name]) == MOST_UNREAD_ENDS:
                ends.pop()
            ends.append((look.ends[name], look.at_us))
        if len(self._unread_looks) == MOST_UNREAD_ENDS:
            self._unread_looks.pop()
        self._unread_looks.append((look.at_us, look.stable))

    def _readable_in(self, ends: Offsets) -> int:
        return sum(max(end - self.positions[name], 0) for name, end in ends.items())

    def _note_progress(self) -> None:
        metrics, now_us = self._context.metrics, self._context.now_us()
        for name, at in self.positions.items():
            if not self._lag_of(name) or name in self._paused or at != self._moved[name][0]:
                self._moved[name] = at, now_us
        stillest = min(self._moved, key=lambda name: self._moved[name][1])
        metrics.health.beat(f"reading {stillest}", self._moved[stillest][1])
        metrics.label_lag.set(sum(map(self._lag_of, self._labels)))
        metrics.lag.set(sum(map(self._lag_of, self._caught_up_us)))

    def _note_event_time(self) -> None:
        buffer, metrics = self._pipeline.buffer, self._context.metrics
        now_us = self._context.now_us()
        while self._unread_looks and not self._readable_in(self._unread_looks[0][1]):
            self.caught_up_us = self._unread_looks.popleft()[0]
        for name, ends in self._unread_ends.items():
            while ends and ends[0][0] <= self.positions[name]:
                self._caught_up_us[name] = ends.popleft()[1]
                buffer.caught_up(name, self._caught_up_us[name])
        for name in buffer.tick(now_us):
            logger.warning(
                "Going on without partition %s, whose timestamps are only at %s and have held a"
                " window back. Its records will be scored late. Check its producers' clocks.",
                name,
                format_instant(buffer.latest_us(name)),
            )
        if (late := +self._late) and abs(now_us - self._told_late_us) >= TELL_LATE_EVERY_US:
            logger.warning(
                "%d records came after their windows had closed, most of them on %s. Those that"
                " are not duplicates are scored in a later window. Check the producers' clocks"
                " and --grace.",
                late.total(),
                late.most_common(1)[0][0],
            )
            self._late, self._told_late_us = Counter(), now_us
        if (watermark_us := buffer.watermark_us) > NEVER // 2:
            metrics.watermark_delay.set((now_us - watermark_us) / SECOND_US)
        metrics.longest_wait.set((now_us - (buffer.waiting_since_us or now_us)) / SECOND_US)
